"""How much time a stream of predictions stands for, and whether it flags more than a team can handle."""

import math

import numpy as np

from calibrant.domain.arrays import Ints
from calibrant.domain.times import DAY, HOUR

# A capped threshold sits right at its cap, and health is polled all the time: only a clear excess warns.
_MARGIN = 1.1
_STANDARD_ERRORS = 3
_SHORTEST = HOUR // 2  # a daily rate cannot be told from less


def days_spanned(hours: Ints, since_previous: int | None) -> float | None:
    """From the first hour with predictions to when the next is due, so a monthly batch counts as a month.

    Less than a day shows no rhythm. It stands for the time `since_previous`, from the prediction before it to
    its own last; for a day if it is the first; and for nothing if it is a slice of a batch.
    """
    span = int(hours[-1] - hours[0])
    if span < DAY:
        return (
            1.0 if since_previous is None else since_previous / DAY if since_previous >= _SHORTEST else None
        )
    gaps = np.sort(np.diff(hours))
    if len(gaps) > 1 and span - gaps[-1] >= DAY:
        gaps = gaps[:-1]  # one outage is no rhythm
    usual = gaps[gaps.cumsum().searchsorted(gaps.sum() / 2)]  # the median, weighted by length
    return float((span + usual) / DAY)


def exceeds(flagged: float, allowed: float, predictions: float, fit_rows: int) -> bool:
    """The noise is that of these predictions, and of the rows on which the threshold was chosen."""
    variance = allowed * max(1 - allowed / predictions, 0) * (1 + predictions / max(fit_rows, 1))
    return flagged > _MARGIN * allowed + _STANDARD_ERRORS * math.sqrt(max(variance, 1))
