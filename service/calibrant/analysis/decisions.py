"""What a rule or a single threshold would flag, get wrong and cost in a window, however it was served."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from calibrant.analysis.figures import LABELLED
from calibrant.analysis.windows import Sums
from calibrant.domain.arrays import Bools, Floats
from calibrant.domain.cells import EDGES, INNER_EDGES, cell_of
from calibrant.domain.decision import Action
from calibrant.domain.stakes import Stake
from calibrant.domain.tally import State, Sum, decide
from calibrant.domain.threshold import ThresholdRule
from calibrant.schemas.reliability import AmongFlagged, Errors, RealisedErrors
from calibrant.schemas.thresholds import ExpectedErrors, ThresholdRow
from calibrant.stats.bins import rate_interval
from calibrant.stats.estimates import REAL, Decided, Estimate, Group, totals
from calibrant.stats.metrics import ratio

# A cell holds its upper edge and a threshold flags its own value, so rollups are exact just above an edge.
GRID: list[float] = [0.0, *np.nextafter(INNER_EDGES, 1).tolist()]

_GROUPS = {
    "unflagged": [Group.PASSED],
    "reviewed": [Group.REVIEWED],
    "flagged": [Group.FLAGGED, Group.DRAWN_FROM],
}


def expected_sums(table: Floats) -> Floats:
    """Returns the cases and their amount by action and class, if the probabilities are true."""
    sums = totals(table)
    both, positive = sums[:, [Stake.COUNT, Stake.AMOUNT]], sums[:, [Stake.PROBABILITY, Stake.EXPECTED_LOSS]]
    return np.stack([np.maximum(both - positive, 0), positive], axis=1)


@dataclass(frozen=True)
class Pricing:
    """The errors and cost of deciding a window's cases in some way."""

    sums: Sums
    rule: ThresholdRule  # only its costs are read

    @cached_property
    def mean_amount(self) -> float | None:
        sums = totals(self.sums.as_served.every).sum(axis=0)
        return float(sums[Stake.AMOUNT] / sums[Stake.WITH_AMOUNT]) if sums[Stake.WITH_AMOUNT] else None

    @cached_property
    def value(self) -> Floats | None:
        """Returns what a case costs by action and class, or None if that is not known."""
        rule, value = self.rule, np.zeros((len(Action), 2, 2))
        if not rule.has_costs or (rule.needs_amount and self.mean_amount is None):
            return None
        value[Action.FLAG, 0] = rule.fp_cost or 0, rule.fp_cost_per_amount or 0
        value[Action.PASS, 1] = rule.fn_cost or 0, rule.fn_cost_per_amount or 0
        value[Action.REVIEW, :, 0] = rule.review_cost or 0
        return value

    def with_amounts(self, table: Floats) -> Floats:
        """Gives the window's mean amount to the cases that came without one, as under an earlier rule."""
        if not self.mean_amount:
            return table
        count, filled = table[..., Stake.COUNT], table.copy()
        each = self.mean_amount * np.maximum(count - table[..., Stake.WITH_AMOUNT], 0) / np.maximum(count, 1)
        filled[..., Stake.AMOUNT] += each * count
        filled[..., Stake.EXPECTED_LOSS] += each * table[..., Stake.PROBABILITY]
        filled[..., Stake.AMOUNT_SQUARE] += each * self.mean_amount * table[..., Stake.WEIGHT_SQUARE]
        return filled

    def expected(self, decided: Decided) -> Errors:
        sums = expected_sums(self.with_amounts(decided.every))
        (_, missed), (false_positives, hits), _ = counts = sums[..., 0]
        return Errors(
            false_positives=false_positives,
            false_negatives=missed,
            precision=ratio(hits, hits + false_positives),
            recall=ratio(counts[:, 1].sum() - missed, counts[:, 1].sum()),
            cost_per_case=None if self.value is None else ratio((self.value * sums).sum(), counts.sum()),
        )

    def realised(self, decided: Decided) -> RealisedErrors | None:
        """Returns None if the labels tell of neither kind of error."""
        estimate = Estimate(self.with_amounts(decided.mature), self.sums.weights)
        known = estimate.unchecked == 0
        if not (known & (estimate.cases > 0))[[Action.PASS, Action.FLAG]].any():
            return None
        (_, missed), (false_positives, hits), _ = estimate.sums[..., 0].tolist()
        errors, positives = RealisedErrors(), estimate.positives.sum()
        if known[Action.PASS]:
            errors.false_negatives = missed
        if known[Action.FLAG]:
            errors.false_positives, errors.precision = false_positives, ratio(hits, hits + false_positives)
        if known.all() and positives:
            errors.recall = float(1 - missed / positives)
            errors.recall_interval = estimate.recall_interval()
        if known[Action.PASS] and known[Action.FLAG] and (value := self.value) is not None:
            # A review costs the same whatever the label, so it needs none.
            reviews = estimate.unchecked[Action.REVIEW]
            total = float((value * estimate.sums).sum() + reviews * value[Action.REVIEW, 0, 0])
            cases = float(estimate.cases.sum() + reviews)
            errors.cost_per_case = total / cases
            errors.cost_interval = estimate.cost_interval(value, total, cases)
        return errors

    @property
    def reason(self) -> str | None:
        """Says why realised figures are missing, if any are."""
        cases = self.sums.as_served.mature[:, :, REAL, :, Stake.COUNT].sum(axis=(0, 3))
        unchecked = cases * self.sums.weights.unchecked[:, REAL]
        if not self.sums.counts().labelled:
            return "No label in this window counts."
        if not unchecked.any():
            return None
        lacking = []
        for name, groups in _GROUPS.items():
            cells = np.flatnonzero(unchecked[:, groups].any(axis=1))
            if len(cells) and unchecked[:, groups].sum() < cases[:, groups].sum():
                lacking.append(f"{name} cases scored {EDGES[cells[0]]:.2%} to {EDGES[cells[-1] + 1]:.2%}")
            elif len(cells):
                lacking.append(f"{name} cases")
        advice = "Label a random few of them, untreated, to measure it."
        if cases[:, Group.DRAWN_FROM].any() and lacking == ["flagged cases"]:
            advice = "It will be once more of the held-out cases have theirs."
        return (
            f"The {' and the '.join(lacking)} ({unchecked.sum() / cases.sum():.1%} of the mature ones) have "
            f"too few usable labels, so no figure that needs them is realised. {advice}"
        )


