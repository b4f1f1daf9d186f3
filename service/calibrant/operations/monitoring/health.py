"""Whether each model's probabilities still hold."""

from collections.abc import Callable, Hashable

from calibrant.analysis.health.assessment import assess_model, assess_segment
from calibrant.analysis.health.lineage import Versions
from calibrant.analysis.health.money_reason import wrong_by_money
from calibrant.analysis.health.report import report_health
from calibrant.analysis.health.snapshot import Snapshot
from calibrant.analysis.health.traffic_reasons import Drifting, find_warnings, segment_alarm
from calibrant.analysis.stakes import errors_as_served
from calibrant.analysis.windows import check_window
from calibrant.domain import times
from calibrant.domain.estimator import Unloadable
from calibrant.domain.times import to_datetime
from calibrant.operations.monitoring.capacity import read_flagging
from calibrant.operations.monitoring.commands import with_commands
from calibrant.operations.monitoring.decisions import read_among_flagged, read_stakes
from calibrant.operations.monitoring.inputs import Backlog, inputs_at
from calibrant.operations.monitoring.snapshot import read_segment, read_snapshot
from calibrant.operations.monitoring.windows import find_window, read_sums
from calibrant.schemas.health import Health, HealthQuery, ModelHealth, worst
from calibrant.storage import registry
from calibrant.storage.database import Connection, Database

# Given what the answer depends on besides the data, and the way to compute it, may return a recent one.
SegmentDrift = Callable[[Hashable, Callable[[], Drifting]], Drifting]


def read_health(database: Database, query: HealthQuery, segment_drift: SegmentDrift | None = None) -> Health:
    """Reports on every model, unless the query names one, or a version or segment of the default one."""
    check_window(query)
    backlog = Backlog()
    with database.read() as connection:
        of_all = query.model is None and query.version is None and query.segment is None
        models = registry.list_models(connection) if of_all else [registry.get_model(connection, query.model)]
        now, reports, unreadable = times.now(), [], []
        for model in models:
            try:
                snapshot = read_snapshot(connection, model, query, now)
                reports.append(_read_model_health(connection, snapshot, query, segment_drift, backlog))
            except Unloadable:
                if not of_all:
                    raise
                unreadable.append(model.name)
    backlog.store(database)
    summaries = [(report.status, f"{report.model}: {report.summary}") for report in reports]
    summaries += [("warning", f"{name}: Its active version cannot be read.") for name in unreadable]
    status = worst(status for status, _ in summaries)
    return Health(
        status=status,
        as_of=query.as_of or to_datetime(now),
        summary=next(
            (text for each, text in summaries if each == status), registry.no_such_model(None).detail
        ),
        models=reports,
        unreadable=unreadable,
    )


def _read_model_health(
    connection: Connection,
    snapshot: Snapshot,
    query: HealthQuery,
    segment_drift: SegmentDrift | None,
    backlog: Backlog,
) -> ModelHealth:
    assessment, warnings = assess_model(snapshot), []
    if snapshot.segment:
        assessment = assess_segment(snapshot, assessment.versions, snapshot.segment)
    else:
        drifting = read_drifting(connection, snapshot, assessment.versions, segment_drift)
        warnings = find_warnings(snapshot, assessment, drifting, read_flagging(connection, snapshot))
        warnings.append(wrong_by_money(snapshot, assessment))
    window = find_window(connection, snapshot, assessment.versions, query)
    sums = read_sums(connection, window)
    flagged = read_among_flagged(connection, snapshot, window, sums)
    inputs = inputs_at(connection, snapshot, backlog)
    report = report_health(snapshot, assessment, warnings, window, sums, flagged, inputs)
    stakes = dict(read_stakes(connection, snapshot, window, sums), as_served=errors_as_served(snapshot, sums))
    return with_commands(report.model_copy(update=stakes), snapshot.model.name)


def read_drifting(
    connection: Connection, snapshot: Snapshot, versions: Versions, segment_drift: SegmentDrift | None
) -> Drifting:
    def compute() -> Drifting:
        each = (read_segment(connection, snapshot, tag) for tag in snapshot.segments)
        return [alarm for segment in each if (alarm := segment_alarm(snapshot, versions, segment))]

    key = (snapshot.model.id, snapshot.version.number, versions, snapshot.policy, tuple(snapshot.segments))
    return compute() if segment_drift is None or snapshot.is_past else segment_drift(key, compute)
