"""How fast predictions are made and flagged."""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from calibrant.domain.arrays import Ints
from calibrant.domain.selection import ALL_TRAFFIC, Selection
from calibrant.domain.tally import Sum
from calibrant.domain.times import DAY, HOUR, WEEK, floor_to
from calibrant.operations.monitoring.subject import Subject
from calibrant.stats.capacity import days_spanned, exceeds, usual_gap
from calibrant.storage import version_history, windows
from calibrant.storage.database import Connection

_LONGEST_RHYTHM = 93 * DAY  # a quarterly batch; a longer silence is an interruption
# Other versions took over if they had this share of the usual traffic. Less is somebody trying one out.
_TAKEOVER = 0.1


class Excess(NamedTuple):
    cap: Literal["max_flag_rate", "max_flags_per_day"]
    allowed: float
    actual: float
    since: int


def days_covered(connection: Connection, selection: Selection) -> float | None:
    """What a figure "a day" is divided by; None if too little shows it. A segment has the model's."""
    traffic = replace(selection, segment=ALL_TRAFFIC)
    oldest, newest = (
        windows.oldest_prediction(connection, traffic),
        windows.newest_prediction(connection, traffic),
    )
    if oldest is None or newest is None:
        return None
    hours = read_hours(connection, traffic.during(floor_to(oldest, HOUR), newest + 1))
    served = _without_takeovers(connection, traffic, hours)
    before = Selection(selection.model_id, since=oldest - _LONGEST_RHYTHM, until=oldest)
    previous = windows.newest_prediction(connection, before)
    since_previous = None if previous is None else newest - previous - int(hours[-1] - served[-1])
    return days_spanned(served, since_previous, read_hours(connection, before))


def read_hours(connection: Connection, selection: Selection) -> Ints:
    """Returns the start of each hour that has predictions, oldest first."""
    return np.array(list(version_history.versions_by_bucket(connection, selection, HOUR)), np.int64)


def _without_takeovers(connection: Connection, traffic: Selection, hours: Ints) -> Ints:
    """Closes up the gaps in which other versions served instead, as before a rollback."""
    gaps, everyone = np.diff(hours), replace(traffic, versions=None)
    long_gaps = np.flatnonzero(gaps > min(DAY, 3 * usual_gap(hours)))
    if not len(long_gaps):
        return hours
    busy = read_hours(connection, everyone.during(int(hours[0]), int(hours[-1])))
    rate = _predictions(connection, traffic) / gaps.sum()
    for gap in long_gaps:
        since, until = int(hours[gap]), int(hours[gap + 1])
        theirs = busy[(busy > since) & (busy < until)]
        between = everyone.during(since + HOUR, until)
        if len(theirs) and _predictions(connection, between) >= _TAKEOVER * rate * gaps[gap]:
            gaps[gap] = max(theirs[0] - since, until - theirs[-1])
    closed: Ints = hours[0] + np.append(0, gaps.cumsum())
    return closed


def _predictions(connection: Connection, selection: Selection) -> float:
    return float(windows.read_tally(connection, selection).sums[..., Sum.COUNT].sum())


def find_excess(subject: Subject) -> Excess | None:
    """Whether the version's latest week flagged clearly more than the cap in its rule."""
    version, rule = subject.version, subject.version.rule
    if (
        rule.max_flag_rate is None and rule.max_flags_per_day is None
    ) or version.number not in subject.served:
        return None
    first_day, end = subject.served[version.number]
    since = max(first_day, end - WEEK)
    until = None if subject.stated_as_of is None else subject.as_of
    week = Selection(subject.model.id, (version.number,), since=since, until=until)
    passed, flagged = windows.read_tally(subject.connection, week).sums[..., Sum.COUNT].sum(axis=(0, 2))
    if not flagged:
        return None
    predictions, fit_rows = passed + flagged, version.reference.rows
    if (rate := rule.max_flag_rate) is not None and exceeds(
        flagged, rate * predictions, predictions, fit_rows
    ):
        return Excess("max_flag_rate", rate, flagged / predictions, since)
    if (daily := rule.max_flags_per_day) is not None:
        days = max(days_covered(subject.connection, week) or 1.0, 1.0)  # one busy hour is no excess
        if exceeds(flagged, daily * days, predictions, fit_rows):
            return Excess("max_flags_per_day", daily, flagged / days, since)
    return None
