"""An immutable version of a model."""

from dataclasses import dataclass
from typing import Any, Literal

from calibrant.domain.calibrator import Calibrator
from calibrant.domain.estimator import EstimatorSpec
from calibrant.domain.reference import Reference
from calibrant.domain.threshold import ThresholdRule


@dataclass(frozen=True)
class Version:
    number: int
    origin: Literal["train", "register", "recalibrate", "threshold"]
    created_at: int
    # Versions with the same `scores_of` give a case the same score; with the same `probabilities_of`, the
    # same probability, so they differ only in threshold. Each is the number of the first version that did.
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
