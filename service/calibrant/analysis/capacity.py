"""How fast predictions are made and flagged."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from calibrant.domain.arrays import Ints
from calibrant.domain.times import DAY
from calibrant.stats.capacity import usual_gap

# Other versions took over if they had this share of the usual traffic. Less is somebody trying one out.
_TAKEOVER = 0.1


class Flagging(NamedTuple):
    """How many cases a version flagged, and sent to review, from `since` on."""

    since: int
    predictions: float
    flagged: float
    days: float
    reviewed: float


def long_gaps(hours: Ints) -> list[tuple[int, int]]:
    """Returns the pairs of successive hours with predictions that lie unusually far apart."""
    before = np.flatnonzero(np.diff(hours) > min(DAY, 3 * usual_gap(hours)))
    return list(zip(hours[before].tolist(), hours[before + 1].tolist(), strict=True))


def without_takeovers(hours: Ints, predictions: float, others: Iterable[tuple[Ints, float]]) -> Ints:
    """Returns `hours` with the gaps closed up in which other versions served instead, as before a rollback.

    `others` has the hours and the number of their predictions, for each long gap that has any.
    """
    gaps = np.diff(hours)
    for theirs, count in others:
        gap = hours.searchsorted(theirs[0]) - 1
        if count >= _TAKEOVER * predictions / np.ptp(hours) * gaps[gap]:
            gaps[gap] = max(theirs[0] - hours[gap], hours[gap + 1] - theirs[-1])
    closed: Ints = hours[0] + np.append(0, gaps.cumsum())
    return closed