def cell_holding(threshold: float) -> int:
    return int(cell_of(np.array([threshold]))[0])


def cut_at(sums: Sums, cell: int, in_cell: Sums | None = None) -> Decided:
    """Flags the higher cells, and of `cell` the cases `in_cell`, which by default are all."""
    tables = []
    for served, part in zip(sums.as_served, (in_cell or sums).as_served, strict=True):
        table, whole = np.zeros_like(served), served.sum(axis=0)
        table[Action.FLAG, cell + 1 :] = whole[cell + 1 :]
        table[Action.FLAG, cell] = part[:, cell].sum(axis=0)
        table[Action.PASS] = np.maximum(whole - table[Action.FLAG], 0)
        tables.append(table)
    return Decided(*tables)


def among_flagged_at(sums: Sums, threshold: float, probability: Floats, labels: Bools) -> AmongFlagged:
    """Divides the threshold's cell as its newest labelled rows divide, which are usually all of them."""
    cell = cell_holding(threshold)
    above, whole = sums.values[cell + 1 :].sum(axis=(0, 1)), sums.values[cell].sum(axis=0)
    in_cell = cell_of(probability) == cell
    for state, rows in ((State.NEGATIVE, in_cell & ~labels), (State.POSITIVE, in_cell & labels)):
        found = probability[rows & decide(probability, threshold)]
        scale = whole[state, Sum.COUNT] / max(rows.sum(), 1)
        above[state, [Sum.COUNT, Sum.PROBABILITY]] += scale * len(found), scale * found.sum()
    return _among(above)


def among_flagged(decided: Decided) -> AmongFlagged:
    return _among(decided.every[Action.FLAG, :, REAL].sum(axis=(0, 1)))


def _among(by_state: Floats) -> AmongFlagged:
    """Sums and stakes both begin with the count and the probability."""
    count, expected = by_state[LABELLED].sum(axis=0)[[Sum.COUNT, Sum.PROBABILITY]]
    observed = by_state[State.POSITIVE, Sum.COUNT]
    lowest, highest = rate_interval(observed, count)
    return AmongFlagged(
        labelled=round(count),
        observed=round(observed),
        expected=expected,
        observed_over_expected=ratio(observed, expected),
        interval=(lowest * count / expected, highest * count / expected) if expected > 0 else None,
    )


def threshold_rows(
    pricing: Pricing, exact: dict[float, Decided], days: float | None
) -> dict[float, ThresholdRow]:
    """Returns a row for each threshold of the grid and of `exact`."""
    cells = {threshold: cell for cell, threshold in enumerate(GRID)}
    return {
        each: threshold_row(pricing, each, exact.get(each) or cut_at(pricing.sums, cells[each]), days)
        for each in sorted({*GRID, *exact})
    }


def threshold_row(pricing: Pricing, threshold: float, decided: Decided, days: float | None) -> ThresholdRow:
    cases = totals(decided.every)[:, Stake.COUNT]
    expected, daily_cases = pricing.expected(decided), ratio(cases.sum(), days or 0)
    cost = expected.cost_per_case
    return ThresholdRow(
        threshold=threshold,
        flagged=round(cases[Action.FLAG]),
        flag_rate=ratio(cases[Action.FLAG], cases.sum()),
        flagged_per_day=ratio(cases[Action.FLAG], days or 0),
        reviewed=round(cases[Action.REVIEW]),
        expected=ExpectedErrors(
            **dict(expected), cost_per_day=None if cost is None or daily_cases is None else cost * daily_cases
        ),
        realised=pricing.realised(decided),
    )
