"""Whether each model's probabilities still hold."""

from datetime import datetime

from calibrant.analysis.health.assessment import assess_model, assess_segment
from calibrant.analysis.health.lineage import Versions
from calibrant.analysis.health.money_reason import wrong_by_money
from calibrant.analysis.health.report import report_health
from calibrant.analysis.health.snapshot import Snapshot
from calibrant.analysis.health.traffic_reasons import Drifting, SegmentAlarm, find_warnings, segment_alarm
from calibrant.analysis.stakes import errors_as_served
from calibrant.analysis.windows import check_window
from calibrant.domain import times
from calibrant.domain.estimator import Unloadable
from calibrant.domain.model import Model
from calibrant.domain.times import to_datetime
from calibrant.operations.monitoring.capacity import read_flagging
from calibrant.operations.monitoring.classes import class_metrics_for_health, with_classes
from calibrant.operations.monitoring.commands import with_commands
from calibrant.operations.monitoring.decisions import read_among_flagged, read_stakes
from calibrant.operations.monitoring.inputs import Backlog, inputs_at
from calibrant.operations.monitoring.snapshot import read_segment, read_snapshot
from calibrant.operations.monitoring.stored_result import SegmentAlarms, read_stored, segment_digest
from calibrant.operations.monitoring.windows import find_window, read_sums
from calibrant.schemas.health import Health, HealthQuery, ModelHealth, worst
from calibrant.storage import registry
from calibrant.storage.database import Connection, Database


def read_health(database: Database, query: HealthQuery) -> Health:
    """Reports on every model, unless the query names one, or a version, segment or class of the default."""
    check_window(query)
    backlog = Backlog()
    with database.read() as connection:
        of_all = all(each is None for each in (query.model, query.version, query.segment, query.class_name))
        models = registry.list_models(connection) if of_all else [registry.get_model(connection, query.model)]
        now, reports, unreadable = times.now(), [], []
        for model in models:
            try:
                reports.append(_read_model_health(connection, model, query, now, backlog))
            except Unloadable:
                if not of_all:
                    raise
                unreadable.append(model.name)
    backlog.store(database)
    return health_of_all(reports, unreadable, query.as_of or to_datetime(now))


def health_of_all(reports: list[ModelHealth], unreadable: list[str], as_of: datetime) -> Health:
    summaries = [(report.status, f"{report.model}: {report.summary}") for report in reports]
    summaries += [("warning", f"{name}: Its active version cannot be read.") for name in unreadable]
    status = worst(status for status, _ in summaries)
    return Health(
        status=status,
        as_of=as_of,
        summary=next(
            (text for each, text in summaries if each == status), registry.no_such_model(None).detail
        ),
        models=reports,
        unreadable=unreadable,
    )


def _read_model_health(
    connection: Connection, model: Model, query: HealthQuery, now: int, backlog: Backlog
) -> ModelHealth:
    stored = read_stored(connection, model.id)[model.id]
    is_plain = not query.model_dump(exclude={"model", "fail_on"}, exclude_none=True)
    if is_plain and (current := stored.current(now)) and current.health:
        return current.health
    snapshot = read_snapshot(connection, model, query, now)
    return judge_model(connection, snapshot, query, stored.segment_alarms(), backlog)


def judge_model(
    connection: Connection, snapshot: Snapshot, query: HealthQuery, alarms: SegmentAlarms, backlog: Backlog
) -> ModelHealth:
    assessment, warnings = assess_model(snapshot), []
    if snapshot.segment:
        assessment = assess_segment(snapshot, assessment.versions, snapshot.segment)
    else:
        drifting = read_drifting(connection, snapshot, assessment.versions, alarms)
        warnings = find_warnings(snapshot, assessment, drifting, read_flagging(connection, snapshot))
        warnings.append(wrong_by_money(snapshot, assessment))
        assessment = with_classes(connection, snapshot, assessment)
    window = find_window(connection, snapshot, assessment.versions, query)
    sums = read_sums(connection, window)
    flagged = read_among_flagged(connection, snapshot, window, sums)
    inputs = inputs_at(connection, snapshot, backlog)
    report = report_health(snapshot, assessment, warnings, window, sums, flagged, inputs)
    stakes = dict(read_stakes(connection, snapshot, window, sums), as_served=errors_as_served(snapshot, sums))
    report.class_metrics = class_metrics_for_health(connection, snapshot, window, query)
    return with_commands(report.model_copy(update=stakes), snapshot.model.name)


def read_drifting(
    connection: Connection, snapshot: Snapshot, versions: Versions, alarms: SegmentAlarms
) -> Drifting:
    """Judges only the segments that `alarms` does not know as they are now, and brings it up to date."""
    known, drifting = alarms.copy(), []
    alarms.clear()
    for tag in snapshot.segments:
        segment = read_segment(connection, snapshot, tag)
        if (digest := segment_digest(snapshot, versions, segment)) not in known:
            alarm = segment_alarm(snapshot, versions, segment)
            known[digest] = (alarm.deviation, alarm.recovering) if alarm else None
        alarms[digest] = found = known[digest]
        if found:
            drifting.append(SegmentAlarm(tag, *found))
    return drifting
