"""A verdict for each monitored segment."""

from dataclasses import replace

from calibrant.analysis.health.assessment import assess_model
from calibrant.analysis.health.report import report_segment
from calibrant.analysis.health.traffic_reasons import outcomes_stopped
from calibrant.domain.times import to_datetime
from calibrant.operations.monitoring.commands import with_commands
from calibrant.operations.monitoring.snapshot import open_snapshot, read_segment
from calibrant.operations.monitoring.windows import find_window, read_sums
from calibrant.schemas.health import STATUSES, Segments
from calibrant.schemas.windows import WindowQuery
from calibrant.storage.database import Database


def read_segments(database: Database, query: WindowQuery) -> Segments:
    with open_snapshot(database, query) as (connection, snapshot):
        versions, stale, reports = assess_model(snapshot).versions, outcomes_stopped(snapshot), []
        # Segments have daily rollups only, and a ragged edge would be read again for each of them.
        window = find_window(connection, snapshot, versions, query).in_whole_days()
        for tag in snapshot.segments if snapshot.tag is None else [snapshot.tag]:
            segment = snapshot.segment or read_segment(connection, snapshot, tag)
            selection = replace(window.selection, segment=segment.number)
            sums = read_sums(connection, replace(window, selection=selection))
            report = report_segment(snapshot, versions, segment, sums, stale)
            reports.append(with_commands(report, snapshot.model.name))
    return Segments(
        model=snapshot.model.name,
        version=snapshot.version.number,
        judged_versions=list(versions),
        as_of=to_datetime(snapshot.now),
        **window.bounds(),
        segments=sorted(reports, key=lambda each: (STATUSES.index(each.status), each.segment)),
    )
