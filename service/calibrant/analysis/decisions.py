"""What each threshold would flag, get wrong and cost in a window, whichever its cases were served with."""

from dataclasses import dataclass

import numpy as np

from calibrant.analysis.figures import LABELLED
from calibrant.analysis.windows import Sums
from calibrant.domain.arrays import Bools, Floats
from calibrant.domain.cells import CELLS, EDGES, INNER_EDGES, cell_of
from calibrant.domain.tally import State, Sum, decide
from calibrant.schemas.reliability import AmongFlagged, Errors
from calibrant.schemas.thresholds import ExpectedErrors, ThresholdRow
from calibrant.stats.bins import rate_interval
from calibrant.stats.metrics import ratio

# A cell holds its upper edge and a threshold flags its own value, so rollups are exact just above an edge.
GRID: list[float] = [0.0, *np.nextafter(INNER_EDGES, 1).tolist()]


@dataclass(frozen=True)
class Pricing:
    """The errors and cost of flagging some of a window's cases. `flagged` has their sums."""

    sums: Sums
    costs: tuple[float, float] | None

    def expected(self, flagged: Sums) -> Errors:
        (count, hits), (cases, positives) = (
            each.values.sum(axis=(0, 1, 2))[[Sum.COUNT, Sum.PROBABILITY]] for each in (flagged, self.sums)
        )
        return self._errors(hits, max(count - hits, 0.0), max(positives - hits, 0.0), cases)

    def realised(self, flagged: Sums) -> Errors | None:
        """Returns None if the labels tell of neither kind of error."""
        weights = self.sums.weights
        above = flagged.mature[..., Sum.COUNT]
        below = self.sums.mature[..., Sum.COUNT] - above
        high, low = (np.tensordot(weights.per_label, side, 2) for side in (above, below))
        knows_high, knows_low = (not side[weights.unchecked].any() for side in (above, below))
        if not ((knows_high and high[LABELLED].any()) or (knows_low and low[LABELLED].any())):
            return None
        return self._errors(
            high[State.POSITIVE],
            high[State.NEGATIVE] if knows_high else None,
            low[State.POSITIVE] if knows_low else None,
            (high + low)[LABELLED].sum(),
        )

    @property
    def reason(self) -> str | None:
        """Says why realised figures are missing, if any are."""
        cases = self.sums.mature[..., Sum.COUNT].sum(axis=-1)
        unchecked = cases * self.sums.weights.unchecked
        if not self.sums.counts().labelled:
            return "No label in this window counts."
        if not unchecked.any():
            return None
        lacking = []
        for side, name in enumerate(("unflagged", "flagged")):
            cells = np.flatnonzero(unchecked[:, side])
            if len(cells) and unchecked[:, side].sum() < cases[:, side].sum():
                lacking.append(f"{name} cases scored {EDGES[cells[0]]:.2%} to {EDGES[cells[-1] + 1]:.2%}")
            elif len(cells):
                lacking.append(f"{name} cases")
        return (
            f"The {' and the '.join(lacking)} ({unchecked.sum() / cases.sum():.1%} of the mature ones) have "
            "too few usable labels, so no figure that needs them is realised. Label a random few of them, "
            "untreated, to measure it."
        )

    def _errors(
        self, hits: float, false_positives: float | None, false_negatives: float | None, cases: float
    ) -> Errors:
        errors = Errors(false_positives=false_positives, false_negatives=false_negatives)
        if false_positives is not None:
            errors.precision = ratio(hits, hits + false_positives)
        if false_positives is not None and false_negatives is not None:
            errors.recall = ratio(hits, hits + false_negatives)
            if self.costs is not None:
                total = self.costs[0] * false_positives + self.costs[1] * false_negatives
                errors.cost_per_case = ratio(total, cases)
        return errors


def from_cell(sums: Sums, cell: int) -> Sums:
    """Returns the sums of that cell and all higher ones."""
    kept = (np.arange(CELLS) >= cell)[:, None, None, None]
    return Sums(sums.values * kept, 0, sums.mature * kept)


def cell_holding(threshold: float) -> int:
    return int(cell_of(np.array([threshold]))[0])


def flagged_at(sums: Sums, cell: int, in_cell: Sums | None = None) -> Sums:
    """Returns the sums of the higher cells and of `in_cell`, by default the cases flagged in `cell`."""
    flagged = from_cell(sums, cell + 1)
    if in_cell is None:
        flagged.values[cell, 1], flagged.mature[cell, 1] = sums.values[cell, 1], sums.mature[cell, 1]
    else:
        flagged.values[cell], flagged.mature[cell] = in_cell.values, in_cell.mature
    return flagged


def among_flagged_at(sums: Sums, threshold: float, probability: Floats, labels: Bools) -> AmongFlagged:
    """Divides the threshold's cell as its newest labelled rows divide, which are usually all of them."""
    cell = cell_holding(threshold)
    above, whole = sums.values[cell + 1 :].sum(axis=(0, 1)), sums.values[cell].sum(axis=0)
    in_cell = cell_of(probability) == cell
    for state, rows in ((State.NEGATIVE, in_cell & ~labels), (State.POSITIVE, in_cell & labels)):
        found = probability[rows & decide(probability, threshold)]
        scale = whole[state, Sum.COUNT] / max(rows.sum(), 1)
        above[state, [Sum.COUNT, Sum.PROBABILITY]] += scale * len(found), scale * found.sum()
    return among_flagged(above)


def among_flagged(flagged: Floats) -> AmongFlagged:
    """Takes the flagged cases' sums by state."""
    count, expected = flagged[LABELLED].sum(axis=0)[[Sum.COUNT, Sum.PROBABILITY]]
    observed = flagged[State.POSITIVE, Sum.COUNT]
    lowest, highest = rate_interval(observed, count)
    return AmongFlagged(
        labelled=round(count),
        observed=round(observed),
        expected=expected,
        observed_over_expected=ratio(observed, expected),
        interval=(lowest * count / expected, highest * count / expected) if expected > 0 else None,
    )


def threshold_rows(
    pricing: Pricing, exact: dict[float, Sums], days: float | None
) -> dict[float, ThresholdRow]:
    """Returns a row for each threshold of the grid and of `exact`, which has the sums that those flag."""
    flagged = {threshold: from_cell(pricing.sums, cell) for cell, threshold in enumerate(GRID)} | exact
    return {threshold: _row(pricing, threshold, flagged[threshold], days) for threshold in sorted(flagged)}


def _row(pricing: Pricing, threshold: float, flagged: Sums, days: float | None) -> ThresholdRow:
    count, cases = (each.values[..., Sum.COUNT].sum() for each in (flagged, pricing.sums))
    expected, daily_cases = pricing.expected(flagged), ratio(cases, days or 0)
    cost = expected.cost_per_case
    return ThresholdRow(
        threshold=threshold,
        flagged=round(count),
        flag_rate=ratio(count, cases),
        flagged_per_day=ratio(count, days or 0),
        expected=ExpectedErrors(
            **dict(expected), cost_per_day=None if cost is None or daily_cases is None else cost * daily_cases
        ),
        realised=pricing.realised(flagged),
    )
