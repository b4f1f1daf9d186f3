"""Which predictions are old enough for their labels to be a fair sample, on each side of the threshold.

Teams review or block what they flag, so one side's labels often come sooner, or never.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from calibrant.domain.arrays import Bools, Ints
from calibrant.domain.model import Policy
from calibrant.domain.reference import Reference
from calibrant.domain.selection import Sides, Spans
from calibrant.domain.tally import Feed, Series
from calibrant.domain.times import DAY, HOUR, floor_to
from calibrant.stats.drift.arrival import LONGEST_DAYS, Arrivals, settling_age
from calibrant.stats.drift.counts import Counts
from calibrant.stats.drift.coverage import THIN, delay_quantile, unlabelled_cells
from calibrant.stats.drift.feed import find_outages, last_outcome

# "one_class": nothing recent counts, because one class is hardly ever reported.
# "unlabelled": no labels come, though some may have come once.
LabelState = Literal["fair", "immature", "one_class", "unlabelled"]

_UNLIKE_COVERAGE = 0.1  # of the better covered side's
_FORTNIGHT = 14 * DAY
_COMMON_WAIT_DAYS = 35
_LATE_DELIVERY_DAYS = 7


@dataclass(frozen=True)
class SideMaturity:
    state: LabelState  # "fair" once some labels are mature
    age: int  # microseconds; whole days unless stated
    cutoff: int  # predictions before this time count: a midnight, an hour of the last day, or `as_of`


@dataclass(frozen=True)
class Maturity:
    sides: tuple[SideMaturity, SideMaturity]  # unflagged cases, then flagged ones
    stated: bool  # by the policy, rather than worked out from the labels
    incomplete: Spans = ()  # whole days, whose positives may have been lost in an outage of the feed

    @property
    def _slowest(self) -> SideMaturity:
        fair = [side for side in self.sides if side.state == "fair"]
        labelled = [side for side in self.sides if side.state != "unlabelled"]
        return min(fair or labelled or self.sides, key=lambda side: side.cutoff)

    @property
    def cutoff(self) -> int:
        """Before this time, the labels of every side that counts are mature."""
        return self._slowest.cutoff

    @property
    def age(self) -> int:
        return self._slowest.age

    @property
    def counted(self) -> Sides:
        """A side is left out while it has labels and none is mature, unless the other is no better."""
        unflagged, flagged = (side.state == "fair" or side.cutoff >= self.cutoff for side in self.sides)
        return unflagged, flagged

    @property
    def one_class(self) -> bool:
        """Returns whether no label counts because only one class is reported."""
        states = {side.state for side in self.sides}
        return "one_class" in states and "fair" not in states

    def or_quicker(self, own: Self) -> Self:
        """Returns this inherited maturity, except on a side where the version's `own` labels are quicker."""
        unflagged, flagged = (
            new if new.state == "fair" and (old.state != "fair" or new.cutoff > old.cutoff) else old
            for old, new in zip(self.sides, own.sides, strict=True)
        )
        return replace(self, sides=(unflagged, flagged))

    def or_slower(self, other: Self) -> Self:
        unflagged, flagged = (
            min(pair, key=lambda side: side.cutoff) for pair in zip(self.sides, other.sides, strict=True)
        )
        return replace(self, sides=(unflagged, flagged))

    def in_whole_days(self, as_of: int) -> Self:
        unflagged, flagged = (
            side if side.cutoff >= as_of else replace(side, cutoff=floor_to(side.cutoff, DAY))
            for side in self.sides
        )
        return replace(self, sides=(unflagged, flagged))


def outside(times: Ints, spans: Spans) -> Bools:
    kept = np.ones(len(times), np.bool_)
    for since, until in spans:
        kept &= (times < since) | (times >= until)
    return kept


def find_maturity(
    sides: tuple[Counts, Counts],
    days: Series,
    reference: Reference,
    policy: Policy,
    as_of: int,
    feed: Feed | None,
) -> Maturity:
    """Returns the maturity that the policy states, or else the one that the labels' arrival shows."""
    today = floor_to(as_of, DAY)
    known = [side.between(None, as_of) for side in sides]
    counts = known[0] + known[1]
    if policy.missing_label == "ignore":
        known = [_where_labels_come(side, today) for side in known]
    apart = policy.missing_label == "ignore" and _labelled_unlike(*known)
    arrivals = [Arrivals.of(each, today) for each in (known if apart else [known[0] + known[1]])]
    if policy.label_maturity is None:
        rates = [each.base_rate if apart else reference.base_rate for each in arrivals]
        ages = [
            settling_age(each, days, rate, policy.tolerance)
            for each, rate in zip(arrivals, rates, strict=True)
        ]
        found = [_at_age(each, age, as_of) for each, age in zip(arrivals, ages, strict=True)]
        if apart:
            longest_wait = _longest_wait(days, today)
            found = [
                _awaiting(*each, longest_wait, as_of)
                for each in zip(found, arrivals, arrivals[::-1], strict=True)
            ]
        return Maturity((found[0], found[-1]), False)

    age = policy.label_maturity
    cutoff, outages = _in_whole_buckets(as_of - age, as_of), []
    if policy.missing_label == "negative" and feed is not None:
        outages = find_outages(feed, counts, policy)
        heard = last_outcome(feed) or _first_day(counts, today)
        if as_of - heard > HOUR:
            doubtful = counts.between(_in_whole_buckets(heard - age, as_of), cutoff)
            cutoff = _before_positives_run_short(doubtful, policy.tolerance, cutoff)
    found = [
        SideMaturity("one_class", age, min(cutoff, _first_day(counts, today)))
        if policy.missing_label == "ignore" and each.only_positives()
        else SideMaturity("fair" if len(each.ages) or not apart else "unlabelled", age, cutoff)
        for each in arrivals
    ]
    incomplete = tuple((floor_to(since - age, DAY), until) for since, until in outages)
    return Maturity((found[0], found[-1]), True, incomplete)


