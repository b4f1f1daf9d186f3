"""The gate's checks of probabilities and decisions, and its verdict. Better ranking excuses no failure."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from calibrant.analysis.gate.limits import GateLimits
from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.decision import losses
from calibrant.domain.threshold import Prices
from calibrant.schemas.gate import CHECK_TITLES, CheckName, GateCheck, GateResult
from calibrant.stats.calibrators import log_odds_shift
from calibrant.stats.metrics import log_losses, quality_of, squared_errors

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

    @classmethod
    def of(cls, labels: Bools, weights: Floats | None = None) -> "Outcomes":
        weights = np.ones(len(labels)) if weights is None else weights
        return cls(labels.astype(np.float64), weights, np.ones(len(labels), np.bool_))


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
    baseline: Floats, candidate: Floats, labels: Bools, limits: GateLimits, weights: Floats | None = None
) -> list[GateCheck]:
    """Compares two versions on the same rows, so that most of the sampling noise cancels."""
    ece = [quality_of(probability, labels, weights).error.ece for probability in (baseline, candidate)]
    briers = (squared_errors(baseline, labels), squared_errors(candidate, labels))
    logs = (log_losses(baseline, labels), log_losses(candidate, labels))
    outcomes = Outcomes.of(labels, weights)
    return [
        compare_ece(ece[0], ece[1], limits),
        _paired("brier", *briers, outcomes, limits.brier_increase),
        _paired("log_loss", *logs, outcomes, limits.log_loss_increase),
        _shift(baseline, candidate, labels, weights),
    ]


def compare_costs(
    baseline: Ints, candidate: Ints, outcomes: Outcomes, prices: Prices | None, limits: GateLimits
) -> GateCheck:
    """Takes each version's Action for each row."""
    if prices is None:
        return NO_COSTS
    before, after = (losses(actions, outcomes.positive, prices) for actions in (baseline, candidate))
    return _paired("cost", before, after, outcomes, limits.cost_increase)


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
    is_chance = len(baseline) == 1 or (check.z is not None and check.z <= _Z)
    if check.status == "failed" and is_chance:
        check.status, check.detail = "passed", "Past the limit, but by no more than chance explains."
    return check


def _shift(baseline: Floats, candidate: Floats, labels: Bools, weights: Floats | None) -> GateCheck:
    """With rare positives, odds that are wrong by half hardly move ECE or the Brier score."""
    before, (after, error) = (
        log_odds_shift(baseline, labels, weights)[0],
        log_odds_shift(candidate, labels, weights),
    )
    limit = max(_TOLERATED_SHIFT, _SHIFT_Z * error, abs(before))
    return GateCheck(
        name="shift",
        status="failed" if abs(after) > limit * (1 + _ROUNDING) else "passed",
        baseline=before,
        candidate=after,
        limit=limit,
        detail=f"The observed odds are {math.exp(after):.2f} times the candidate's.",
    )
