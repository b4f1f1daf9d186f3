"""Whether predictions and outcomes still arrive, and whether the outcomes find their predictions."""

from dataclasses import dataclass

import numpy as np

from calibrant.domain.arrays import Ints
from calibrant.domain.model import Policy
from calibrant.domain.tally import Feed, Series
from calibrant.domain.times import DAY, HOUR, WEEK, floor_to
from calibrant.stats.drift.counts import Counts

_RHYTHM_SPAN = 180 * DAY  # of the feed's past that sets its usual gap; also the longest default wait
_LONGEST_FIRST_GAP = 31 * DAY  # a first delivery that covers more than a month is a backfill
_CHANCE = 1e-4  # that a living feed of rare outcomes makes one gap look like its end
_GAPS_FOR_A_RHYTHM = 10  # from then on, the one longest gap is taken for an outage
_CATCH_UP_SPAN = 30 * DAY
_CAUGHT_UP = 0.8  # of an outage's outcomes; a loss of the rest stays inside the default tolerance
_FEWEST_UNMATCHED = 10  # a few outcomes just ahead of their predictions are normal
_UNMATCHED_SHARE = 0.1
SHORTEST_PAUSE = 2 * DAY
_DAYS_FOR_A_RHYTHM = 3  # fewer may be one batch that ran past midnight
_WEEKEND_GAP = 3 * DAY  # from Friday to Monday


@dataclass(frozen=True)
class Stale:
    last_outcome: int | None  # its observed_at; None if there never was one
    allowed: int  # the silence that was tolerated: `stale_after`, or what the feed's rhythm suggests
    overdue: int  # predictions whose outcomes fell due during the silence


@dataclass(frozen=True)
class Unmatched:
    since: int
    pending: int
    matched: int


@dataclass(frozen=True)
class Stopped:
    last_day: int
    allowed: int  # the pause after that day's end that the predictions' rhythm explains


def find_stopped(days: Ints, as_of: int) -> Stopped | None:
    """`predictions_stopped`: twice the longest usual gap has passed. `days` are those with predictions."""
    if not len(days):
        return None
    gaps = _recent_gaps(days)
    longest = int(gaps.max(initial=0))
    if days[-1] - days[0] < WEEK:  # no weekend has been seen yet, and perhaps no second batch
        longest = max(longest, _WEEKEND_GAP if len(days) >= _DAYS_FOR_A_RHYTHM else _LONGEST_FIRST_GAP)
    allowed = max(2 * longest - DAY, SHORTEST_PAUSE)
    return Stopped(int(days[-1]), allowed) if as_of - days[-1] - DAY >= allowed else None


def last_outcome(feed: Feed) -> int | None:
    """Returns the latest observed_at of an outcome that found its prediction."""
    return int(feed.newest[feed.matched > 0].max()) if feed.matched.any() else None


def find_stale(
    feed: Feed, days: Series, policy: Policy, as_of: int, hours: Series | None = None
) -> Stale | None:
    """`outcomes_stopped`: outcomes keep falling due, and none has come for too long.

    `feed` is the model's whole feed, days after `as_of` included: replayed history is not stale. `days`
    should pool all the model's versions, or a new version would hide a dead feed. Without `hours`, a
    `stale_after` of less than a day waits for midnight.
    """
    last = last_outcome(feed)
    if last is not None and as_of - last <= (WEEK if policy.stale_after is None else policy.stale_after):
        return None
    counts = Counts.of(days, hours)
    lag = policy.label_maturity
    if lag is None:
        if last is None:
            return None
        lag = _last_lag(counts, last, floor_to(as_of, DAY))
    allowed = _natural_silence(feed, counts) if policy.stale_after is None else policy.stale_after
    if last is not None and as_of - last <= allowed:
        return None

    waiting = counts.between(None if last is None else last - lag + 1, as_of - lag)
    missing = (waiting.untreated - waiting.labelled).sum(axis=1)
    due = waiting.starts[missing > 0] + lag
    if not len(due) or as_of - due[0] < min(allowed, WEEK):
        return None
    if as_of - due[-1] > max(allowed, 2 * _usual(np.diff(counts.starts))) + DAY:
        return None  # the predictions have stopped too
    if last is None and policy.missing_label == "negative" and waiting.untreated_sum.sum() < -np.log(_CHANCE):
        return None  # there may have been no positive to report
    return Stale(last, allowed, round(missing.sum()))


