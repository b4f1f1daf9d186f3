"""What is left of the rows once an engine has added them up."""

from dataclasses import dataclass, field

import numpy as np

from calibrant.domain.arrays import Floats, Ints
from calibrant.domain.cells import CELLS
from calibrant.domain.tally import TALLY_SHAPE, State
from calibrant.stats.design import Moment


@dataclass(frozen=True)
class DailySums:
    """An entry for each UTC day, score cell and state that has rows. Rows with no time are all of day 0."""

    days: Ints  # the day's start
    cells: Ints
    states: Ints
    moments: Floats  # (entries, Moment); a row with no label has a weight of 1
    span: tuple[int, int] | None = None  # the first and the last time
    skipped: dict[str, int] = field(default_factory=dict)  # rows, by a phrase that says why

    @property
    def labelled(self) -> Ints:
        return np.flatnonzero(self.states != State.UNLABELLED)

    def by_class(self) -> Floats:
        """Returns the labelled rows' moments by cell and class, as `stats.design` takes them."""
        totals = np.zeros((CELLS, len(State), len(Moment)))
        np.add.at(totals, (self.cells, self.states), self.moments)
        return totals[:, [State.NEGATIVE, State.POSITIVE]]

    def tallies(self, buckets: Ints, scale: Floats | float = 1.0) -> Floats:
        """Returns a tally's sums for each bucket, from 0, with the labelled rows' weights times `scale`."""
        scale = np.where(self.states == State.UNLABELLED, 1.0, scale)
        sums = np.zeros((buckets.max() + 1, *TALLY_SHAPE))
        values = self.moments[:, Moment.WEIGHT : Moment.LOG_LOSS + 1] * scale[:, None]
        np.add.at(sums, (buckets, self.cells, np.zeros_like(buckets), self.states), values)
        return sums
