"""How fast predictions are made and flagged."""

from typing import Literal, NamedTuple

import numpy as np

from calibrant.domain.selection import Selection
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
    """What a figure "a day" is divided by; None without predictions. A segment has the model's pace."""
    since = None if selection.since is None else floor_to(selection.since, HOUR)
    traffic = Selection(selection.model_id, selection.versions, since=since, until=selection.until)
    if (
        oldest := windows.oldest_prediction(connection, traffic.during(selection.since, traffic.until))
    ) is None:
        return None
    hours = tenures.versions_by_bucket(
        connection, traffic.during(floor_to(oldest, HOUR), traffic.until), HOUR
    )
    before = Selection(selection.model_id, since=oldest - _LONGEST_RHYTHM, until=floor_to(oldest, DAY))
    previous_day = max(tenures.versions_by_bucket(connection, before, DAY), default=None)
    return days_spanned(np.array(list(hours), np.int64), previous_day)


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
        days = days_covered(subject.connection, week) or 1.0
        if exceeds(flagged, daily * days, predictions, fit_rows):
            return Excess("max_flags_per_day", daily, flagged / days, since)
    return None
