"""What a version knows of its stored estimator."""

from dataclasses import dataclass
from typing import Literal, Protocol

from calibrant.domain.arrays import Floats
from calibrant.domain.features import FeatureSchema, Row
from calibrant.domain.inputs import FeatureProfile
from calibrant.errors import Unavailable
from calibrant.schemas.fitting import Scoring

Response = Literal["predict_proba", "decision_function"]


@dataclass(frozen=True)
class EstimatorSpec:
    digest: str  # SHA-256 of the skops file
    description: str
    schema: FeatureSchema
    response: Response
    positive_index: int  # in the estimator's classes_
    packages: dict[str, str]
    probe_rows: list[Row]  # synthetic; the version serves only while their scores reproduce
    probe_scores: list[float]
    profiles: tuple[FeatureProfile, ...] = ()  # of the fit rows, in schema order; format 1 has none


class Unloadable(Unavailable):
    """The stored estimator is damaged, or this installation does not reproduce its scores."""

    code = "version_unloadable"


class Scorer(Protocol):
    """Safe to call from several threads."""

    @property
    def path(self) -> Literal["compiled", "scikit-learn"]: ...

    @property
    def reason(self) -> str:
        """Why it takes that path."""

    def score(self, rows: list[Row]) -> Floats:
        """One finite score a row, higher for the positive class.

        Raises InvalidInput(code="unscorable_features") if some row has none, as for the logarithm of a
        negative number. Score the rows apart to find which.
        """


def scoring_of(scorer: Scorer | None) -> Scoring:
    if scorer is None:
        return Scoring(path="score-only", reason="It has no estimator; callers send the score.")
    return Scoring(path=scorer.path, reason=scorer.reason)
