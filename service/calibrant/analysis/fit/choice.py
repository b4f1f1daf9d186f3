"""Choosing the thresholds that a rule gives for a calibrator: at a fit, and whenever either changes."""

from dataclasses import replace

import numpy as np

from calibrant.analysis.traffic import Traffic
from calibrant.domain.calibrator import Calibrator
from calibrant.domain.decision import Adjustment, Choice, cheapest_thresholds
from calibrant.domain.rows import WeightedCases
from calibrant.domain.threshold import ThresholdRule
from calibrant.errors import Conflict
from calibrant.stats.adjustments import cheapest_odds_factor, holding_caps
from calibrant.stats.thresholds import Sweep, choose_threshold

_FEWEST_PREDICTIONS = 100  # with fewer, the fit rows are the better guide to a flag rate
# Where no amount has been seen, a version shows its thresholds at this one. No decision depends on it.
_EXAMPLE_AMOUNT = 100.0


def choose_thresholds(
    rule: ThresholdRule,
    calibrator: Calibrator,
    labelled: WeightedCases | Sweep,
    traffic: Traffic | None,
    earlier: Choice | None = None,
) -> Choice:
    """Costs are swept on `labelled`, of which a stored version keeps only the sweep.

    Caps are held on recent predictions, since the labelled rows may be older, or only the flagged ones.
    An `earlier` choice lends its typical amount if neither has amounts.
    """
    flag_rate, review_rate = _capped_shares(rule, traffic)
    recent = traffic.cases(calibrator) if traffic else WeightedCases()
    cases = labelled if isinstance(labelled, WeightedCases) else labelled.cases()
    if rule.needs_amount:
        recent, cases = _with_amounts(recent, _FEWEST_PREDICTIONS), _with_amounts(cases, len(cases))
        if rule.sweep and not len(cases):
            cases = _sweep_of(labelled).labelling(recent)
    measured = recent if len(recent) >= _FEWEST_PREDICTIONS or not len(cases) else cases
    typical = None
    if rule.needs_amount:
        known = earlier.typical_amount if earlier else None
        typical = _typical_amount(measured) or known or _EXAMPLE_AMOUNT
    if rule.has_one_threshold:
        sweep = _sweep_of(labelled)
        on_traffic = flag_rate is not None and measured is recent and len(recent)
        threshold = choose_threshold(rule, sweep, _sweep_of(recent) if on_traffic else sweep, flag_rate)
        return Choice(rule, threshold, Adjustment(), typical)

    if rule.is_found_from_rows and not len(measured):
        raise Conflict(
            f"A sweep or a cap is found from the cases' amounts, and under {_FEWEST_PREDICTIONS} recent "
            "predictions have one. Send `amount` with the predictions first, or fit the rule on a file with "
            "`amount_column`.",
            code="no_amounts",
        )
    adjustment = Adjustment()
    if rule.sweep:
        adjustment = replace(adjustment, odds_factor=cheapest_odds_factor(rule, cases))
    if rule.is_capped:
        adjustment = holding_caps(rule, adjustment, measured, flag_rate, review_rate)
    at_typical = cheapest_thresholds(rule, adjustment, np.array([typical or 0.0]))
    return Choice(rule, float(at_typical.flag[0]), adjustment, typical)


def _with_amounts(cases: WeightedCases, enough: int) -> WeightedCases:
    """Returns the cases that have an amount, or none if those are too few to stand for the others."""
    known = cases.with_amounts()
    return known if len(known) >= min(enough, _FEWEST_PREDICTIONS) else WeightedCases()


def _sweep_of(cases: WeightedCases | Sweep) -> Sweep:
    return cases if isinstance(cases, Sweep) else Sweep.of(cases.probability, cases.labels, cases.weights)


def _typical_amount(cases: WeightedCases) -> float | None:
    """Returns the median of the amounts that are above 0."""
    staked = cases.take(cases.amounts > 0)
    if not staked.counts.sum():
        return None
    return float(np.quantile(staked.amounts, 0.5, weights=staked.weights, method="inverted_cdf"))


def _capped_shares(rule: ThresholdRule, traffic: Traffic | None) -> tuple[float | None, float | None]:
    """Returns the shares of cases that may be flagged and reviewed. Of two caps, the tighter holds."""

    def share(option: str, per_day: float | None, meanwhile: str) -> float | None:
        if per_day is None:
            return None
        if traffic is None:
            raise Conflict(
                f"`{option}` is measured on recent predictions, and the active version has made none "
                f"that is still stored. {meanwhile} until it has.",
                code="no_predictions",
            )
        return per_day / traffic.per_day

    caps = (rule.max_flag_rate, share("max_flags_per_day", rule.max_flags_per_day, "Use `max_flag_rate`"))
    flag_rate = min((cap for cap in caps if cap is not None), default=None)
    return flag_rate, share("max_reviews_per_day", rule.max_reviews_per_day, "Leave it out")
