"""How much more outcomes swing from day to day than independent ones would: storms, fraud rings, campaigns.

The estimate uses successive differences (von Neumann et al. 1941), so a lasting shift is not taken for swing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from calibrant.domain.arrays import Floats, Ints

MEMORY = 60  # differences: two months follow the seasons and still pin the variance down to a quarter
STORM_MEMORY = 120  # storms are rare, and a calm season does not mean that they are over
_FEWEST = 5
_FEWEST_TO_TRIM = 20
_STORM_SIGMAS = 4  # a storm of a size seen before counts as this many standard deviations
_PLAIN_WIN = 3.0  # log gain; a new alarm takes about ten, so three or four such days


def residuals(excess: Floats, variance: Floats) -> Floats:
    """Each day's observed minus expected positives, in standard deviations."""
    standardised: Floats = excess / np.sqrt(np.maximum(1, variance))
    return standardised


@dataclass(frozen=True)
class Swing:
    """What each bucket's log gains are divided by: at least 1, and free of its own day's labels."""

    usual: Floats
    stormy: Floats  # for large wins; no lower than `usual`

    @classmethod
    def measure(
        cls,
        excess: Floats,
        variance: Floats,
        days_before: Ints,
        earlier: Sequence[float],
        earlier_variance: float,
    ) -> Self:
        """Of buckets with that `excess` of positives, each preceded by `days_before` finished days.

        `earlier` holds the residuals of the fit rows' days, and `earlier_variance` such a day's variance.
        """
        squares = np.diff(np.concatenate([earlier, residuals(excess, variance)])) ** 2
        known = np.maximum(len(earlier) + days_before - 1, 0)
        windows = sliding_window_view(np.concatenate([np.zeros(STORM_MEMORY), squares]), STORM_MEMORY)[known]
        factor = _variance_factor(windows[:, -MEMORY:], np.minimum(known, MEMORY))
        # The third largest, since one day of corrupt labels or one past drift makes two.
        storm = np.partition(windows, -3, axis=1)[:, -3] / _STORM_SIGMAS**2

        # A shock in the odds grows with the volume, and the days remembered may have been smaller.
        volumes = np.concatenate([[0.0], np.full(len(earlier), earlier_variance), variance]).cumsum()
        last = len(earlier) + days_before
        first = np.maximum(last - MEMORY - 1, 0)
        remembered = (volumes[last] - volumes[first]) / np.maximum(last - first, 1)
        growth = np.maximum(variance / np.maximum(remembered, 1), 1)

        usual = 1 + (factor - 1) * growth
        return cls(usual, np.maximum(usual, storm * growth))

    def at_least(self, factor: Floats) -> Self:
        return type(self)(np.maximum(self.usual, factor), np.maximum(self.stormy, factor))

    def take(self, buckets: slice) -> Self:
        return type(self)(self.usual[buckets], self.stormy[buckets])

    def discount(self, gains: Floats) -> Floats:
        """Storms have heavier tails than a variance can express, so a large win is discounted further."""
        discounted = gains / self.usual[:, None]
        large = np.flatnonzero(discounted.max(axis=1) > _PLAIN_WIN)
        ceiling = np.maximum(gains[large] / self.stormy[large, None], _PLAIN_WIN)
        discounted[large] = np.minimum(discounted[large], ceiling)
        return discounted


def _variance_factor(windows: Floats, used: Ints) -> Floats:
    # One day of corrupt labels makes two large differences, which must not deafen the detector for months.
    ranked = np.sort(windows, axis=1)
    rest = ranked[:, :-2].sum(axis=1)
    limit = np.where(used >= _FEWEST_TO_TRIM, rest / 2, np.inf)
    total = rest + np.minimum(ranked[:, -2:], limit[:, None]).sum(axis=1)

    count = np.maximum(used, 1)
    # Less two standard errors, so that independent outcomes are seldom discounted.
    factor = total / count / 2 / (1 + 2 * np.sqrt(3 / count))
    return np.where(used >= _FEWEST, np.maximum(factor, 1.0), 1.0)
