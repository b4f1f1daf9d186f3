"""Whether a candidate's probabilities or decisions are worse than another's. Ranking excuses nothing."""

import math
from dataclasses import dataclass

import numpy as np

from calibrant.domain.arrays import Bools, Floats
from calibrant.domain.tally import decide
from calibrant.schemas.gate import CheckName, GateCheck
from calibrant.settings import Settings
from calibrant.stats.calibrators import log_odds_shift
from calibrant.stats.metrics import log_losses, quality_of, squared_errors

_Z = 1.96  # one-sided 2.5%: at 5%, the three paired checks together refused 7% of equally good models
_SHIFT_Z = 2.58  # two-sided 1%
_TOLERATED_SHIFT = math.log(1.2)
# A value exactly at its limit passes, however the limit was rounded.
_ROUNDING = 1e-12

NO_COSTS = GateCheck(name="cost", status="skipped", detail="The candidate has no costs to price errors with.")


@dataclass(frozen=True)
class Forecast:
    probability: Floats
    threshold: float


def compare_probabilities(
    baseline: Floats, candidate: Floats, labels: Bools, limits: Settings
) -> list[GateCheck]:
    """On the same rows, so that most of the luck of the draw cancels."""
    ece = [quality_of(probability, labels).error.ece for probability in (baseline, candidate)]
    briers = (squared_errors(baseline, labels), squared_errors(candidate, labels))
    losses = (log_losses(baseline, labels), log_losses(candidate, labels))
    return [
        compare_ece(ece[0], ece[1], limits),
        _paired("brier", *briers, limits.gate_max_brier_increase),
        _paired("log_loss", *losses, limits.gate_max_log_loss_increase),
        _shift(baseline, candidate, labels),
    ]


def compare_costs(
    baseline: Forecast,
    candidate: Forecast,
    labels: Bools,
    costs: tuple[float, float] | None,
    limits: Settings,
) -> GateCheck:
    if costs is None:
        return NO_COSTS
    price = np.where(labels, costs[1], costs[0])
    before, after = (
        price * (decide(each.probability, each.threshold) != labels) for each in (baseline, candidate)
    )
    return _paired("cost", before, after, limits.gate_max_cost_increase)


def compare_ece(baseline: float | None, candidate: float | None, limits: Settings) -> GateCheck:
    margin = limits.gate_max_ece_increase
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


def _paired(name: CheckName, baseline: Floats, candidate: Floats, share: float) -> GateCheck:
    """Diebold and Mariano's (1995) test of two forecasts' losses on the same cases."""
    check = compare_means(name, float(baseline.mean()), float(candidate.mean()), share)
    difference = candidate - baseline
    if len(difference) > 1 and (spread := difference.std(ddof=1)) > 0:
        check.z = float(difference.mean() / spread * math.sqrt(len(difference)))
    is_chance = len(difference) == 1 or (check.z is not None and check.z <= _Z)
    if check.status == "failed" and is_chance:
        check.status, check.detail = "passed", "Past the limit, but by no more than chance explains."
    return check


def _shift(baseline: Floats, candidate: Floats, labels: Bools) -> GateCheck:
    """With rare positives, odds that are wrong by half hardly move ECE or the Brier score."""
    before, (after, error) = log_odds_shift(baseline, labels)[0], log_odds_shift(candidate, labels)
    limit = max(_TOLERATED_SHIFT, _SHIFT_Z * error, abs(before))
    return GateCheck(
        name="shift",
        status="failed" if abs(after) > limit * (1 + _ROUNDING) else "passed",
        baseline=before,
        candidate=after,
        limit=limit,
        detail=f"The observed odds are {math.exp(after):.2f} times the candidate's.",
    )
