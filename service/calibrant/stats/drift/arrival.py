"""Works out from each day's label coverage at what age the labels stop arriving.

Until then they are no fair sample: where positives come first, a calibrated model looks broken.
"""

import math
from dataclasses import dataclass, fields
from typing import Literal, Self

import numpy as np

from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.tally import Series
from calibrant.domain.times import DAY
from calibrant.stats.drift.counts import Counts
from calibrant.stats.drift.coverage import delay_quantile

LONGEST_DAYS = 180  # of history looked at, so that a change in the labelling process is followed
_SETTLED_DAYS = 45  # a coverage that holds this long may be final: past the common 30-day wait
_PATIENT_DAYS = 135  # the same when the labels look lopsided: past a 90-day wait, with a quarter to spare
_POOLED_DAYS = 7
_POOLS = (1, _POOLED_DAYS, 28)  # a small lack shows only over several days
_OPENING_LABELS = 200  # expected of the rarer class: enough to see a lean of the default tolerance
_TILT_ERRORS = 3.5  # it is asked daily, and a wrong "random" would raise a false alarm
_MISSING_SHARE = 0.1  # of the rarer class: half the default tolerance
_LAG_SHARE = 0.05  # by which one class's labels may trail the other's on the youngest day that counts
_TAIL_SEEN = 2 / 3  # a class that took longer than this share of its days' age may still be arriving