def find_unmatched(feed: Feed, as_of: int) -> Unmatched | None:
    """`unmatched_outcomes`: much of the feed's latest week names ids that were never predicted."""
    known = (feed.days <= as_of) & (feed.matched + feed.pending > 0)
    if not known.any():
        return None
    latest = known & (feed.days > feed.days[known][-1] - WEEK)
    pending, matched = int(feed.pending[latest].sum()), int(feed.matched[latest].sum())
    if pending < _FEWEST_UNMATCHED or pending < _UNMATCHED_SHARE * (pending + matched):
        return None
    return Unmatched(int(feed.days[latest][0]), pending, matched)


def find_outages(feed: Feed, counts: Counts, policy: Policy) -> list[tuple[int, int]]:
    """Returns the past silences, each [since, until), whose outcomes were not sent afterwards."""
    arrivals, outcomes = feed.days[feed.matched > 0], feed.matched[feed.matched > 0]
    # A strict `stale_after` is a wish to be told early, not a sign that every weekend loses outcomes.
    longest = max(_natural_silence(feed, counts), policy.stale_after or 0)
    outages: list[tuple[int, int]] = []
    for last in np.flatnonzero(np.diff(arrivals) > longest):
        since, until = int(arrivals[last]) + DAY, int(arrivals[last + 1])
        before, after = (
            slice(*arrivals.searchsorted(span))
            for span in ([since - _CATCH_UP_SPAN, since], [until, until + _CATCH_UP_SPAN])
        )
        # Over the time that the feed was alive, or a young one or an earlier outage would lower the rate.
        start = max(since - _CATCH_UP_SPAN, int(arrivals[0]))
        dead = sum(max(end - max(begin, start), 0) for begin, end in outages)
        rate = outcomes[before].sum() / (since - start - dead)
        surplus = outcomes[after].cumsum() - rate * (arrivals[after] + DAY - until)
        if surplus.max() < _CAUGHT_UP * rate * (until - since):
            outages.append((since, until))
    return outages


def _last_lag(counts: Counts, last: int, today: int) -> int:
    """Returns how old the newest labelled predictions were when the last outcome came.

    An automatic maturity would not do: it grows with the silence, and so would hide it.
    """
    labelled = counts.starts[counts.labelled.any(axis=1)]
    if not len(labelled):
        return 0
    return floor_to(max(last - int(labelled[-1]), 0), DAY if labelled[-1] < today else HOUR)


def _usual(gaps: Ints) -> int:
    """Returns the median weighted by length, so that a monthly delivery over three days is still monthly."""
    if not len(gaps):
        return 0
    ordered = np.sort(gaps)
    return int(ordered[ordered.cumsum().searchsorted(ordered.sum() / 2)])


def _recent_gaps(days: Ints) -> Ints:
    gaps = np.sort(np.diff(days)[days[1:] > days[-1] - _RHYTHM_SPAN])
    return gaps[:-1] if len(gaps) >= _GAPS_FOR_A_RHYTHM else gaps


def _natural_silence(feed: Feed, counts: Counts) -> int:
    arrivals, outcomes = feed.days[feed.matched > 0], feed.matched[feed.matched > 0]
    if not len(arrivals):
        return WEEK
    recent = arrivals > arrivals[-1] - _RHYTHM_SPAN
    gaps = _recent_gaps(arrivals)
    if recent[0]:
        gaps = np.append(gaps, _first_gap(arrivals[0], counts))
    # After k arrivals at random in a time T, a gap exceeds L with the chance (T / (T + L))^k.
    by_chance = gaps.sum() * (_CHANCE ** (-1 / outcomes[recent].sum()) - 1)
    return max(WEEK, 2 * _usual(gaps), int(min(by_chance, _RHYTHM_SPAN)) // DAY * DAY)


def _first_gap(first_arrival: int, counts: Counts) -> int:
    """A young feed has no rhythm yet; the stretch of predictions that it has covered stands in for one."""
    labelled_days = counts.starts[counts.labelled.any(axis=1)]
    if not len(labelled_days):
        return DAY
    following = counts.starts[counts.starts > labelled_days[-1]]
    covered = (following[0] if len(following) else labelled_days[-1] + DAY) - labelled_days[0]
    return int(max(min(covered, first_arrival - labelled_days[0], _LONGEST_FIRST_GAP), DAY))