def _where_labels_come(side: Counts, today: int) -> Counts:
    """Scores that never get a label are not waited for. With one class missing, that explains it instead."""
    recent = side.between(int(side.starts.max(initial=0)) - LONGEST_DAYS * DAY, None)
    kept = ~unlabelled_cells(recent.untreated.sum(axis=0), recent.labelled.sum(axis=0))
    if kept.all() or Arrivals.of(recent, today).lacks_a_class():
        return side
    kept |= side.labelled.any(axis=0)
    return replace(side, untreated=side.untreated * kept, untreated_sum=side.untreated_sum * kept)


def _labelled_unlike(unflagged: Counts, flagged: Counts) -> bool:
    """Returns whether the sides' coverage clearly differs. If not, they are better judged together."""
    labelled_days = unflagged.starts[(unflagged.labelled + flagged.labelled).any(axis=1)]
    if not len(labelled_days):
        return False
    last = int(labelled_days[-1])
    # A side whose labels have all but stopped shows within days.
    for span, unlike in ((LONGEST_DAYS * DAY, _UNLIKE_COVERAGE), (_FORTNIGHT, 1 - THIN)):
        recent = [side.between(last - span, last + 1) for side in (unflagged, flagged)]
        cases = np.array([side.untreated.sum() for side in recent])
        if cases.all():
            coverage = np.array([side.labelled.sum() for side in recent]) / cases
            overall = coverage @ cases / cases.sum()
            noise = math.sqrt(max(overall * (1 - overall), 0) * (1 / cases).sum())
            if np.ptp(coverage) > max(unlike * coverage.max(), _UNLIKE_COVERAGE * coverage.max() + 3 * noise):
                return True
    return False


def _at_age(arrivals: Arrivals, age: int, as_of: int) -> SideMaturity:
    state: LabelState = "fair"
    if not len(arrivals.ages):
        state = "unlabelled"
    elif arrivals.all_younger(age):
        state = "immature"
    if age > 0 and (recent := arrivals.recent()).all_younger(age) and recent.lacks_a_class():
        state = "one_class"
    return SideMaturity(state, age * DAY, as_of if age == 0 else arrivals.today - (age - 1) * DAY)


def _awaiting(
    side: SideMaturity, own: Arrivals, other: Arrivals, longest_wait: int, as_of: int
) -> SideMaturity:
    """Days that have only the other side's labels are not complete, unless this side's have stopped."""
    if side.state != "fair" or not len(other.ages) or own.ages[-1] <= other.ages[-1]:
        return side
    if own.ages[-1] - other.ages[-1] <= longest_wait:
        return _at_age(own, max(side.age // DAY, int(own.ages[-1])), as_of)
    return replace(side, state="unlabelled")


def _longest_wait(days: Series, today: int) -> int:
    """Returns how many days a label may take, going by the delays that labels have had."""
    recent = days.between(int(days.starts.max(initial=0)) - LONGEST_DAYS * DAY, None)
    longest = max(delay_quantile(histogram, 0.99) for histogram in recent.delays.sum(axis=0))
    if 2 * longest * DAY >= today - recent.starts.min(initial=today):  # as when history is loaded afterwards
        return _COMMON_WAIT_DAYS
    return longest + _LATE_DELIVERY_DAYS


def _in_whole_buckets(time: int, as_of: int) -> int:
    return time if time >= as_of else floor_to(time, HOUR if time >= floor_to(as_of, DAY) else DAY)


def _before_positives_run_short(doubtful: Counts, tolerance: float, cutoff: int) -> int:
    """These predictions matured after the last outcome. Their silence means "negative" unless it looks like a
    dead feed: from some bucket on, they have clearly fewer positives than the tolerance allows.
    """
    reported, expected = (
        sums.sum(axis=1)[::-1].cumsum()[::-1] for sums in (doubtful.positives, doubtful.untreated_sum)
    )
    fewest = expected / tolerance
    short = np.flatnonzero(reported < fewest - 2 * np.sqrt(fewest))
    return int(doubtful.starts[short[0]]) if len(short) else cutoff


def _first_day(counts: Counts, today: int) -> int:
    return min(int(counts.starts[0]), today) if len(counts) else today
