"""Whether each model's probabilities still hold."""

from collections.abc import Callable, Hashable

from calibrant.analysis import figures
from calibrant.analysis.health import traffic_reasons
from calibrant.analysis.health.judgement import (
    Judgement,
    fallen_ranking,
    judge,
    judge_segment,
    stale_feed,
    stopped_predictions,
)
from calibrant.analysis.health.verdict import verdict_of
from calibrant.analysis.windows import check_window
from calibrant.domain import times
from calibrant.domain.estimator import Unloadable
from calibrant.domain.times import format_duration, to_datetime
from calibrant.operations.monitoring.capacity import find_excess
from calibrant.operations.monitoring.decisions import read_among_flagged
from calibrant.operations.monitoring.segments import Drifting, drifting_segments
from calibrant.operations.monitoring.subject import Subject
from calibrant.operations.monitoring.windows import find_window, read_sums
from calibrant.schemas.health import (
    BaseRateHealth,
    Health,
    HealthQuery,
    LabelDelay,
    Labels,
    ModelHealth,
    Reason,
    worst,
)
from calibrant.schemas.reliability import BaseRate
from calibrant.stats.drift.assessment import Assessment
from calibrant.stats.drift.coverage import Delay
from calibrant.stats.drift.feed import find_unmatched, last_outcome
from calibrant.stats.metrics import quality_of_sums
from calibrant.storage import registry
from calibrant.storage.database import Database

# Given what the answer depends on besides the data, and the way to compute it, may return a recent one.
SegmentDrift = Callable[[Hashable, Callable[[], Drifting]], Drifting]


def read_health(database: Database, query: HealthQuery, segment_drift: SegmentDrift | None = None) -> Health:
    """Of every model, unless the query names one, or a version or segment of the default one."""
    check_window(query)
    with database.read() as connection:
        of_all = query.model is None and query.version is None and query.segment is None
        models = registry.list_models(connection) if of_all else [registry.get_model(connection, query.model)]
        now, reports, unreadable = times.now(), [], []
        for model in models:
            try:
                reports.append(_examine(Subject(connection, model, query, now), query, segment_drift))
            except Unloadable:
                if not of_all:
                    raise
                unreadable.append(model.name)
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


def _examine(subject: Subject, query: HealthQuery, segment_drift: SegmentDrift | None) -> ModelHealth:
    judgement = judge(subject)
    reasons = [traffic_reasons.outcomes_stopped(subject, stale)] if (stale := stale_feed(subject)) else []
    if subject.tag is None:
        reasons += _warnings(subject, judgement, segment_drift)
    else:
        judgement = judge_segment(subject, judgement, subject.segment)
    window = find_window(subject, judgement.versions, query)
    sums = read_sums(subject.connection, window)
    quality = quality_of_sums(sums.values)
    rates = sums.base_rate(subject.reference.base_rate)
    return ModelHealth(
        model=subject.model.name,
        version=subject.version.number,
        judged_versions=list(judgement.versions),
        segment=subject.tag,
        **dict(verdict_of(subject, judgement, reasons, subject.tag)),
        base_rate=_base_rate(subject, judgement.assessment, rates),
        labels=_labels(subject, judgement.assessment),
        **window.bounds(),
        counts=sums.counts(),
        metrics=figures.calibration_metrics(quality),
        among_flagged=read_among_flagged(subject, window, sums),
    )


def _warnings(subject: Subject, judgement: Judgement, segment_drift: SegmentDrift | None) -> list[Reason]:
    """Those that are about all traffic: a segment, for one, has no fitted base rate to leave."""
    reasons = []
    if stopped := stopped_predictions(subject):
        reasons.append(traffic_reasons.predictions_stopped(stopped))
    if fall := fallen_ranking(subject, judgement):
        reasons.append(traffic_reasons.ranking_fell(subject, fall))
    if (shift := judgement.assessment.base_rate_shift) and shift.observed is not None:
        reasons.append(traffic_reasons.base_rate_shift(shift, shift.observed))
    if shift := judgement.assessment.score_shift:
        reasons.append(traffic_reasons.score_shift(shift))
    if segment_drift is None or subject.stated_as_of is not None:
        drifting = drifting_segments(subject, judgement)
    else:
        key = (
            subject.model.id,
            subject.version.number,
            judgement.versions,
            subject.policy,
            tuple(subject.segments),
        )
        drifting = segment_drift(key, lambda: drifting_segments(subject, judgement))
    if drifting:
        reasons.append(traffic_reasons.segment_drift(subject, drifting))
    if unmatched := find_unmatched(subject.feed, subject.as_of):
        reasons.append(traffic_reasons.unmatched_outcomes(unmatched))
    if excess := find_excess(subject):
        reasons.append(traffic_reasons.over_capacity(subject, excess))
    return reasons


def _base_rate(subject: Subject, assessment: Assessment, rates: BaseRate) -> BaseRateHealth:
    if subject.tag is None and (shift := assessment.base_rate_shift):
        return BaseRateHealth(**dict(rates), status="shifted", cause=traffic_reasons.cause_of(shift))
    known = subject.tag is None and assessment.shortfall is None
    return BaseRateHealth(**dict(rates), status="steady" if known else "unknown")


def _labels(subject: Subject, assessment: Assessment) -> Labels:
    maturity, coverage, last = assessment.maturity, assessment.coverage, last_outcome(subject.feed)
    return Labels(
        maturity=format_duration(maturity.age),
        maturity_stated=maturity.stated,
        mature_until=to_datetime(maturity.cutoff),
        coverage=coverage.share,
        unchecked=coverage.unchecked.share if coverage.unchecked else 0.0,
        positive_delay=_delay(coverage.positive_delay),
        negative_delay=_delay(coverage.negative_delay),
        last_outcome_at=None if last is None else to_datetime(last),
        pending=int(subject.feed.pending.sum()),
    )


def _delay(delay: Delay | None) -> LabelDelay | None:
    return None if delay is None else LabelDelay.model_validate(delay, from_attributes=True)
