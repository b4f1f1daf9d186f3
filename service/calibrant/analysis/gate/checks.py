"""The gate's checks of probabilities and decisions, and its verdict. Better ranking excuses no failure."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from calibrant.analysis.gate.limits import GateLimits
from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.decision import losses
from calibrant.domain.rows import confidence
from calibrant.domain.threshold import Prices
from calibrant.schemas.gate import CHECK_TITLES, CheckName, GateCheck, GateResult
from calibrant.stats.calibrators import log_odds_shift
from calibrant.stats.metrics import (
    class_log_losses,
    class_squared_errors,
    log_losses,
    quality_of,
    ratio,
    squared_errors,
)
from calibrant.stats.paired import ece_of

_Z = 1.96  # one-sided 2.5%: at 5%, the three paired checks together refused 7% of equally good models
_SHIFT_Z = 2.58  # two-sided 1%
_TOLERATED_SHIFT = math.log(1.2)
# Weighted labels pass a candidate only if they rule out a cost that is this much further past the limit.
_RULED_OUT = 0.15
_RULING_Z = 2.33  # one-sided 1%, since a few heavy weights give the cost a long tail
# A value exactly at its limit passes, however the limit was rounded.
_ROUNDING = 1e-12

NO_COSTS = GateCheck(name="cost", status="skipped", detail="The candidate has no costs to price errors with.")


@dataclass(frozen=True)
class Outcomes:
    """What became of the rows on which two versions' decisions are priced."""

    positive: Floats  # 1 or 0 for a row with a label, and a probability for one without
    weights: Floats  # how many cases each row stands for
    has_label: Bools
    # With many classes, `positive` is for the active version's top class. These are for the candidate's, and
    # for either of the two.
    for_candidate: Floats | None = None
    for_either: Floats | None = None

    @classmethod
    def of(cls, labels: Bools, weights: Floats | None = None) -> "Outcomes":
        weights = np.ones(len(labels)) if weights is None else weights
        return cls(labels.astype(np.float64), weights, np.ones(len(labels), np.bool_))

    def with_top_classes(self, baseline: Floats, candidate: Floats, classes: Ints | None) -> "Outcomes":
        """Takes both versions' probabilities. The active version's stand in for a missing label."""
        if classes is None:
            return self
        top = candidate.argmax(axis=1)
        differs, rows = top != baseline.argmax(axis=1), np.arange(len(top))
        other = np.where(top < baseline.shape[1], baseline[rows, top % baseline.shape[1]], 0.0)
        expected = (1 - self.positive) * other / np.maximum(1 - confidence(baseline), 1e-12)
        right = np.where(differs, np.where(self.has_label, top == classes, expected), self.positive)
        return replace(self, for_candidate=right, for_either=self.positive + differs * right)

    def costs(self, baseline: Ints, candidate: Ints, prices: Prices) -> tuple[Floats, Floats]:
        """Takes each version's Action for each row.

        A case that only the other version gets right is a miss too, or a version would save by being wrong.
        """
        if self.for_candidate is None or self.for_either is None:
            return losses(baseline, self.positive, prices), losses(candidate, self.positive, prices)
        before, after = (
            losses(actions, right, prices) + prices.false_negative * (self.for_either - right)
            for actions, right in ((baseline, self.positive), (candidate, self.for_candidate))
        )
        return before, after


def conclude(checks: Sequence[GateCheck], compared_on: str, doubt: str | None = None) -> GateResult:
    """`doubt` says why passing every check would not be enough. A failure stands in spite of it."""
    listed = sorted(checks, key=lambda check: list(CHECK_TITLES).index(check.name))
    failed, missing = (
        ", ".join(CHECK_TITLES[check.name] for check in listed if check.status == status)
        for status in ("failed", "missing")
    )
    if missing:
        doubt = f"A value is missing or not finite for: {missing}."
    return GateResult(
        verdict="failed" if failed else "no_verdict" if doubt else "passed",
        summary=f"The candidate fails on: {failed}."
        if failed
        else doubt or "The candidate is within every limit.",
        compared_on=compared_on,
        checks=listed,
    )


def compare_probabilities(
    baseline: Floats,
    candidate: Floats,
    labels: Bools | Ints,
    limits: GateLimits,
    weights: Floats | None = None,
) -> list[GateCheck]:
    """Compares two versions on the same rows, so that most of the sampling noise cancels.

    With many classes, a label is a class's index. Log loss is then among the classes that both versions
    have, since it is infinite for any other.
    """
    both = (baseline, candidate)
    if baseline.ndim == 1:
        streams = [(each, labels.astype(np.bool_)) for each in both]
        briers, logs = ([loss(*each) for each in streams] for loss in (squared_errors, log_losses))
        known = np.ones(len(labels), np.bool_)
    else:
        classes, shared = labels.astype(np.int64), min(each.shape[1] for each in both)
        streams = [(confidence(each), each.argmax(axis=1) == classes) for each in both]
        known = (classes >= 0) & (classes < shared)
        briers = [class_squared_errors(each, classes) for each in both]
        logs = [class_log_losses(each[known, :shared], classes[known]) for each in both]
    before, after = (quality_of(*each, weights).error.ece for each in streams)
    rows, ece = Outcomes.of(streams[0][1], weights), compare_ece(before, after, limits)
    if baseline.ndim > 1:
        # A class that moves hardly changes the top class's ECE, so noise alone would often fail its repair.
        gap = ece_of(*streams[1], rows.weights) - ece_of(*streams[0], rows.weights)
        ece.z = ratio(gap.value, float(np.linalg.norm(gap.influence)))
        _excuse_chance(ece)
    logged = Outcomes.of(streams[0][1][known], rows.weights[known])
    return [
        ece,
        _paired("brier", briers[0], briers[1], rows, limits.brier_increase),
        _paired("log_loss", logs[0], logs[1], logged, limits.log_loss_increase)
        if known.any()
        else compare_means("log_loss", None, None, limits.log_loss_increase),
        _shift(streams[0], streams[1], weights),
    ]


