"""How much more outcomes swing from day to day than independent ones would: storms, fraud rings, campaigns.

The estimate uses successive differences (von Neumann et al. 1941), so a lasting shift is not taken for swing.
"""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from calibrant.domain.arrays import Floats, Ints

MEMORY = 60  # differences: two months follow the seasons and still pin the variance down to a quarter
_FEWEST = 5
_FEWEST_TO_TRIM = 20


def residuals(excess: Floats, variance: Floats) -> Floats:
    """Each day's observed minus expected positives, in standard deviations."""
    standardised: Floats = excess / np.sqrt(np.maximum(1, variance))
    return standardised


def swing_factors(earlier: Sequence[float], daily: Floats, days_before: Ints) -> Floats:
    """For each bucket, the factor that the `earlier` residuals and the first `days_before` of `daily` give."""
    squares = np.diff(np.concatenate([earlier, daily])) ** 2
    known = np.maximum(len(earlier) + days_before - 1, 0)
    windows = sliding_window_view(np.concatenate([np.zeros(MEMORY), squares]), MEMORY)[known]
    used = np.minimum(known, MEMORY)

    # One day of corrupt labels makes two large differences, which must not deafen the detector for months.
    ranked = np.sort(windows, axis=1)
    rest = ranked[:, :-2].sum(axis=1)
    limit = np.where(used >= _FEWEST_TO_TRIM, rest / 2, np.inf)
    total = rest + np.minimum(ranked[:, -2:], limit[:, None]).sum(axis=1)

    count = np.maximum(used, 1)
    # Less two standard errors, so that independent outcomes are seldom discounted.
    factor = total / count / 2 / (1 + 2 * np.sqrt(3 / count))
    return np.where(used >= _FEWEST, np.maximum(factor, 1.0), 1.0)
