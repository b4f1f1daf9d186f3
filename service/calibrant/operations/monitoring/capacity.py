"""Reading how fast predictions are made and flagged."""

from dataclasses import replace

import numpy as np

from calibrant.analysis.health.snapshot import Snapshot
from calibrant.domain.arrays import Floats, Ints
from calibrant.domain.decision import Action
from calibrant.domain.selection import ALL_TRAFFIC, Selection
from calibrant.domain.stakes import Stake
from calibrant.domain.tally import Sum
from calibrant.domain.times import DAY, HOUR, WEEK, floor_to
from calibrant.stats.capacity import Flagging, days_spanned, long_gaps, without_takeovers
from calibrant.stats.estimates import by_group, totals
from calibrant.storage import version_history, windows
from calibrant.storage.database import Connection

_LONGEST_RHYTHM = 93 * DAY  # a quarterly batch; a longer silence is an interruption


def days_covered(connection: Connection, selection: Selection) -> float | None:
    """Returns the days that a figure "a day" is divided by, or None. A segment has the model's."""
    traffic = replace(selection, segment=ALL_TRAFFIC)
    oldest = windows.oldest_prediction(connection, traffic)
    newest = windows.newest_prediction(connection, traffic)
    if oldest is None or newest is None:
        return None
    hours = read_hours(connection, traffic.during(floor_to(oldest, HOUR), newest + 1))
    served = _hours_served(connection, traffic, hours)
    before = Selection(selection.model_id, since=oldest - _LONGEST_RHYTHM, until=oldest)
    previous = windows.newest_prediction(connection, before)
    since_previous = None if previous is None else newest - previous - int(hours[-1] - served[-1])
    return days_spanned(served, since_previous, read_hours(connection, before))


def read_hours(connection: Connection, selection: Selection) -> Ints:
    """Returns the start of each hour that has predictions, oldest first."""
    return np.array(list(version_history.versions_by_bucket(connection, selection, HOUR)), np.int64)


def _hours_served(connection: Connection, traffic: Selection, hours: Ints) -> Ints:
    if not (gaps := long_gaps(hours)):
        return hours
    everyone = replace(traffic, versions=None)
    busy = read_hours(connection, everyone.during(int(hours[0]), int(hours[-1])))
    others = [
        (theirs, _by_decision(connection, everyone.during(since + HOUR, until)).sum())
        for since, until in gaps
        if len(theirs := busy[(busy > since) & (busy < until)])
    ]
    return without_takeovers(hours, _by_decision(connection, traffic).sum(), others)


def _by_decision(connection: Connection, selection: Selection) -> Floats:
    counts: Floats = windows.read_tally(connection, selection).sums[..., Sum.COUNT].sum(axis=(0, 2))
    return counts


def read_flagging(connection: Connection, snapshot: Snapshot) -> Flagging | None:
    """Reads the version's latest week, if it served and its rule has a cap."""
    number, rule, served = snapshot.version.number, snapshot.version.rule, snapshot.lineage.served
    if number not in served or not rule.is_capped:
        return None
    since = max(served[number][0], served[number][1] - WEEK)
    until = snapshot.as_of if snapshot.is_past else None
    week = Selection(snapshot.model.id, snapshot.lineage.stored_as((number,)), since=since, until=until)
    tally = windows.read_tally(connection, week)
    cases = totals(by_group(tally.sums, tally.stakes))[:, Stake.COUNT]
    days = days_covered(connection, week) if rule.max_flags_per_day or rule.max_reviews_per_day else None
    days = max(days or 1.0, 1.0)  # one busy hour is no excess
    return Flagging(since, cases.sum(), cases[Action.FLAG], days, cases[Action.REVIEW])
