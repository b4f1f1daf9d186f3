"""How a model fared over time, as the reply carries it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from calibrant.analysis.figures import LABELLED, base_rates, describe_episode, highest_evidence
from calibrant.analysis.health.assessment import (
    ModelAssessment,
    assess_as_active,
    assess_model,
    assess_segment,
    assess_versions,
)
from calibrant.analysis.health.lineage import Versions
from calibrant.analysis.health.snapshot import Snapshot
from calibrant.analysis.windows import Bounds, Window
from calibrant.domain.arrays import Floats
from calibrant.domain.tally import Sum
from calibrant.domain.times import DAY, HOUR, format_duration, period_of, to_datetime
from calibrant.schemas.history import DriftEpisode, History, Period, StatusChange, VersionChange
from calibrant.stats.drift.calibration import Drift
from calibrant.stats.drift.counts import apply_policy
from calibrant.stats.metrics import quality_of_sums, ratio


def report_history(
    snapshot: Snapshot,
    window: Window,
    length: int,
    stored: dict[int, Floats],
    serving: dict[int, set[int]],
    status_changes: list[StatusChange],
    bounds: Bounds,
    assessments: Sequence[ModelAssessment],
) -> History:
    """`stored` has the sums of each `Part` of each period, by its start.

    `serving` has the versions of each hour or day, from one before the window, whose ends are closed.
    `assessments` are those of `assess_history`.
    """
    since, span = window.selection.since or 0, HOUR if length % DAY else DAY
    versions: dict[int, set[int]] = {}
    for start, numbers in serving.items():
        if start + span > since:
            versions.setdefault(period_of(start, length), set()).update(numbers)
    drifts = [(each.versions, each.drift) for each in assessments]
    class_index = window.selection.class_index
    evidence = highest_evidence(((drift.days, drift.daily_evidence) for _, drift in drifts), length)
    periods = []
    for start, numbers in versions.items():
        if (parts := stored.get(start)) is not None and parts.any():
            fit = snapshot.fits.get(snapshot.lineage.foremost(numbers))
            reference = fit and fit.reference_of(class_index)
            sums = window.read_as(parts)
            quality, counts = quality_of_sums(sums.judged), sums.counts()
            # Coverage counts the labels that were really sent, mature or not.
            reported = apply_policy(parts, snapshot.policy, mature=False)[..., LABELLED, Sum.COUNT].sum()
            period = Period(
                since=to_datetime(start),
                until=to_datetime(start + length),
                versions=sorted(numbers),
                counts=counts,
                coverage=ratio(reported, counts.predictions - counts.treated),
                ece=quality.error.ece if quality else None,
                ece_noise_floor=quality.error.noise_floor if quality else None,
                base_rate=base_rates(sums.values, quality, reference.base_rate if reference else None),
                evidence=evidence.get(start),
            )
            periods.append(period)
    return History(
        model=snapshot.model.name,
        version=snapshot.version.number,
        segment=snapshot.tag,
        class_name=snapshot.class_name,
        **bounds,
        interval=format_duration(length),
        alarm_at=drifts[0][1].alarm_at,
        periods=periods,
        episodes=sorted(_episodes(snapshot, drifts, since, window.until), key=lambda each: each.raised_at),
        status_changes=status_changes,
        version_changes=[
            VersionChange(at=to_datetime(start), version=new, origin=snapshot.lineage.summaries[new].origin)
            for (_, before), (start, during) in pairwise(serving.items())
            for new in sorted(during - before)
            if snapshot.lineage.summaries[new].origin != "track"  # there may be one a day
        ],
    )


def assess_history(snapshot: Snapshot, served: set[int]) -> Iterator[ModelAssessment]:
    """Yields the assessment that health makes, then enough others to cover every version that served."""
    found, segment = assess_model(snapshot), snapshot.segment
    if segment:  # its alarm may reach back past a recalibration, and then covers those versions too
        found = assess_segment(snapshot, found.versions, segment)
    yield found
    while served := served - set(found.versions):
        found = assess_as_active(snapshot, max(served))
        if segment:
            found = assess_versions(snapshot, found.versions, segment)
        yield found


def _episodes(
    snapshot: Snapshot, drifts: Sequence[tuple[Versions, Drift]], since: int, until: int
) -> Iterator[DriftEpisode]:
    for place, (versions, drift) in enumerate(drifts):
        for episode in drift.episodes:
            if episode.end is None and place > 0:  # a retired version's episode ends with it
                episode = replace(episode, end=min(snapshot.lineage.served_until(versions), snapshot.now))
            if episode.since < until and (episode.end is None or episode.end >= since):
                yield describe_episode(episode, versions)
