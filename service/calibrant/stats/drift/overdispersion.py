"""How much more outcomes vary from day to day than independent ones would: storms, fraud rings, campaigns.

The estimate uses successive differences (von Neumann et al. 1941), so a lasting shift does not inflate it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from calibrant.domain.arrays import Floats, Ints

MEMORY = 60  # differences: two months follow the seasons and still pin the variance down to a quarter
STORM_MEMORY = 120  # storms are rare, and a calm season does not mean that they are over
# Of a day's log-odds, until the days show less: shocks of 20%, or a weekend unlike the week.
SHOCK_VARIANCE = 0.25**2
WEEK_DAYS = 7  # nothing is ruled out before every weekday may have been seen
HINDSIGHT_DAYS = 14
_DOUBT_DAYS = 12  # with so many, the truth may be one and a half times the estimate; with half, over four
_FEWEST = 5
_FEWEST_TO_TRIM = 20
_STORM_SIGMAS = 4  # a storm of a size seen before counts as this many standard deviations
_PLAIN_WIN = 3.0  # log gain; a new alarm takes about ten, so three or four such days


def residuals(excess: Floats, variance: Floats) -> Floats:
    """Returns each day's observed minus expected positives, in standard deviations."""
    standardised: Floats = excess / np.sqrt(np.maximum(1, variance))
    return standardised


@dataclass(frozen=True)
class Overdispersion:
    """What each bucket's log gains are divided by: at least 1, and measured on earlier days."""

    measured: Floats  # what the earlier days have shown
    usual: Floats  # that, or the shocks that those days have not ruled out
    stormy: Floats  # for large wins; no lower than `usual`

    @classmethod
    def measure(
        cls,
        excess: Floats,
        variance: Floats,
        days_before: Ints,
        earlier: Sequence[float],
        earlier_variance: float,
        first: int = 0,
    ) -> Self:
        """Measures buckets with that `excess` of positives, each preceded by `days_before` finished days.

        `earlier` holds the residuals of the fit rows' days, and `earlier_variance` such a day's variance.
        The buckets before `first` only inform the others. They may be the fit rows' own days, so the longer
        of the two records is used.
        """
        if first >= len(earlier):
            earlier = ()
        else:
            excess, variance = excess[first:], variance[first:]
            days_before, first = days_before[first:] - first, 0
        squares = np.diff(np.concatenate([earlier, residuals(excess, variance)])) ** 2
        last = len(earlier) + days_before
        known = np.maximum(last - 1, 0)
        windows = sliding_window_view(np.concatenate([np.zeros(STORM_MEMORY), squares]), STORM_MEMORY)[known]
        used = np.clip(known, 1, MEMORY)
        estimate = _mean_square(windows[:, -MEMORY:], used) / 2
        # Less two standard errors, so that independent outcomes are seldom discounted.
        lowest = estimate / (1 + 2 * np.sqrt(3 / used))
        # The third largest, since one day of corrupt labels or one past drift makes two.
        storm = np.partition(windows, -3, axis=1)[:, -3] / _STORM_SIGMAS**2

        # A shock in the odds grows with the volume, and the days remembered may have been smaller.
        today = np.bincount(days_before, variance)[days_before]  # the hours of a day share its shock
        volumes = np.concatenate([[0.0], np.full(len(earlier), earlier_variance), variance])
        oldest = np.maximum(last - MEMORY - 1, 0)
        total, total_square = (
            sums[last] - sums[oldest] for sums in (volumes.cumsum(), (volumes**2).cumsum())
        )
        growth = np.maximum(today / np.maximum(total / np.maximum(last - oldest, 1), 1), 1)
        # Once overdispersion is beyond doubt, the estimate itself serves better than its lower bound.
        beyond_one = np.clip(2 * (lowest - 1), 0, np.maximum(estimate - 1, 0))
        measured = 1 + np.where(known >= _FEWEST, beyond_one, 0) * growth

        # Small days say little of large ones, so the days count by Kish's effective size.
        alike = np.maximum((total + today) ** 2 / np.maximum(total_square + today**2, 1e-300) - 2, 1)
        highest = np.maximum(lowest + estimate * (_DOUBT_DAYS / alike) ** 2 - 1, 0) * growth
        shock = np.where(last >= WEEK_DAYS, highest / np.maximum(today, 1e-300), np.inf)
        # What the second week shows holds for the days before it too.
        opening = int(last.searchsorted(HINDSIGHT_DAYS, side="right"))
        if opening:
            shock[:opening] = np.minimum(shock[:opening], shock[opening - 1])
        usual = np.maximum(measured, 1 + np.minimum(shock, SHOCK_VARIANCE) * today)
        return cls(measured, usual, np.maximum(usual, storm * growth)).take(slice(first, None))

    def at_least(self, factor: Floats) -> Self:
        return type(self)(*(np.maximum(each, factor) for each in (self.measured, self.usual, self.stormy)))

    def doubting(self, factor: Floats) -> Self:
        """At least that factor for an alarm, though the days have not shown it."""
        return type(self)(self.measured, np.maximum(self.usual, factor), np.maximum(self.stormy, factor))

    def with_overlap(self, proven: Floats, possible: Floats) -> Self:
        """Repeated cases multiply the labels' own noise, and the shocks come on top of that."""
        return type(self)(self.measured + proven - 1, self.usual + possible - 1, self.stormy + possible - 1)

    def as_measured(self) -> Self:
        """Without the benefit of the doubt."""
        stormy = np.where(self.stormy > self.usual, self.stormy, self.measured)
        return type(self)(self.measured, self.measured, stormy)

    def take(self, buckets: slice) -> Self:
        return type(self)(self.measured[buckets], self.usual[buckets], self.stormy[buckets])

    def discount(self, gains: Floats) -> Floats:
        """Storms have heavier tails than a variance can express, so a large win is discounted further."""
        discounted = gains / self.usual[:, None]
        large = np.flatnonzero(discounted.max(axis=1) > _PLAIN_WIN)
        ceiling = np.maximum(gains[large] / self.stormy[large, None], _PLAIN_WIN)
        discounted[large] = np.minimum(discounted[large], ceiling)
        return discounted


def _mean_square(windows: Floats, used: Ints) -> Floats:
    # One day of corrupt labels makes two large differences, which must not deafen the detector for months.
    ranked = np.sort(windows, axis=1)
    rest = ranked[:, :-2].sum(axis=1)
    limit = np.where(used >= _FEWEST_TO_TRIM, rest / 2, np.inf)
    mean: Floats = (rest + np.minimum(ranked[:, -2:], limit[:, None]).sum(axis=1)) / used
    return mean
