"""The health of a model and of a segment, as the replies carry it."""

from collections.abc import Sequence

from calibrant.analysis import figures
from calibrant.analysis.explain.input_breaks import Inputs, input_broken
from calibrant.analysis.health.assessment import ModelAssessment, assess_segment
from calibrant.analysis.health.classes import class_health
from calibrant.analysis.health.lineage import Versions
from calibrant.analysis.health.snapshot import Segment, Snapshot
from calibrant.analysis.health.traffic_reasons import cause_of, outcomes_stopped
from calibrant.analysis.health.verdict import verdict_of
from calibrant.analysis.tracking.status import report_tracking
from calibrant.analysis.windows import Sums, Window
from calibrant.domain.tally import Feed
from calibrant.domain.times import format_duration, to_datetime
from calibrant.schemas.health import BaseRateHealth, LabelDelay, Labels, ModelHealth, Reason, SegmentHealth
from calibrant.schemas.reliability import AmongFlagged, BaseRate
from calibrant.stats.drift.coverage import Delay
from calibrant.stats.drift.feed import last_outcome


def report_health(
    snapshot: Snapshot,
    assessment: ModelAssessment,
    warnings: Sequence[Reason | None],
    window: Window,
    sums: Sums,
    among_flagged: AmongFlagged,
    watched: Inputs,
) -> ModelHealth:
    inputs = watched.health()
    broken = [] if snapshot.tag else list(map(input_broken, inputs.broken))
    tracking, of_tracking = report_tracking(snapshot, watched)
    return ModelHealth(
        model=snapshot.model.name,
        version=snapshot.version.number,
        judged_versions=list(assessment.versions),
        segment=snapshot.tag,
        class_name=snapshot.class_name,
        many_classes=snapshot.subject.many,
        classes=class_health(assessment),
        **dict(
            verdict_of(snapshot, assessment, [outcomes_stopped(snapshot), *broken, *warnings, *of_tracking])
        ),
        base_rate=_base_rate(
            snapshot, assessment, sums.base_rate(snapshot.reference_of(snapshot.segment).base_rate)
        ),
        labels=_labels(assessment, snapshot.feed),
        tracking=tracking,
        inputs=inputs,
        **window.bounds(),
        counts=sums.counts(),
        metrics=figures.calibration_metrics(sums.quality),
        among_flagged=among_flagged,
    )


def report_segment(
    snapshot: Snapshot, versions: Versions, segment: Segment, sums: Sums, stale: Reason | None
) -> SegmentHealth:
    return SegmentHealth(
        segment=segment.case_tag,
        **dict(verdict_of(snapshot, assess_segment(snapshot, versions, segment), [stale])),
        counts=sums.counts(),
        metrics=figures.calibration_metrics(sums.quality),
        base_rate=sums.base_rate(None),
    )


def _base_rate(snapshot: Snapshot, assessment: ModelAssessment, rates: BaseRate) -> BaseRateHealth:
    if shift := assessment.base_rate_shift:
        return BaseRateHealth(**dict(rates), status="shifted", cause=cause_of(shift))
    known = snapshot.segment is None and assessment.shortfall is None
    return BaseRateHealth(**dict(rates), status="steady" if known else "unknown")


def _labels(assessment: ModelAssessment, feed: Feed) -> Labels:
    maturity, coverage, last = assessment.maturity, assessment.coverage, last_outcome(feed)
    return Labels(
        maturity=format_duration(maturity.age),
        maturity_stated=maturity.stated,
        mature_until=to_datetime(maturity.cutoff),
        coverage=coverage.share,
        unchecked=coverage.unchecked.share if coverage.unchecked else 0.0,
        positive_delay=_delay(coverage.positive_delay),
        negative_delay=_delay(coverage.negative_delay),
        last_outcome_at=None if last is None else to_datetime(last),
        pending=int(feed.pending.sum()),
    )


def _delay(delay: Delay | None) -> LabelDelay | None:
    return None if delay is None else LabelDelay.model_validate(delay, from_attributes=True)
