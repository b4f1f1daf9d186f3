"""Reading a model at one moment, in the same few queries however many versions it has."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from calibrant.analysis.health.assessment import UsableLabels, assess_model, usable_labels
from calibrant.analysis.health.lineage import Activations, Lineage, Shadowing, Versions, activations_at
from calibrant.analysis.health.snapshot import Segment, Snapshot, history_length
from calibrant.domain import times
from calibrant.domain.model import Model
from calibrant.domain.selection import Selection
from calibrant.domain.times import DAY, HOUR, floor_to, to_micros
from calibrant.errors import NotFound, refusal
from calibrant.operations.monitoring.classes import read_class, read_stream, refuse_long_scan, with_classes
from calibrant.schemas.base import MAX_MONITORED_SEGMENTS
from calibrant.schemas.windows import WindowQuery
from calibrant.storage import registry, segments, version_history
from calibrant.storage.database import Connection, Database
from calibrant.storage.feed import read_feed


@contextmanager
def open_snapshot(
    database: Database, query: WindowQuery, *, retired: bool = False
) -> Iterator[tuple[Connection, Snapshot]]:
    """Yields the connection too, so that a window's sums come from the same moment."""
    with database.read() as connection:
        model = registry.get_model(connection, query.model)
        yield connection, read_snapshot(connection, model, query, times.now(), retired=retired)


def read_snapshot(
    connection: Connection, model: Model, query: WindowQuery, now: int, *, retired: bool = False
) -> Snapshot:
    """`retired` reads far enough back for a verdict on every version, and not only on the query's."""
    stated = None if query.as_of is None else to_micros(query.as_of)
    as_of = now if stated is None else floor_to(stated, HOUR)
    traffic = Selection(model.id, flagged_are_treated=model.policy.flagged_are_treated)
    today = floor_to(as_of, DAY)
    summaries = {each.number: each for each in registry.list_versions(connection, model.id)}
    served = version_history.days_served(connection, traffic.during(None, stated))
    lineage = Lineage(summaries, model.activations, served)
    if stated is not None:
        lineage = replace(lineage, activations=_past_activations(connection, model, lineage, stated))
    version = registry.get_version(connection, model.id, query.version or lineage.activations[-1])

    number = version.number
    if query.version is not None:
        as_shadow = replace(traffic, versions=(-number,), until=stated)
        if days := version_history.days_served(connection, as_shadow).get(-number):
            lineage = lineage.with_shadowing(Shadowing(number, *days))
            served, traffic = lineage.served, replace(traffic, versions=(*summaries, -number))
    ends = (end for _, end in served.values())
    if not retired:
        groups = ((number,), lineage.pool(number), lineage.ancestry(number), served)
        ends = (end for group in groups if (end := lineage.served_until(group)))
    since = min(ends, default=0) - history_length(model.policy)
    snapshot = Snapshot(
        model=model,
        version=version,
        is_pinned=query.version is not None,
        lineage=lineage,
        fits=version_history.read_fits(connection, model.id, summaries.values()),
        since=since,
        now=now if stated is None else stated,
        as_of=as_of,
        is_past=stated is not None,
        days=version_history.read_rollups(connection, traffic.during(since, today), DAY),
        hours=version_history.read_rollups(connection, traffic.during(today, as_of), HOUR),
        feed=read_feed(connection, model.id),
        segments=segments.monitored(connection, model.id),
    )
    name = query.class_name
    if query.segment is None:
        return (
            replace(snapshot, segment=read_class(connection, snapshot, name))
            if name is not None
            else snapshot
        )
    return replace(snapshot, segment=read_segment(connection, snapshot, query.segment, name))


def read_segment(
    connection: Connection, snapshot: Snapshot, tag: str, class_name: str | None = None
) -> Segment:
    if "=" not in tag:
        raise refusal("segment", "segment must be key=value, such as region=eu.", value=tag)
    if (number := snapshot.segments.get(tag)) is None:
        raise NotFound(
            f"That segment is not monitored: a model monitors its {MAX_MONITORED_SEGMENTS} busiest tags. "
            "GET /calibration/segments lists them.",
            code="segment_not_found",
            value=tag,
        )
    if class_name is None:
        return read_stream(connection, snapshot, tag, number)
    refuse_long_scan(snapshot, 1)
    return read_class(connection, snapshot, class_name, tag)


def read_usable_labels(database: Database, model_name: str | None) -> UsableLabels:
    with open_snapshot(database, WindowQuery(model=model_name)) as (connection, snapshot):
        return usable_labels(snapshot, with_classes(connection, snapshot, assess_model(snapshot)))


def _past_activations(connection: Connection, model: Model, lineage: Lineage, as_of: int) -> Versions:
    """A rollback drops a version from the model's own list, but the audit trail keeps it."""
    history = [Activations(model.created_at, model.activations[:1])]
    for entry in registry.read_audit_trail(connection, model.id):
        if entry.action in ("promote", "force_promote") and entry.version is not None:
            history.append(Activations(entry.at, (*history[-1].versions, entry.version)))
        elif entry.action == "rollback":
            history.append(Activations(entry.at, history[-1].versions[:-1]))
    if history[-1].versions != model.activations:  # a promotion since the model was read
        made_at = lineage.summaries[model.active_version].created_at
        history.append(Activations(max(history[-1].since, made_at), model.activations))
    since = lineage.served_until(lineage.served) - 2 * DAY
    lately = Selection(model.id, since=since, until=floor_to(as_of, HOUR))
    return activations_at(as_of, history, version_history.versions_by_bucket(connection, lately, HOUR))