def compare_costs(
    baseline: Ints, candidate: Ints, outcomes: Outcomes, prices: Prices | None, limits: GateLimits
) -> GateCheck:
    """Takes each version's Action for each row."""
    if prices is None:
        return NO_COSTS
    return _paired("cost", *outcomes.costs(baseline, candidate, prices), outcomes, limits.cost_increase)


def highest_cost(
    check: GateCheck, baseline: Ints, candidate: Ints, risk: Floats, outcomes: Outcomes, prices: Prices
) -> float | None:
    """Returns the top of the candidate's plausible cost if it is far past the limit, and None otherwise.

    A small hold-out may by luck hold no costly error, so its noise is also worked out from each row's `risk`.
    """
    assert check.baseline is not None
    assert check.candidate is not None
    assert check.limit is not None
    if_negative, if_positive = (
        losses(candidate, positive, prices) - losses(baseline, positive, prices)
        for positive in (np.zeros(len(risk)), np.ones(len(risk)))
    )
    squares = (if_negative**2 * (1 - risk) + if_positive**2 * risk) * outcomes.has_label
    modelled = math.sqrt(outcomes.weights**2 @ squares) / outcomes.weights.sum()
    measured = (check.candidate - check.baseline) / check.z if check.z else 0.0
    highest = check.candidate + _RULING_Z * max(modelled, measured)
    return highest if highest > check.limit + _RULED_OUT * check.baseline else None


def compare_ece(baseline: float | None, candidate: float | None, limits: GateLimits) -> GateCheck:
    margin = limits.ece_increase
    return _against(
        "ece", baseline, candidate, None if baseline is None else baseline + margin, f"{margin:g}"
    )


def compare_means(
    name: CheckName, baseline: float | None, candidate: float | None, share: float
) -> GateCheck:
    limit = None if baseline is None else baseline * (1 + share)
    return _against(name, baseline, candidate, limit, f"{100 * share:g}%")


def _against(
    name: CheckName, baseline: float | None, candidate: float | None, limit: float | None, margin: str
) -> GateCheck:
    check = GateCheck(
        name=name, status="passed", baseline=baseline, candidate=candidate, limit=limit, detail=""
    )
    if candidate is None or limit is None:
        check.status, check.detail = "missing", "A missing or non-finite value never passes."
    elif candidate > limit * (1 + _ROUNDING):
        check.status, check.detail = "failed", f"Worse by more than {margin}."
    else:
        check.detail = f"Not worse by more than {margin}."
    return check


def _paired(name: CheckName, baseline: Floats, candidate: Floats, rows: Outcomes, share: float) -> GateCheck:
    """Diebold and Mariano's (1995) test of two forecasts' losses on the same cases. Only labels add noise."""
    before, after = (float(np.average(each, weights=rows.weights)) for each in (baseline, candidate))
    check = compare_means(name, before, after, share)
    difference, weights = (candidate - baseline)[rows.has_label], rows.weights[rows.has_label]
    if len(difference) > 1 and np.ptp(difference) > 0:
        deviations = weights * (difference - np.average(difference, weights=weights))
        variance = deviations @ deviations * len(difference) / (len(difference) - 1)
        check.z = float((after - before) * rows.weights.sum() / math.sqrt(variance))
    _excuse_chance(check, is_one_row=len(baseline) == 1)
    return check


def _excuse_chance(check: GateCheck, *, is_one_row: bool = False) -> None:
    if check.status == "failed" and (is_one_row or (check.z is not None and check.z <= _Z)):
        check.status, check.detail = "passed", "Past the limit, but by no more than chance explains."


def _shift(
    baseline: tuple[Floats, Bools], candidate: tuple[Floats, Bools], weights: Floats | None
) -> GateCheck:
    """With rare positives, odds that are wrong by half hardly move ECE or the Brier score."""
    before, (after, error) = log_odds_shift(*baseline, weights)[0], log_odds_shift(*candidate, weights)
    limit = max(_TOLERATED_SHIFT, _SHIFT_Z * error, abs(before))
    return GateCheck(
        name="shift",
        status="failed" if abs(after) > limit * (1 + _ROUNDING) else "passed",
        baseline=before,
        candidate=after,
        limit=limit,
        detail=f"The observed odds are {math.exp(after):.2f} times the candidate's.",
    )
