"""A verdict for each monitored segment."""

from dataclasses import replace

from calibrant.analysis import figures
from calibrant.analysis.health import traffic_reasons
from calibrant.analysis.health.judgement import (
    Judgement,
    SegmentAlarm,
    judge,
    judge_segment,
    stale_feed,
)
from calibrant.analysis.health.verdict import verdict_of
from calibrant.analysis.windows import Window
from calibrant.domain.times import DAY, ceil_to, floor_to, to_datetime
from calibrant.operations.monitoring.subject import Subject, open_subject
from calibrant.operations.monitoring.windows import find_window, read_sums
from calibrant.schemas.health import STATUSES, Reason
from calibrant.schemas.segments import SegmentHealth, Segments
from calibrant.schemas.windows import WindowQuery
from calibrant.stats.drift.deviation import Deviation
from calibrant.stats.metrics import quality_of_sums
from calibrant.storage.database import Database

Drifting = list[SegmentAlarm]


def drifting_segments(subject: Subject, whole: Judgement) -> Drifting:
    """The segment whose cases are furthest off comes first, and those that are recovering last."""
    drifting = []
    for tag, number in subject.segments.items():
        drift = judge_segment(subject, whole, number).assessment.drift
        if drift.alarmed and drift.deviation:
            drifting.append(SegmentAlarm(tag, drift.deviation, drift.state == "recovering"))
    return sorted(drifting, key=lambda alarm: (alarm.recovering, -_surprise(alarm.deviation), alarm.tag))


def _surprise(deviation: Deviation) -> float:
    """Pearson's chi-square. The evidence cannot rank segments, since it is capped."""
    return (deviation.observed - deviation.expected) ** 2 / max(
        deviation.expected * (1 - deviation.mean_score), 1
    )


def read_segments(database: Database, query: WindowQuery) -> Segments:
    with open_subject(database, query) as subject:
        whole = judge(subject)
        window = _in_whole_days(find_window(subject, whole.versions, query))
        shared = [traffic_reasons.outcomes_stopped(subject, stale)] if (stale := stale_feed(subject)) else []
        tags = subject.segments if subject.tag is None else [subject.tag]
        segments = [_examine(subject, whole, window, tag, shared) for tag in tags]
    return Segments(
        model=subject.model.name,
        version=subject.version.number,
        judged_versions=list(whole.versions),
        as_of=to_datetime(subject.now),
        **window.bounds(),
        segments=sorted(segments, key=lambda each: (STATUSES.index(each.status), each.segment)),
    )


def _in_whole_days(window: Window) -> Window:
    """Segments have daily rollups only, and a ragged edge would be read again for each of them."""
    since, until = window.selection.since, window.selection.until
    return replace(
        window.during(
            None if since is None else floor_to(since, DAY), None if until is None else ceil_to(until, DAY)
        ),
        cutoff=None if window.cutoff is None else floor_to(window.cutoff, DAY),
    )


def _examine(
    subject: Subject, whole: Judgement, window: Window, tag: str, shared: list[Reason]
) -> SegmentHealth:
    number = subject.segments[tag]
    sums = read_sums(subject.connection, replace(window, selection=replace(window.selection, segment=number)))
    quality = quality_of_sums(sums.values)
    return SegmentHealth(
        segment=tag,
        **dict(verdict_of(subject, judge_segment(subject, whole, number), shared, tag)),
        counts=sums.counts(),
        metrics=figures.calibration_metrics(quality),
        base_rate=sums.base_rate(None),
    )
