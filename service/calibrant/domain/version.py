"""An immutable version of a model."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field

from calibrant.domain.arrays import Floats
from calibrant.domain.calibrator import Calibrator
from calibrant.domain.decision import Adjustment, Choice, Thresholds
from calibrant.domain.estimator import EstimatorSpec
from calibrant.domain.reference import Reference
from calibrant.domain.threshold import ThresholdRule
from calibrant.schemas.fitting import Origin, RunMetrics


@dataclass(frozen=True)
class Fingerprint:
    """Enough of a set of rows to recognise it again, and nothing that a row could be rebuilt from."""

    smallest_hashes: tuple[int, ...]
    # How often a new row would match one of these hashes by chance. The alias is its stored name.
    duplicate_rate: Annotated[float, Field(alias="twin_rate")]


@dataclass(frozen=True)
class FitRows:
    """What the gate needs to avoid the rows that a version was fitted on."""

    until: int | None = None  # every fit row is older than this; None if they had no times
    tie: int = 0  # but for the production rows from then to `tie_until` whose random key is below this
    fingerprints: tuple[Fingerprint, ...] = ()
    tie_until: int | None = None  # the last time of the batch that was split at random; None means `until`


@dataclass(frozen=True)
class Version:
    number: int
    origin: Origin
    created_at: int
    # Versions with the same `scores_of` give a case the same score; with the same `probabilities_of`, the
    # same fitted probability, so they differ only in threshold and in tracking's correction. Each is the
    # number of the first version that did.
    scores_of: int
    probabilities_of: int
    estimator: EstimatorSpec | None  # None for a score-only version
    calibrator: Calibrator
    threshold: float
    rule: ThresholdRule
    reference: Reference
    evaluation: dict[str, Any]  # schemas.fitting.RunMetrics, as JSON
    dataset_hash: str
    packages: dict[str, str]
    fit_rows: FitRows = FitRows()
    adjustment: Adjustment = field(default_factory=Adjustment)
    typical_amount: float | None = None  # None unless the rule needs amounts
    # With many classes, `reference` is that of the top class being right, and these are of each class.
    class_references: tuple[Reference, ...] = ()

    @property
    def class_names(self) -> tuple[str, ...]:
        """Returns the first so many of the model's, or none for a two-class version."""
        return self.calibrator.classes.names if self.calibrator.classes else ()

    @property
    def choice(self) -> Choice:
        return Choice(self.rule, self.threshold, self.adjustment, self.typical_amount)

    @property
    def decides_by_case(self) -> bool:
        """Whether each case has thresholds of its own. `threshold` is then that of a typical amount."""
        return self.rule.needs_amount and self.rule.fixed is None

    def thresholds(self, amounts: Floats | None = None) -> Thresholds:
        return self.choice.thresholds(amounts)

    def has_probabilities_of(self, other: "Version") -> bool:
        return self.probabilities_of == other.probabilities_of and self.calibrator == other.calibrator

    def run_metrics(self) -> RunMetrics | None:
        return RunMetrics.model_validate(self.evaluation) if self.evaluation else None
