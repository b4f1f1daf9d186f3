"""Whether the scores still separate the classes as they did when fitted. Calibration alone cannot tell."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from calibrant.domain.arrays import Floats
from calibrant.domain.reference import FittedRanking, Reference
from calibrant.domain.times import DAY, WEEK
from calibrant.stats.drift.counts import Counts, reach_back

_LOST_SHARE = 1 / 3  # of the Gini coefficient: seasons and a changed mix seldom take so much
_LOST_AUC = 0.05  # the least that matters, for a model that was weak to begin with
_ERRORS = 3.0
_NARROWED = 0.8  # of the standard deviation of the fit rows' log-odds
FEWEST_PREDICTIONS = 500
_FEWEST_OF_A_CLASS = 100
_LABELLED_SPAN = 30 * DAY
_COVERED = 0.95  # of the cases; the labels of a part of the score range always rank worse than the whole


@dataclass(frozen=True)
class RankingFall:
    since: int  # the start of the stretch that shows it
    fitted_auc: float
    auc: float
    by_labels: bool  # else `auc` is what the probabilities would give if they were true


def lowest_tolerated_auc(fitted: FittedRanking) -> float:
    return fitted.auc - max(_LOST_SHARE * (fitted.auc - 0.5), _LOST_AUC)


def find_ranking_fall(
    sides: Sequence[Counts], overlap: float, reference: Reference, fitted: FittedRanking
) -> RankingFall | None:
    """Takes, for each side of the threshold, all its predictions and the labels that count."""
    limit = lowest_tolerated_auc(fitted)
    return _in_scores(sides[0] + sides[1], reference, fitted, limit) or _in_labels(
        sides, overlap, fitted, limit
    )


def _in_scores(
    traffic: Counts, reference: Reference, fitted: FittedRanking, limit: float
) -> RankingFall | None:
    since = reach_back(traffic.starts, traffic.predictions.sum(axis=1), FEWEST_PREDICTIONS, WEEK)
    if since is None:
        return None
    recent = traffic.between(since, None)
    cases, positives = recent.predictions.sum(axis=0), recent.predictions_sum.sum(axis=0)
    if (auc := auc_of_cells(positives, cases - positives)) is None or auc > limit:
        return None
    # The fitted AUC may have been luck, or the scores too timid all along; their spread knows neither.
    has_narrowed = _spread(cases, positives) * reference.weight < _NARROWED**2 * reference.spread
    is_clear = reference.calibrated and auc + _ERRORS * _auc_error(fitted.auc, *fitted.classes) < fitted.auc
    return RankingFall(since, fitted.auc, auc, False) if has_narrowed or is_clear else None


def _in_labels(
    labels: Sequence[Counts], overlap: float, fitted: FittedRanking, limit: float
) -> RankingFall | None:
    both = labels[0] + labels[1]
    positives, labelled = both.positives.sum(axis=1), both.labelled.sum(axis=1)
    since = reach_back(
        both.starts, np.minimum(positives, labelled - positives), _FEWEST_OF_A_CLASS, _LABELLED_SPAN
    )
    if since is None:
        return None
    days = (both.starts >= since) & (labelled > 0)
    cases, known, found = (
        np.array([getattr(side, name)[days].sum(axis=0) for side in labels])
        for name in ("predictions", "labelled", "positives")
    )
    if cases[known > 0].sum() < _COVERED * cases.sum():
        return None
    weight = cases / np.maximum(known, 1)  # each label stands for its cell's cases on its side
    classes = (found, known - found)
    if (auc := auc_of_cells(*((weight * each).sum(axis=0) for each in classes))) is None or auc > limit:
        return None
    sizes = ((weight * each).sum() ** 2 / (weight**2 * each).sum() / overlap for each in classes)
    error = math.hypot(_auc_error(auc, *sizes), _auc_error(fitted.auc, *fitted.classes))
    return (
        RankingFall(since, fitted.auc, auc, True) if auc + _ERRORS * error < fitted.auc - _LOST_AUC else None
    )


def auc_of_cells(positives: Floats, negatives: Floats) -> float | None:
    """Returns the area under the ROC curve, with the cases of one cell as ties."""
    pairs = positives.sum() * negatives.sum()
    return float(positives @ (negatives.cumsum() - negatives / 2) / pairs) if pairs > 0 else None


def _auc_error(auc: float, positives: float, negatives: float) -> float:
    """Hanley and McNeil's (1982) standard error."""
    above, below = auc / (2 - auc) - auc**2, 2 * auc**2 / (1 + auc) - auc**2
    variance = auc * (1 - auc) + max(positives - 1, 0) * above + max(negatives - 1, 0) * below
    return math.sqrt(variance / (positives * negatives))


def _spread(cases: Floats, positives: Floats) -> float:
    """Returns the variance of the log-odds, weighted as a reference's is."""
    probability = np.clip(positives / np.maximum(cases, 1), 1e-12, 1 - 1e-12)
    return float(np.cov(logit(probability), aweights=cases * probability * (1 - probability), ddof=0))
