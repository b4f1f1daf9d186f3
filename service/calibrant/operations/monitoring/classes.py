"""Reading a model of many classes, each of which is a stream beside the segments."""

from collections.abc import Sequence
from dataclasses import replace

from calibrant.analysis.class_metrics import class_metrics
from calibrant.analysis.health.assessment import ClassVerdict, ModelAssessment, assess_versions
from calibrant.analysis.health.classes import with_class_verdicts
from calibrant.analysis.health.snapshot import Segment, Snapshot
from calibrant.analysis.health.wording import listed
from calibrant.analysis.windows import DEFAULT_WINDOW, Part, Sums, Window
from calibrant.domain.selection import ALL_TRAFFIC, Selection, class_stream
from calibrant.domain.tally import Sum
from calibrant.domain.times import DAY
from calibrant.errors import NotFound, refusal
from calibrant.operations.monitoring.windows import read_sums
from calibrant.schemas.classes import ClassMetrics
from calibrant.schemas.windows import WindowQuery
from calibrant.storage import class_windows, version_history
from calibrant.storage.database import Connection
from calibrant.values.labels import ClassNames
from calibrant.values.subject import quoted

_CLASSES_LISTED = 12
_MOST_SCANNED = 1_000_000


def read_stream(connection: Connection, snapshot: Snapshot, name: str, number: int) -> Segment:
    """Reads the days of a segment or a class. A snapshot holds one, since a hundred would fill the memory."""
    lineage = snapshot.lineage
    days = Selection(
        snapshot.model.id,
        lineage.shadowing and (*lineage.summaries, -lineage.shadowing.number),
        number,
        snapshot.since,
        snapshot.today + DAY,
        snapshot.policy.flagged_are_treated,
    )
    return Segment(name, number, version_history.read_rollups(connection, days, DAY))


def read_class(connection: Connection, snapshot: Snapshot, name: str, tag: str | None = None) -> Segment:
    """`tag` narrows the class to a monitored segment."""
    if not (names := snapshot.version.class_names):
        detail = f"`class` is for a model of more than two classes, and {snapshot.model.name} has two."
        raise refusal("class", f"{detail} Leave it out.", value=name)
    if (index := ClassNames(names).index(name)) is None:
        raise NotFound(
            f"Version {snapshot.version.number} has no such class. It has "
            f"{listed(list(map(quoted, names)), _CLASSES_LISTED)}.",
            code="class_not_found",
            value=name,
        )
    number = class_stream(index, ALL_TRAFFIC if tag is None else snapshot.segments[tag])
    return read_stream(connection, snapshot, names[index], number)._replace(within=tag)


def refuse_long_scan(snapshot: Snapshot, segments: int) -> None:
    """A class within a segment has no rollups, so each segment takes a pass over the cases."""
    cases = round(snapshot.record(tuple(snapshot.lineage.served)).totals[..., Sum.COUNT].sum())
    if cases * segments > _MOST_SCANNED:
        raise refusal(
            "class",
            f"A class within a segment is added up from at most {_MOST_SCANNED:,} cases, and this would "
            f"read {cases * segments:,}. Ask for one segment or for the class alone, or use an export.",
        )


def judge_classes(
    connection: Connection, snapshot: Snapshot, assessments: Sequence[ModelAssessment]
) -> list[ModelAssessment]:
    """Adds the classes to each assessment of all traffic. Those of a two-class model stay as they are."""
    verdicts: list[dict[str, ClassVerdict]] = [{} for _ in assessments]
    for index, name in enumerate(snapshot.version.class_names):
        stream = read_stream(connection, snapshot, name, class_stream(index))
        for top, found in zip(assessments, verdicts, strict=True):
            own = assess_versions(snapshot, top.versions, stream)
            found[name] = ClassVerdict(own.drift, own.shortfall, own.maturity)
    return [
        with_class_verdicts(top, found) if found else top
        for top, found in zip(assessments, verdicts, strict=True)
    ]


def with_classes(connection: Connection, snapshot: Snapshot, assessment: ModelAssessment) -> ModelAssessment:
    """As `judge_classes`, with the unknown classes among the outcomes of the latest month that has any."""
    if not (names := snapshot.version.class_names):
        return assessment
    (assessment,) = judge_classes(connection, snapshot, [assessment])
    record, lineage = snapshot.record(snapshot.own), snapshot.lineage
    if not len(labelled := record.labelled_starts):
        return assessment
    latest = Selection(
        snapshot.model.id,
        lineage.stored_as(snapshot.own),
        since=max(int(labelled[-1]) // DAY * DAY - DEFAULT_WINDOW, int(labelled[0])),
        until=snapshot.as_of if snapshot.is_past else None,
    )
    later = range(len(names), len(snapshot.model.class_names))
    return replace(assessment, unknown=class_windows.read_unknown_labels(connection, latest, later))


def read_class_metrics(
    connection: Connection, snapshot: Snapshot, window: Window, top: Sums, *, curve: bool = True
) -> ClassMetrics | None:
    """`top` has the window's sums. Returns None for two classes, and for a segment or a class alone."""
    version = snapshot.version
    if not version.class_names or snapshot.segment:
        return None
    parts, selections = zip(*(list(window.parts()) or [(Part.COUNTED, window.selection)]), strict=True)
    tallies = [
        class_windows.read_class_tallies(connection, selection, len(version.class_names), window.first)
        for selection in selections
    ]
    streams = [window.read_tallies(zip(parts, each, strict=True)) for each in zip(*tallies, strict=True)]
    fitted = [each.base_rate for each in version.class_references]
    return class_metrics(version.class_names, top, streams, fitted, curve=curve)


def class_metrics_for_health(
    connection: Connection, snapshot: Snapshot, window: Window, query: WindowQuery
) -> ClassMetrics | None:
    """Health is polled, so it takes whole days, which need no rows, unless the query states an end."""
    if not snapshot.version.class_names:
        return None
    if not (query.last or query.since or query.until or query.as_of):
        window = window.in_whole_days()
    return read_class_metrics(connection, snapshot, window, read_sums(connection, window), curve=False)
