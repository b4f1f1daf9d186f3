"""How much time a stream of predictions stands for, and whether it flags more than a team can handle."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from calibrant.domain.arrays import Ints
from calibrant.domain.times import DAY, HOUR

# A capped threshold sits right at its cap, and health is polled all the time: only a clear excess warns.
_MARGIN = 1.1
_STANDARD_ERRORS = 3
_SHORTEST = HOUR // 2  # a daily rate cannot be told from less
_LONG_WEEKEND = 4 * DAY  # a silence up to this long is part of an ordinary week
# Other versions took over if they had this share of the usual traffic. Less is somebody trying one out.
_TAKEOVER = 0.1


def usual_gap(hours: Ints) -> int:
    """Returns the median time between hours that have predictions, weighted by its length."""
    gaps = np.sort(np.diff(hours))
    if len(gaps) > 1 and gaps[:-1].sum() >= DAY:
        gaps = gaps[:-1]  # one outage is no rhythm
    return int(gaps[gaps.cumsum().searchsorted(gaps.sum() / 2)]) if len(gaps) else HOUR


def days_spanned(hours: Ints, since_previous: int | None, earlier: Ints | None = None) -> float | None:
    """From the first hour with predictions to when the next is due, so a monthly batch counts as a month.

    An outage does not count: it is a silence far longer than is usual here, or among the `earlier` hours.
    Less than a day shows no rhythm. It stands for the time `since_previous`, from the prediction before it to
    its own last; for a day if it is the first; and for nothing if it is a slice of a batch.
    """
    span, usual = int(hours[-1] - hours[0]), usual_gap(hours)
    rhythm = usual_gap(earlier) if earlier is not None and len(earlier) and np.ptp(earlier) >= DAY else None
    longest = max(_LONG_WEEKEND, 2.5 * usual, 2.5 * (rhythm or 0))
    if span >= DAY:
        gaps = np.diff(hours)
        return float((np.where(gaps > longest, usual, gaps).sum() + usual) / DAY)
    if since_previous is None:
        return 1.0
    if rhythm is not None and since_previous - span > longest:
        since_previous = span + rhythm
    return since_previous / DAY if since_previous >= _SHORTEST else None


def exceeds(flagged: float, allowed: float, predictions: float, fit_rows: int) -> bool:
    """The noise is that of these predictions, and of the rows on which the threshold was chosen."""
    variance = allowed * max(1 - allowed / predictions, 0) * (1 + predictions / max(fit_rows, 1))
    return flagged > _MARGIN * allowed + _STANDARD_ERRORS * math.sqrt(max(variance, 1))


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
