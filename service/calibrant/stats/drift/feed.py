"""Whether outcomes still arrive, and whether they find their predictions."""

from dataclasses import dataclass

import numpy as np

from calibrant.domain.arrays import Ints
from calibrant.domain.model import Policy
from calibrant.domain.tally import Feed, Series
from calibrant.domain.times import DAY, WEEK
from calibrant.stats.drift.counts import Counts

_RHYTHM_SPAN = 180 * DAY  # of the feed's past that sets its usual gap; also the longest default wait
_LONGEST_FIRST_GAP = 31 * DAY  # a first delivery that covers more than a month is a backfill
_CHANCE = 1e-4  # that a living feed of rare outcomes makes one gap look like its end
_FEWEST_UNMATCHED = 10  # a few outcomes just ahead of their predictions are normal
_UNMATCHED_SHARE = 0.1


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


def last_outcome(feed: Feed) -> int | None:
    """The latest observed_at of an outcome that found its prediction."""
    return int(feed.newest[feed.matched > 0].max()) if feed.matched.any() else None


def find_stale(feed: Feed, days: Series, policy: Policy, as_of: int) -> Stale | None:
    """`outcomes_stopped`: outcomes keep falling due, and none has come for too long.

    `feed` is the model's whole feed, days after `as_of` included: replayed history is not stale. `days`
    should pool all the model's versions, or a new version would hide a dead feed.
    """
    last = last_outcome(feed)
    if last is not None and as_of - last <= (WEEK if policy.stale_after is None else policy.stale_after):
        return None
    counts = Counts.of(days, None, policy)
    labelled_days = counts.with_labels().starts
    lag = policy.label_maturity
    if lag is None:
        if last is None:
            return None
        # As the feed last showed it. An automatic maturity would grow with the silence and hide it.
        lag = max(last - int(labelled_days[-1]), 0) if len(labelled_days) else 0
    allowed = (
        _allowed_silence(feed, counts.starts, labelled_days)
        if policy.stale_after is None
        else policy.stale_after
    )
    if last is not None and as_of - last <= allowed:
        return None

    waiting = counts.between(None if last is None else last - lag + 1, as_of - lag)
    missing = (waiting.untreated - waiting.labelled).sum(axis=1)
    due = waiting.starts[missing > 0] + lag
    if not len(due) or as_of - due[0] <= min(allowed, WEEK):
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


def _usual(gaps: Ints) -> int:
    """The median weighted by length, so that a monthly delivery spread over three days is still monthly."""
    if not len(gaps):
        return 0
    ordered = np.sort(gaps)
    return int(ordered[ordered.cumsum().searchsorted(ordered.sum() / 2)])


def _allowed_silence(feed: Feed, prediction_days: Ints, labelled_days: Ints) -> int:
    arrivals, outcomes = feed.days[feed.matched > 0], feed.matched[feed.matched > 0]
    if not len(arrivals):
        return WEEK
    gaps = np.diff(arrivals, prepend=arrivals[0] - _first_gap(arrivals[0], prediction_days, labelled_days))
    recent = arrivals > arrivals[-1] - _RHYTHM_SPAN
    # After k arrivals at random in a time T, a gap exceeds L with the chance (T / (T + L))^k.
    by_chance = gaps[recent].sum() * (_CHANCE ** (-1 / outcomes[recent].sum()) - 1)
    return max(WEEK, 2 * _usual(gaps[recent]), int(min(by_chance, _RHYTHM_SPAN)) // DAY * DAY)


def _first_gap(first_arrival: int, prediction_days: Ints, labelled_days: Ints) -> int:
    """A young feed has no rhythm yet; the stretch of predictions that it has covered stands in for one."""
    if not len(labelled_days):
        return DAY
    following = prediction_days[prediction_days > labelled_days[-1]]
    covered = (following[0] if len(following) else labelled_days[-1] + DAY) - labelled_days[0]
    return int(max(min(covered, first_arrival - labelled_days[0], _LONGEST_FIRST_GAP), DAY))
