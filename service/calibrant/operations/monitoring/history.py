"""Reading how a model fared over time."""

from collections import defaultdict

import numpy as np

from calibrant.analysis.history import report_history
from calibrant.analysis.periods import origin_of, period_of
from calibrant.analysis.windows import Part, Window, positive_duration
from calibrant.domain.arrays import Floats
from calibrant.domain.tally import TALLY_SHAPE
from calibrant.domain.times import DAY, HOUR, floor_to, to_datetime
from calibrant.errors import refusal
from calibrant.operations.monitoring.snapshot import open_snapshot
from calibrant.operations.monitoring.windows import find_window
from calibrant.schemas.history import MAX_PERIODS, History, HistoryQuery, StatusChange
from calibrant.storage import status_changes, version_history, windows
from calibrant.storage.database import Connection, Database

_MAX_CHANGES = 1000


def read_history(database: Database, query: HistoryQuery) -> History:
    length = _interval(query)
    with open_snapshot(database, query, retired=True) as (connection, snapshot):
        versions = snapshot.own if snapshot.is_pinned else tuple(sorted(snapshot.lineage.served))
        asked = find_window(connection, snapshot, versions, query)
        since, until = _extent(connection, asked, length, whole_periods=query.since is None)
        window, span = asked.during(since, until), HOUR if length % DAY else DAY
        # From one bucket earlier, to tell whether the first one brought a new version.
        buckets = window.selection.during(floor_to(since, span) - span, until)
        serving = version_history.versions_by_bucket(connection, buckets, span)
        serving = {start: set(map(abs, numbers)) for start, numbers in serving.items()}
        stored: dict[int, Floats] = defaultdict(lambda: np.zeros((len(Part), *TALLY_SHAPE)))
        for part, selection in window.parts():
            for start, sums in windows.read_periods(connection, selection, origin_of(length), length).items():
                stored[start][part] += sums
        seen = status_changes.read_changes(connection, snapshot.model.id, since, asked.until, _MAX_CHANGES)
    changes = [
        StatusChange(at=to_datetime(each.at), version=each.version, status=each.status, summary=each.summary)
        for each in seen
        if snapshot.tag is None and (not snapshot.is_pinned or each.version in versions)
    ]
    bounds = asked.during(since, asked.selection.until).bounds()
    return report_history(snapshot, window, length, stored, serving, changes, bounds)


def _interval(query: HistoryQuery) -> int:
    length = positive_duration(query.interval, "interval")
    if query.segment is not None and length % DAY:
        raise refusal("interval", "A segment's interval must be whole days, such as 1d.")
    if length % HOUR:
        raise refusal("interval", "interval must be whole hours, days or weeks, such as 6h.")
    return length


def _extent(connection: Connection, window: Window, length: int, *, whole_periods: bool) -> tuple[int, int]:
    """Returns the window's two ends. Only the stretch that has predictions counts against the limit."""
    selection = window.selection
    oldest = windows.oldest_prediction(connection, selection)
    newest = windows.newest_prediction(connection, selection)
    if oldest is None or newest is None:
        return window.until if selection.since is None else selection.since, window.until
    if newest - oldest >= MAX_PERIODS * length:
        raise refusal(
            "interval",
            f"A history has at most {MAX_PERIODS:,} periods; lengthen interval or shorten the window.",
        )
    since = oldest if selection.since is None else selection.since
    until = period_of(newest, length) + length if selection.until is None else selection.until
    return period_of(since, length) if whole_periods else since, until
