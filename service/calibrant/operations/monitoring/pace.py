"""How fast predictions are made and flagged."""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from calibrant.domain.selection import ALL_TRAFFIC, Selection
from calibrant.domain.tally import Sum
from calibrant.domain.times import DAY, HOUR, WEEK, floor_to
from calibrant.operations.monitoring.subject import Subject
from calibrant.stats.capacity import days_spanned, exceeds
from calibrant.storage import tenures, windows
from calibrant.storage.database import Connection

_LONGEST_RHYTHM = 93 * DAY  # a quarterly batch; a longer silence is an interruption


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
    hours = tenures.versions_by_bucket(connection, traffic.during(floor_to(oldest, HOUR), newest + 1), HOUR)
    before = Selection(selection.model_id, since=oldest - _LONGEST_RHYTHM, until=oldest)
    previous = windows.newest_prediction(connection, before)
    return days_spanned(np.array(list(hours), np.int64), None if previous is None else newest - previous)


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
