"""How many days' labels tell of the same event, as when the same customers are scored again and again.

One departure then labels thirty rows, so the errors of nearby days are more alike than those of independent
labels can be. Their differences show it with no customer id, and a lasting drift cancels out of them.
"""

from typing import NamedTuple

import numpy as np

from calibrant.domain.arrays import Floats, Ints
from calibrant.stats.drift.counts import Counts

_MEMORY = 120  # days with labels
_LAGS = np.arange(1, 32)  # in days with labels: a case may come back daily, weekly or monthly
_SURE = 3.3  # standard errors. Every lag is tried daily, and a false one slows the detector.
# In the first weeks a hint from successive days must do, since proof would come after the false alarm.
_HINT, _DAYS_TO_BE_SURE = 1.5, 60
_UNTESTED_DAYS = 45  # past the common 30-day horizon
_LARGEST = 365.0  # days that are all alike count once a year


class Overlap(NamedTuple):
    """For each bucket, how many times over the labels count each event, judged by the days before it."""

    proven: Floats
    possible: Floats  # no lower


class _Variogram(NamedTuple):
    """(days + 1, lags): row `n` is what was known after the first `n` days."""

    ratio: Floats  # half the mean squared difference over a day's own variance: 1 if independent
    z: Floats  # how many standard errors that lies under 1


def measure_overlap(counts: Counts, days_before: Ints) -> Overlap:
    days = counts.take(slice(int(days_before.max(initial=0))))
    if len(days) < 2:
        return Overlap(np.ones(len(days_before)), np.ones(len(days_before)))
    used = days.labelled.any(axis=0)
    labelled, positives = days.labelled[:, used], days.positives[:, used]
    errors, expected = positives - days.labelled_sum[:, used], days.variance[:, used]
    # The labels' own variance, so that probabilities that are too high do not pass for repeated cases.
    unbiased = positives * (labelled - positives) / np.maximum(labelled - 1, 1)
    variance = np.where(labelled > 1, unbiased, errors**2)
    events = variance.sum(axis=1)  # about as many as the rarer class
    size = labelled.sum(axis=1, keepdims=True)
    errors, variance = errors / np.sqrt(size), variance / size

    level = _variogram(errors.sum(axis=1, keepdims=True), variance.sum(axis=1), np.ones(len(days)), events)
    # What is left in each cell once the day's level is taken out is blind to shocks, and is more data.
    share = expected / np.maximum(expected.sum(axis=1, keepdims=True), 1e-300)
    concentration = np.maximum((share**2).sum(axis=1), 1 / used.sum())
    shape = _variogram(
        errors - share * errors.sum(axis=1, keepdims=True),
        (variance * (1 - 2 * share + concentration[:, None])).sum(axis=1),
        1 / concentration - 1,
        events,
    )

    age = np.arange(len(days) + 1)
    sure = np.full(level.z.shape, _SURE)
    hint = np.column_stack([np.clip(_SURE * age / _DAYS_TO_BE_SURE, _HINT, _SURE), sure[:, 1:]])
    # Before the first event, a quiet month may be one quiet day thirty times over.
    untested = np.where((np.append(0, events.cumsum()) < 0.5) & (age <= _UNTESTED_DAYS), age, 1)
    possible = np.maximum(_factor(level, shape, hint), untested)
    return Overlap(_factor(level, shape, sure)[days_before], possible[days_before])


def _factor(level: _Variogram, shape: _Variogram, errors: Floats) -> Floats:
    """With `k` rows an event and one of them new each time, the ratio is `1 / k`.

    Where only some cases come back, or their scores move, the autocorrelations add up to more.
    """
    lowest = np.minimum(*(np.where(each.z > errors, each.ratio, 1).min(axis=1) for each in (level, shape)))
    summed = 1 + 2 * np.where(shape.z > 1, 1 - shape.ratio, 0).sum(axis=1)
    return np.where(lowest < 1, np.maximum(1 / lowest, summed), 1.0)


def _variogram(errors: Floats, variance: Floats, series: Floats, events: Floats) -> _Variogram:
    """Each day has a row of `errors`, worth so many independent `series`, from so many rare `events`."""
    earlier = np.arange(len(errors))[:, None] - _LAGS
    paired = earlier >= 0
    earlier = np.maximum(earlier, 0)
    products = errors @ errors.T
    own = products.diagonal()

    def remembered(pairs: Floats) -> Floats:
        running: Floats = np.vstack([np.zeros(len(_LAGS)), (pairs * paired).cumsum(axis=0)])
        running[_MEMORY:] -= running[:-_MEMORY].copy()
        return running

    squares = remembered(own[:, None] + own[earlier] - 2 * np.take_along_axis(products, earlier, axis=1))
    independent = variance[:, None] + variance[earlier]
    total = remembered(independent)
    ratio = np.maximum(squares / np.maximum(total, 1e-12), 1 / _LARGEST)
    trials, seen = (remembered(each[:, None]) + 1e-9 for each in (series, events))
    # A chi-square with 2/3 of a degree of freedom a difference, by Wilson and Hilferty's cube root.
    normal = (1 - 1 / (3 * trials) - np.cbrt(ratio)) * np.sqrt(3 * trials)
    # Rare events make days alike by falling in the same cell, and such coincidences are Poisson.
    chance = seen**2 / trials
    rare = 2 * (np.sqrt(chance + np.maximum(1 - ratio, 0) * seen) - np.sqrt(chance))
    return _Variogram(ratio, np.where(total > 1e-9, np.minimum(normal, rare), 0))
