"""The gate on two documents of totals, such as the run_metrics.json of a fit or of another pipeline."""

import json
import math
from dataclasses import replace
from typing import Any

from calibrant.analysis.gate.checks import NO_COSTS, compare_ece, compare_means, conclude
from calibrant.analysis.gate.limits import GateLimits
from calibrant.domain.threshold import ThresholdRule
from calibrant.errors import InvalidInput
from calibrant.schemas.gate import GateCheck, GateResult

_COSTS = ("fp_cost", "fn_cost", "fp_cost_per_amount", "fn_cost_per_amount", "review_cost")


class Totals:
    def __init__(self, name: str, text: bytes) -> None:
        try:
            self._document = json.loads(text, parse_int=float)
        except (ValueError, RecursionError) as error:
            raise InvalidInput(f"{name} is not JSON ({error}); give a run_metrics.json.") from None
        if not isinstance(self._document, dict):
            raise InvalidInput(f"{name} must hold a JSON object, as run_metrics.json does.")
        self._name = name
        self.unusable: list[str] = []

    def at(self, field: str) -> Any:
        value: Any = self._document
        for key in field.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def number(self, field: str, *, above_zero: bool = False) -> float | None:
        value = self.at(field)
        if isinstance(value, float) and 0 <= value < math.inf and (value > 0 or not above_zero):
            return value
        rule = "above 0" if above_zero else "of at least 0"
        self.unusable.append(f"{self._name}: {field} must be a finite number {rule}.")
        return None

    @property
    def costs(self) -> ThresholdRule | None:
        stated = {name: self.at(f"threshold.rule.{name}") for name in _COSTS}
        numbers: dict[str, Any] = {name: cost for name, cost in stated.items() if isinstance(cost, float)}
        return rule if (rule := ThresholdRule(**numbers)).has_costs else None

    @property
    def states_no_costs(self) -> bool:
        """Whether its rule has no costs on purpose, as opposed to lacking one that it should have."""
        return isinstance(self.at("threshold.rule"), dict) and self.costs is None

    def cost_per_case(self, costs: ThresholdRule | None) -> float | None:
        """Returns the cost per case. Calibrant's own files list their errors, which `costs` price again."""
        total, rows = None, self.number("n_val", above_zero=True)
        if costs is None or costs == self.costs or not isinstance(self.at("threshold.rule"), dict):
            total = self.number("threshold.expected_cost")
        else:
            fp, fn = self.number("threshold.false_positives"), self.number("threshold.false_negatives")
            fp_amount, fn_amount = (
                self.number(f"threshold.false_{side}_amount") if costs.needs_amount else None
                for side in ("positive", "negative")
            )
            own_review_cost = self.costs.review_cost if self.costs else None
            reviews = self.number("threshold.reviews") if own_review_cost else 0.0
            if fp is not None and fn is not None and reviews is not None:
                costs = replace(costs, review_cost=costs.review_cost or own_review_cost)
                total = costs.cost_of(fp, fn, fp_amount, fn_amount, reviews)
        return total / rows if total is not None and rows and math.isfinite(total / rows) else None


def compare_totals(baseline: Totals, candidate: Totals, limits: GateLimits) -> GateResult:
    ece, brier = (
        [each.number(f"metrics.{name}") for each in (baseline, candidate)]
        for name in ("ece_15_bins", "brier")
    )
    checks = [
        compare_ece(ece[0], ece[1], limits),
        compare_means("brier", brier[0], brier[1], limits.brier_increase),
        _compare_costs(baseline, candidate, limits),
    ]
    result = conclude(checks, "the totals in the two files")
    result.notes = baseline.unusable + candidate.unusable
    if result.notes and candidate.costs and candidate.costs.needs_amount:
        result.notes.append("Costs per amount can be compared only if both were fitted with `amount_column`.")
    if any(
        baseline.at(field) != candidate.at(field) for field in ("dataset_hash", "n_val", "held_out", "seed")
    ):
        result.notes.append(
            "The datasets differ, or their held-out rows do, so luck can fail a good candidate or pass a bad "
            "one. calibrant promote compares two versions on the same rows."
        )
    if candidate.costs and baseline.costs not in (None, candidate.costs):
        result.notes.append("The costs differ, so the baseline's errors were priced at the candidate's.")
    return result


def _compare_costs(baseline: Totals, candidate: Totals, limits: GateLimits) -> GateCheck:
    if candidate.states_no_costs:
        return NO_COSTS
    before, after = (each.cost_per_case(candidate.costs) for each in (baseline, candidate))
    return compare_means("cost", before, after, limits.cost_increase)
