"""What depends on the order of the probabilities: AUC, average precision and the Brier decomposition."""

from dataclasses import dataclass

import numpy as np
import scipy  # it loads scipy.optimize on first use, which spares most workers 25 MB

from calibrant.domain.arrays import Bools, Floats


@dataclass(frozen=True)
class Ranking:
    """The Brier score is `miscalibration - discrimination + uncertainty`."""

    roc_auc: float | None  # None unless both classes appear
    average_precision: float | None
    miscalibration: float
    discrimination: float
    uncertainty: float


def ranking_of(probability: Floats, labels: Bools, weights: Floats | None = None) -> Ranking:
    """Of at least one row. AUC and average precision hold for raw scores too.

    The decomposition is CORP (Dimitriadis, Gneiting and Jordan 2021): against the isotonic recalibration.
    """
    weights = np.ones(len(labels)) if weights is None else weights
    values, tie = np.unique(probability, return_inverse=True)
    positives, negatives = (np.bincount(tie, weights * side).astype(np.float64) for side in (labels, ~labels))
    cases = positives + negatives

    def brier(forecast: Floats | float) -> float:
        return float((positives * (1 - forecast) ** 2 + negatives * forecast**2).sum() / cases.sum())

    recalibrated = brier(scipy.optimize.isotonic_regression(positives / cases, weights=cases).x)
    uncertainty = brier(float(positives.sum() / cases.sum()))
    both_classes = positives.any() and negatives.any()
    return Ranking(
        roc_auc=roc_auc(positives, negatives) if both_classes else None,
        average_precision=_average_precision(positives, cases) if both_classes else None,
        miscalibration=max(brier(values) - recalibrated, 0.0),
        discrimination=max(uncertainty - recalibrated, 0.0),
        uncertainty=uncertainty,
    )


def roc_auc(positives: Floats, negatives: Floats) -> float:
    """The chance that a positive outranks a negative, a tie counting half (Hanley and McNeil 1982)."""
    return float(positives @ (negatives.cumsum() - negatives / 2) / (positives.sum() * negatives.sum()))


def _average_precision(positives: Floats, cases: Floats) -> float:
    precision = positives[::-1].cumsum() / cases[::-1].cumsum()
    return float(positives[::-1] @ precision / positives.sum())
