"""What a version knows of its stored estimator."""

import hashlib
import json
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from calibrant.domain.arrays import Floats
from calibrant.domain.features import FeatureSchema, Row
from calibrant.domain.inputs import FeatureProfile
from calibrant.errors import InvalidInput, Unavailable
from calibrant.schemas.fitting import Scoring

Response = Literal["predict_proba", "decision_function"]
# Places in an estimator's classes_: of one class that is scored against the rest, or of each class in turn.
Outputs = int | tuple[int, ...]


@dataclass(frozen=True)
class EstimatorSpec:
    digest: str  # SHA-256 of the estimator's file
    description: str
    schema: FeatureSchema
    response: Response
    positive_index: int  # in the estimator's classes_
    packages: dict[str, str]
    probe_rows: list[Row]  # synthetic; the version serves only while their scores reproduce
    probe_scores: list[float]  # with many classes, one row's after another's
    profiles: tuple[FeatureProfile, ...] = ()  # of the fit rows, in schema order; format 1 has none
    format: str = "scikit-learn"  # the library whose file it is
    class_order: tuple[int, ...] = ()  # if a version has many classes, their places in classes_

    @property
    def outputs(self) -> Outputs:
        return self.class_order or self.positive_index

    @property
    def arrays_key(self) -> str:
        """Identifies all that the compiled form depends on. It is stored, so its recipe must not change."""
        inputs = [
            (f.name, f.kind, f.categories, f.accepts_gaps, f.accepts_unseen) for f in self.schema.features
        ]
        text = json.dumps([self.digest, self.response, self.outputs, inputs], separators=(",", ":"))
        return hashlib.sha256(text.encode()).hexdigest()


class EstimatorFiles(NamedTuple):
    file: bytes  # as its library saves it
    arrays: bytes | None  # its compiled form, if it has one


class Unloadable(Unavailable):
    """The stored estimator is damaged, or this installation does not reproduce its scores."""

    code = "version_unloadable"


class Scorer(Protocol):
    """Safe to call from several threads."""

    reason: str  # why it takes its path

    @property
    def path(self) -> Literal["compiled", "scikit-learn", "library"]: ...

    @property
    def arrays(self) -> bytes | None:
        """The compiled form, if it has just been made and is yet to be stored."""

    def score(self, rows: list[Row]) -> Floats:
        """One finite score a row, higher for the positive class; or a column for each class of the version.

        Raises InvalidInput(code="unscorable_features") if some row has none, as for the logarithm of a
        negative number. Score the rows apart to find which.
        """


def unscorable() -> InvalidInput:
    return InvalidInput(
        "The estimator gives no finite score for these features. Check that each number lies in the range "
        "that its steps take, such as above zero for a logarithm.",
        code="unscorable_features",
    )


def scoring_of(scorer: Scorer | None) -> Scoring:
    if scorer is None:
        return Scoring(path="score-only", reason="It has no estimator; callers send the score.")
    return Scoring(path=scorer.path, reason=scorer.reason)