@dataclass(frozen=True)
class Arrivals:
    """One element a day, oldest first, from the first day with a label to the last."""

    today: int
    ages: Ints
    cases: Floats  # untreated
    cases_sum: Floats  # of their probabilities
    cases_square: Floats  # of their cells' mean probabilities
    labelled: Floats
    labelled_sum: Floats
    positives: Floats

    @classmethod
    def of(cls, counts: Counts, today: int) -> Self:
        days, day = np.unique(counts.starts // DAY, return_inverse=True)
        columns = (
            counts.untreated,
            counts.untreated_sum,
            counts.untreated_sum**2 / np.maximum(counts.untreated, 1),
            counts.labelled,
            counts.labelled_sum,
            counts.positives,
        )
        daily = (np.bincount(day, column.sum(axis=1)).astype(np.float64) for column in columns)
        every = cls(today, today // DAY - days, *daily)
        labelled = np.flatnonzero(every.labelled)
        return every.take(slice(labelled[0], labelled[-1] + 1) if len(labelled) else slice(0))

    def take(self, days: slice | Bools) -> Self:
        return type(self)(self.today, *(getattr(self, field.name)[days] for field in fields(self)[1:]))

    @property
    def span(self) -> int:
        return int(self.ages[0] - self.ages[-1]) + 1

    @property
    def base_rate(self) -> float:
        """Returns the mean probability."""
        return float(self.cases_sum.sum() / max(self.cases.sum(), 1))

    def recent(self) -> Self:
        return self.take(self.ages < self.ages[-1] + LONGEST_DAYS)

    def all_younger(self, age: int) -> bool:
        return bool((self.ages[self.labelled > 0] < age).all())

    def quarter(self, index: int) -> Self:
        """Counted from the oldest, in days with predictions, so that monthly batches fill them too."""
        size = math.ceil(len(self.ages) / 4)
        return self.take(slice(index * size, (index + 1) * size))

    def opening(self) -> Self:
        """Just enough of the oldest quarter to judge, so that a later drift is not taken for a late class."""
        oldest = self.quarter(0)
        rarer = np.minimum(oldest.labelled_sum.cumsum(), (oldest.labelled - oldest.labelled_sum).cumsum())
        return oldest.take(slice(max(int(rarer.searchsorted(_OPENING_LABELS)) + 1, _POOLED_DAYS)))

    def by_class(self) -> tuple[Floats, Floats, Floats]:
        """Negatives and positives: reported, expected among the labelled, and expected among all."""
        labelled = self.labelled.sum()

        def split(count: float, positives: float) -> Floats:
            return np.array([count - positives, positives])

        return (
            split(labelled, self.positives.sum()),
            split(labelled, self.labelled_sum.sum()),
            split(self.cases.sum(), self.cases_sum.sum()),
        )

    def reporting(self) -> Literal["random", "by_class", "unclear"]:
        """Tells from the scores whether a lean in the labels comes from the model or from the reporting.

        If positives were reported more often, high scores would have more labels than low ones, by an amount
        that the two classes' reporting rates give. A random sample has no such tilt.
        """
        cases, total = self.cases.sum(), self.cases_sum.sum()
        spread = max(self.cases_square.sum() - total**2 / cases, 0.0)
        reported, _, expected_of_all = self.by_class()
        negative_rate, positive_rate = reported / np.maximum(expected_of_all, 1)
        share = self.labelled.sum() / cases
        tilt, if_by_class = self.labelled_sum.sum() - share * total, (positive_rate - negative_rate) * spread
        noise = _TILT_ERRORS * math.sqrt(max(share * (1 - share) * spread, 0.0))
        if abs(tilt) < abs(if_by_class) / 2 and abs(if_by_class - tilt) > noise:
            return "random"
        is_by_class = abs(if_by_class - tilt) < abs(if_by_class) / 2 and abs(tilt) > noise
        return "by_class" if is_by_class else "unclear"

    def lacks_a_class(self) -> bool:
        reported, expected, _ = self.by_class()
        return bool((reported < expected / 4).any() or not reported.any())

    def only_positives(self) -> bool:
        """Returns whether negatives are evidently not sent: hardly any, while most cases have no label."""
        (negatives, positives), (expected_negatives, _), _ = self.by_class()
        return bool(negatives + 1 < expected_negatives / 10 and positives < self.cases.sum() / 2)


def settling_age(history: Arrivals, days: Series, base_rate: float, tolerance: float) -> int:
    """Returns the age in whole days from which a day's labels count."""
    if not len(history.ages):
        return 0
    recent = history.recent()
    slack = _MISSING_SHARE * min(base_rate, 1 - base_rate)
    settled = _is_settled(recent) and not _may_await_a_class(history, history.span, tolerance)
    coverage = _final_coverage(recent, slack) if settled else 1.0
    caught_up = _catching_up_age(history, days) if coverage < 1 - slack else 0
    if caught_up is None:
        settled, coverage, caught_up = False, 1.0, 0
    age = _first_complete_age(recent, coverage, slack)
    if recent.all_younger(age):
        # No recent day is complete, which says nothing for the older ones.
        age = _first_complete_age(history, coverage, slack)
    if settled:
        age = _checked_by_delays(age, recent, days, coverage < 1 - slack, tolerance)
    return max(age, caught_up)


def _catching_up_age(history: Arrivals, days: Series) -> int | None:
    """Returns the age at which the slower class catches up, or None while it may still be arriving.

    Where some labels never come, a rare class that is late hardly shows in the coverage. Its delays show it,
    on days that are old enough to have had the long ones.
    """
    for oldest in (history.recent().quarter(0), history.quarter(0)):
        since, last = history.today - oldest.ages[[0, -1]] * DAY
        delays = days.between(since, last + 1).delays.sum(axis=0)
        if not (labels := delays.sum(axis=1)).all():
            return 0
        negative, positive = delays.cumsum(axis=1) / labels[:, None]
        gap = np.abs(positive - negative)
        # The 1% point of Kolmogorov and Smirnov's test that both classes are as quick.
        if gap.max() <= _LAG_SHARE + 1.63 * math.sqrt((1 / labels).sum()):
            return 0
        if (age := int(np.flatnonzero(gap > _LAG_SHARE)[-1]) + 2) <= _TAIL_SEEN * oldest.ages.mean():
            return age
    return None


def _checked_by_delays(age: int, recent: Arrivals, days: Series, sampled: bool, tolerance: float) -> int:
    """Corrects an age from coverage by the delays that the labels really had, where those can be trusted."""
    delays = days.between(recent.today - int(recent.ages[0]) * DAY, None).delays.sum(axis=0)
    waited = max(delay_quantile(histogram, 0.99) for histogram in delays) + 1
    if waited >= recent.span / 2:  # cut short by the history, or replayed long after the fact
        return age
    if age <= waited:
        # In a sample of labels, a rare class that comes late is too small to show in the coverage.
        negative, positive = (delay_quantile(histogram, 0.5) for histogram in delays)
        return waited if sampled and abs(positive - negative) > 1 else age
    # Coverage has fallen for good, which is harmless unless it fell for one class.
    thinned = recent.take((recent.ages >= waited) & (recent.ages < age))
    if not thinned.quarter(0).labelled.any() or _may_await_a_class(thinned, age, tolerance):
        return age
    return waited


def _is_settled(recent: Arrivals) -> bool:
    return recent.span >= _SETTLED_DAYS and not any(recent.quarter(i).lacks_a_class() for i in (0, 1))


def _leading_class(arrivals: Arrivals, tolerance: float) -> int | None:
    reported, expected, _ = arrivals.by_class()
    ahead = int((reported - expected).argmax())
    noise = math.sqrt(expected.prod() / max(expected.sum(), 1))
    return (
        ahead if (reported - expected)[ahead] > max(2 * noise, (tolerance - 1) / 2 * expected.min()) else None
    )


def _may_await_a_class(days: Arrivals, waited_days: int, tolerance: float) -> bool:
    """Returns whether the oldest labels lean to one class in a way that the missing ones could put right."""
    arrivals = days.opening()
    ahead = _leading_class(arrivals, tolerance)
    # A late class leaves the next days leaning too, which an unlucky first week does not.
    if ahead is None or ahead != _leading_class(days.quarter(0), tolerance):
        return False
    reported, _, expected_of_all = arrivals.by_class()
    whole = expected_of_all[ahead]
    margin = (tolerance - 1) * expected_of_all.min() + 3 * math.sqrt(expected_of_all.min())
    if reported[ahead] > whole + margin or arrivals.reporting() == "random":
        return False
    # A class that is all there already, like that tilt, marks labels that depend on the outcome at any age.
    is_biased = reported[ahead] >= whole - margin or days.quarter(0).reporting() == "by_class"
    return bool(waited_days < _PATIENT_DAYS or is_biased)


def _is_short(cases: Floats, labelled: Floats, coverage: float, slack: float, inflation: float = 1) -> Bools:
    noise = np.sqrt(coverage * (1 - coverage) * cases * inflation)
    short: Bools = coverage * cases - labelled > slack * coverage * cases + 2 * noise
    return short


def _final_coverage(recent: Arrivals, slack: float) -> float:
    """Returns the oldest quarter's coverage if the next has caught up with it, or else full coverage."""
    oldest, second = recent.quarter(0), recent.quarter(1)
    coverage = float(oldest.labelled.sum() / oldest.cases.sum())
    inflation = 1 + second.cases.sum() / oldest.cases.sum()
    return (
        1.0 if _is_short(second.cases.sum(), second.labelled.sum(), coverage, slack, inflation) else coverage
    )


def _first_complete_age(arrivals: Arrivals, coverage: float, slack: float) -> int:
    """Returns the age that best parts young days that are short of labels from older ones that are not."""

    def pooled(daily: Floats, days: int) -> Floats:
        running: Floats = np.concatenate([[0.0], daily.cumsum()])
        return running[1:] - running[(-arrivals.ages).searchsorted(-arrivals.ages - days, side="right")]

    short = np.any(
        [_is_short(pooled(arrivals.cases, n), pooled(arrivals.labelled, n), coverage, slack) for n in _POOLS],
        axis=0,
    )
    votes = np.where(short, 1, -1) * (arrivals.labelled > 0)
    totals = votes[::-1].cumsum()
    return int(arrivals.ages[::-1][totals.argmax()]) + 1 if totals.max() > 0 else 0
