"""How a model fared over time."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from calibrant.analysis.figures import LABELLED
from calibrant.analysis.health.judgement import Judgement, judge, judge_as_active, judge_segment
from calibrant.analysis.periods import (
    describe_episode,
    describe_period,
    highest_evidence,
    origin_of,
    period_of,
)
from calibrant.analysis.windows import Part, Window, positive_duration
from calibrant.domain.arrays import Floats
from calibrant.domain.selection import ALL_TRAFFIC
from calibrant.domain.tally import TALLY_SHAPE, Sum
from calibrant.domain.times import DAY, HOUR, floor_to, format_duration, to_datetime
from calibrant.errors import refusal
from calibrant.operations.monitoring.subject import Subject, open_subject
from calibrant.operations.monitoring.windows import find_window
from calibrant.schemas.history import (
    MAX_PERIODS,
    DriftEpisode,
    History,
    HistoryQuery,
    Period,
    StatusChange,
    VersionChange,
)
from calibrant.stats.drift.counts import apply_policy
from calibrant.storage import status_changes, version_history, windows
from calibrant.storage.database import Database

_MAX_CHANGES = 1000


def read_history(database: Database, query: HistoryQuery) -> History:
    length = _interval(query)
    with open_subject(database, query) as subject:
        versions = subject.own if subject.is_pinned else tuple(sorted(subject.served))
        asked = find_window(subject, versions, query)
        since, until = _extent(subject, asked, length, whole_periods=query.since is None)
        window = asked.during(since, until)
        span = HOUR if length % DAY else DAY
        # From one bucket earlier, to tell whether the first one brought a new version.
        earlier = window.selection.during(floor_to(since, span) - span, until)
        serving = version_history.versions_by_bucket(subject.connection, earlier, span)
        changes = list(_version_changes(subject, serving))
        serving.pop(floor_to(since, span) - span, None)
        judgements = list(_judgements(subject, set().union(*serving.values())))
        periods = _periods(subject, window, length, serving, judgements)
        seen = status_changes.read_changes(
            subject.connection, subject.model.id, since, asked.until, _MAX_CHANGES
        )
    return History(
        model=subject.model.name,
        version=subject.version.number,
        segment=subject.tag,
        **asked.during(since, asked.selection.until).bounds(),
        interval=format_duration(length),
        alarm_at=judgements[0].assessment.drift.alarm_at,
        periods=periods,
        episodes=sorted(_episodes(subject, judgements, since, until), key=lambda episode: episode.raised_at),
        status_changes=[
            StatusChange(
                at=to_datetime(each.at), version=each.version, status=each.status, summary=each.summary
            )
            for each in seen
            if subject.tag is None and (not subject.is_pinned or each.version in versions)
        ],
        version_changes=changes,
    )


def _interval(query: HistoryQuery) -> int:
    length = positive_duration(query.interval, "interval")
    if query.segment is not None and length % DAY:
        raise refusal("interval", "A segment's interval must be whole days, such as 1d.")
    if length % HOUR:
        raise refusal("interval", "interval must be whole hours, days or weeks, such as 6h.")
    return length


def _extent(subject: Subject, window: Window, length: int, *, whole_periods: bool) -> tuple[int, int]:
    """The window with both ends closed. Only the stretch that has predictions counts against the limit."""
    selection = window.selection
    oldest = windows.oldest_prediction(subject.connection, selection)
    newest = windows.newest_prediction(subject.connection, selection)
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


def _judgements(subject: Subject, served: set[int]) -> Iterator[Judgement]:
    """That of health first, then enough others to cover every version that served."""
    judgement = judge(subject)
    while True:
        yield (
            judgement
            if subject.segment == ALL_TRAFFIC
            else judge_segment(subject, judgement, subject.segment)
        )
        if not (served := served - set(judgement.versions)):
            return
        judgement = judge_as_active(subject, max(served))


def _periods(
    subject: Subject, window: Window, length: int, serving: dict[int, set[int]], judgements: list[Judgement]
) -> list[Period]:
    stored: dict[int, Floats] = defaultdict(lambda: np.zeros((len(Part), *TALLY_SHAPE)))
    for part, selection in window.parts():
        for start, sums in windows.read_periods(
            subject.connection, selection, origin_of(length), length
        ).items():
            stored[start][part] += sums
    versions: dict[int, set[int]] = {}
    for start, numbers in serving.items():
        versions.setdefault(period_of(start, length), set()).update(numbers)
    foremost = {start: subject.lineage.foremost(numbers) for start, numbers in versions.items()}
    fits = subject.fits(tuple(set(foremost.values())))
    drifts = [judgement.assessment.drift for judgement in judgements]
    evidence = highest_evidence(((drift.days, drift.daily_evidence) for drift in drifts), length)

    periods = []
    for start, numbers in versions.items():
        if (parts := stored[start]).any():
            reported = apply_policy(parts, subject.policy, mature=False)[..., LABELLED, Sum.COUNT].sum()
            period = describe_period(
                (start, start + length),
                window.read_as(parts),
                reported=reported,
                versions=numbers,
                fitted=fit.reference.base_rate if (fit := fits.get(foremost[start])) else None,
                evidence=evidence.get(start),
            )
            periods.append(period)
    return periods


def _episodes(
    subject: Subject, judgements: list[Judgement], since: int, until: int
) -> Iterator[DriftEpisode]:
    for judgement in judgements:
        for episode in judgement.assessment.drift.episodes:
            if episode.end is None and judgement is not judgements[0]:
                retired = max(subject.served[number][1] for number in judgement.versions)
                episode = replace(episode, end=min(retired, subject.now))
            if episode.since < until and (episode.end is None or episode.end >= since):
                yield describe_episode(episode, judgement.versions)


def _version_changes(subject: Subject, serving: dict[int, set[int]]) -> Iterator[VersionChange]:
    for (_, before), (start, during) in pairwise(serving.items()):
        for number in sorted(during - before):
            origin = subject.lineage.summaries[number].origin
            yield VersionChange(at=to_datetime(start), version=number, origin=origin)
