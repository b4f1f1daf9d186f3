"""What a sweep and caps add to a rule whose cases have amounts, or can be sent to review."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from calibrant.domain.arrays import Floats
from calibrant.domain.decision import Action, Adjustment, cheapest_thresholds
from calibrant.domain.rows import WeightedCases
from calibrant.domain.threshold import ThresholdRule

# A charge exceeds the gain of the last case that it turns away by this share of the stakes, which is more
# than rounding can undo.
_MARGIN = 1e-9
_LARGEST_LOG_FACTOR = 30.0


def cheapest_odds_factor(rule: ThresholdRule, cases: WeightedCases) -> float:
    """Returns the factor on the odds under which the rule costs these cases least.

    As the factor grows, each case goes from pass to review to flag, so one pass over those steps is exact.
    """
    flag, review = cheapest_thresholds(rule, Adjustment(), cases.stakes)
    prices, positive = rule.prices(cases.stakes), cases.labels.astype(np.float64)
    passed, flagged = positive * prices.false_negative, (1 - positive) * prices.false_positive
    steps = (
        [(flag, flagged - passed)]
        if review is None
        else [(review, prices.review - passed), (flag, flagged - prices.review)]
    )
    reached_at = np.concatenate([_log_factor_to_reach(each, cases.probability) for each, _ in steps])
    changes = np.concatenate([cases.counts * change for _, change in steps])
    within = np.abs(reached_at) < _LARGEST_LOG_FACTOR
    if not within.any():
        return 1.0
    places, tie = np.unique(reached_at[within].round(9), return_inverse=True)
    costs = np.append(0.0, np.bincount(tie, changes[within]).cumsum())
    edges, best = np.concatenate([[places[0] - 1], places, [places[-1] + 1]]), int(costs.argmin())
    return float(np.exp((edges[best] + edges[best + 1]) / 2))


def _log_factor_to_reach(threshold: Floats, probability: Floats) -> Floats:
    """It is infinite or NaN for a case that no factor moves."""
    with np.errstate(invalid="ignore"):
        return np.asarray(logit(threshold) - logit(probability))


def holding_caps(
    rule: ThresholdRule,
    adjustment: Adjustment,
    cases: WeightedCases,
    flag_rate: float | None,
    review_rate: float | None,
) -> Adjustment:
    """Returns the lowest charges under which no more than those shares of the cases are flagged and reviewed.

    They are the caps' Lagrange multipliers, so the places go to the cases that gain most from them.
    """
    prices, counts = rule.prices(cases.stakes), cases.counts
    true = expit(logit(cases.probability) + np.log(adjustment.odds_factor))
    passed, flagged = true * prices.false_negative, (1 - true) * prices.false_positive
    margin = _MARGIN * (prices.false_positive + prices.false_negative)

    def with_review_charge(charge: float) -> Adjustment:
        otherwise = passed if rule.review_cost is None else np.minimum(passed, rule.review_cost + charge)
        flag_charge = _lowest_charge(otherwise - flagged + margin, cases.weights, flag_rate)
        return replace(adjustment, flag_charge=flag_charge, review_charge=charge)

    if review_rate is None:
        return with_review_charge(0.0)

    def holds(charge: float) -> bool:
        thresholds = cheapest_thresholds(rule, with_review_charge(charge), cases.stakes)
        reviewed = thresholds.actions(cases.probability) == Action.REVIEW
        return bool(counts @ reviewed <= review_rate * counts.sum() * (1 + 1e-12))

    # Each charge sends cases to the other action, so the flags' is found again for each one tried.
    low, high = 0.0, 0.0 if holds(0.0) else 2 * float(passed.max())
    while high - low > _MARGIN * (high + prices.review):
        middle = (low + high) / 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return with_review_charge(high)


def _lowest_charge(gains: Floats, weights: Floats | None, share: float | None) -> float:
    """Returns the lowest charge that no more than `share` of the cases gain more than."""
    if share is None or share >= 1:
        return 0.0
    below = (1 - share) * (1 - 1e-12)
    return max(float(np.quantile(gains, below, weights=weights, method="inverted_cdf")), 0.0)
