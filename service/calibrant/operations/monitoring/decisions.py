"""What one threshold does to a window's cases, whichever thresholds they were served with."""

from dataclasses import dataclass

import numpy as np

from calibrant.analysis.figures import LABELLED
from calibrant.analysis.windows import Part, Sums, Window
from calibrant.domain.arrays import Floats
from calibrant.domain.cells import CELLS, EDGES, cell_of
from calibrant.domain.tally import TALLY_SHAPE, State, Sum, decide
from calibrant.operations.monitoring.subject import Subject
from calibrant.operations.monitoring.windows import labelled_in
from calibrant.schemas.reliability import AmongFlagged, Errors
from calibrant.stats.bins import rate_interval
from calibrant.stats.metrics import ratio
from calibrant.storage import labelled

# Health is polled, so it reads no more rows than this to divide the cell that the threshold lies in.
_MOST_ROWS = 200_000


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
        """Why realised figures are missing, if any are."""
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


def read_flagged(subject: Subject, window: Window, sums: Sums, threshold: float) -> Sums:
    """Returns the exact sums of the window's cases at or above a threshold."""
    cell = _cell_of(threshold)
    flagged = from_cell(sums, cell + 1)
    if _was_served(subject, window, threshold) or not sums.values[cell].any():
        flagged.values[cell, 1], flagged.mature[cell, 1] = sums.values[cell, 1], sums.mature[cell, 1]
        return flagged
    stored = np.zeros((len(Part), *TALLY_SHAPE[1:]))
    for part, selection in window.parts():
        stored[part] += labelled.sum_between(
            subject.connection, selection, threshold, EDGES[cell + 1], window.first
        )
    in_cell = window.read_as(stored)
    flagged.values[cell], flagged.mature[cell] = in_cell.values, in_cell.mature
    return flagged


def read_among_flagged(subject: Subject, window: Window, sums: Sums) -> AmongFlagged:
    """Sets the labels at or above the version's threshold against their probabilities, in bounded time."""
    threshold = subject.version.threshold
    cell = _cell_of(threshold)
    above: Floats = sums.values[cell + 1 :].sum(axis=(0, 1))
    whole = sums.values[cell].sum(axis=0)
    if _was_served(subject, window, threshold) or not whole[LABELLED].any():
        return among_flagged(above + sums.values[cell, 1])
    probability, labels = labelled.read_newest(
        subject.connection, labelled_in(window), _MOST_ROWS, between=(EDGES[cell], EDGES[cell + 1])
    )
    in_cell = cell_of(probability) == cell
    for state, rows in ((State.NEGATIVE, in_cell & ~labels), (State.POSITIVE, in_cell & labels)):
        found = probability[rows & decide(probability, threshold)]
        scale = whole[state, Sum.COUNT] / max(
            rows.sum(), 1
        )  # 1 unless the window has more rows than were read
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


def _cell_of(threshold: float) -> int:
    return int(cell_of(np.array([threshold]))[0])


def _was_served(subject: Subject, window: Window, threshold: float) -> bool:
    """Whether every case of the window was decided at this threshold, so that the rollups tell."""
    selection = window.selection
    return all(
        subject.lineage.summaries[number].threshold == threshold
        for number, (first, end) in subject.served.items()
        if number in (selection.versions or subject.served)
        and (selection.until is None or first < selection.until)
        and (selection.since is None or end > selection.since)
    )
