"""Running the drift detector on the right versions."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from calibrant.analysis.health.lineage import Versions
from calibrant.domain.selection import Sides, Spans
from calibrant.domain.tally import Sum
from calibrant.domain.times import DAY, WEEK
from calibrant.operations.monitoring.subject import Record, Subject, open_subject
from calibrant.schemas.windows import WindowQuery
from calibrant.stats.drift.assessment import Assessment, assess, labels_that_count
from calibrant.stats.drift.counts import Counts
from calibrant.stats.drift.deviation import Deviation
from calibrant.stats.drift.feed import SHORTEST_PAUSE, Stale, Stopped, find_stale, find_stopped, last_outcome
from calibrant.stats.drift.reference import ServingPeriod
from calibrant.stats.drift.repair import is_put_right
from calibrant.stats.drift.separation import FEWEST_PREDICTIONS, RankingFall, find_ranking_fall
from calibrant.storage.database import Database


@dataclass(frozen=True)
class Judgement:
    versions: Versions
    pool: tuple[ServingPeriod, ...]  # empty when the subject's own version is judged
    assessment: Assessment
    outlasts_recalibration: bool = False  # a segment's alarm, which the new calibrator does not put right


class SegmentAlarm(NamedTuple):
    tag: str
    deviation: Deviation
    recovering: bool


class UsableLabels(NamedTuple):
    """What a repair may build on."""

    mature_until: int  # the labels of earlier predictions count
    drift_since: int | None  # None unless the status is `drift`
    incomplete: Spans  # whose positives an outage may have lost
    counted: Sides  # whose labels are a fair sample


def read_usable_labels(database: Database, model_name: str | None) -> UsableLabels:
    with open_subject(database, WindowQuery(model=model_name)) as subject:
        judgement = judge(subject)
    drift = judgement.assessment.drift
    since = drift.deviation.since if drift.alarmed and drift.deviation else None
    return UsableLabels(subject.maturity.cutoff, since, subject.maturity.incomplete, subject.maturity.counted)


def judge(subject: Subject) -> Judgement:
    """All traffic of the subject's version."""
    return (
        _judge(subject, subject.own)
        if subject.is_pinned
        else judge_as_active(subject, subject.version.number)
    )


def judge_as_active(subject: Subject, number: int) -> Judgement:
    """A version with its twins; while those have too few mature labels, with its predecessors too."""
    twins = subject.that_served(subject.lineage.twins(number), number)
    pooled = subject.that_served(subject.lineage.pool(number), number)
    first_days = (subject.served[each][0] for each in twins if each in subject.served)
    if pooled == twins or any(day < subject.maturity.cutoff for day in first_days):
        own = _judge(subject, twins)
        if pooled == twins or own.assessment.shortfall is None or own.assessment.drift.alarmed:
            return own
    return _judge(subject, pooled)


def judge_segment(subject: Subject, whole: Judgement, segment: int) -> Judgement:
    """A recalibration of all traffic does not end a segment's alarm, unless it puts that segment right."""
    own = _judge_segment(subject, whole.versions, whole.pool, segment)
    summaries, number = subject.lineage.summaries, subject.version.number
    ancestry = subject.that_served(subject.lineage.ancestry(number), number)
    same_scores = tuple(each for each in ancestry if summaries[each].scores_of == subject.version.scores_of)
    if own.assessment.drift.alarmed or subject.is_pinned or not set(whole.versions) < set(same_scores):
        return own
    served = _judge_segment(subject, same_scores, _tenures(subject, same_scores), segment)
    drift = served.assessment.drift
    if not drift.alarmed or drift.deviation is None:
        return own
    fits = subject.fits(same_scores)
    parts = [(fit.calibrator, _segment_labels(subject, each, segment)) for each, fit in fits.items()]
    repaired = is_put_right(drift.deviation, parts, subject.version.calibrator, subject.policy.tolerance)
    return own if repaired else replace(served, outlasts_recalibration=True)


def _segment_labels(subject: Subject, version: int, segment: int) -> Counts:
    sides = Counts.by_side(_segment_record(subject, (version,), segment).days, None, subject.policy)
    unflagged, flagged = labels_that_count(
        sides, subject.maturity.in_whole_days(subject.as_of), subject.policy
    )
    return unflagged + flagged


def _segment_record(subject: Subject, versions: Versions, segment: int) -> Record:
    """A segment's days cannot be cut at an hour, so one that `as_of` or a cut-off falls in must wait."""
    record = subject.segment_record(versions, segment)
    if subject.stated_as_of is None:
        return record
    return replace(record, days=record.days.between(None, subject.today))


def _judge_segment(
    subject: Subject, versions: Versions, pool: tuple[ServingPeriod, ...], segment: int
) -> Judgement:
    earlier = (subject.served.keys() & subject.lineage.ancestry(max(versions))) - set(versions)
    assessment = assess(
        _segment_record(subject, versions, segment).days,
        None,
        subject.reference,
        subject.policy,
        subject.as_of,
        segments=len(subject.segments),
        maturity=subject.maturity.in_whole_days(subject.as_of),
        pool=pool,
        predecessors=subject.segment_record(tuple(earlier), segment).days if earlier else None,
    )
    return Judgement(versions, pool, assessment)


def fallen_ranking(subject: Subject, judgement: Judgement) -> RankingFall | None:
    """Against the estimator's first fit, since a recalibration cannot bring a ranking back."""
    first = subject.version.scores_of
    if (fit := subject.fits((first,)).get(first)) is None or fit.ranking is None:
        return None
    versions = subject.own
    for number in reversed(subject.lineage.activations):
        # Until a recalibration has predictions of its own, the same scores' earlier ones speak for it.
        if subject.record(versions).totals[..., Sum.COUNT].sum() >= FEWEST_PREDICTIONS or subject.is_pinned:
            break
        if subject.lineage.summaries[number].scores_of == first:
            versions = subject.that_served(subject.lineage.twins(number), number)
    found = (judgement if judgement.versions == versions else _judge(subject, versions)).assessment
    overlap = float(found.drift.overlap[-1]) if len(found.drift.overlap) else 1.0
    served = subject.fits(versions[:1]).get(versions[0], fit)
    return find_ranking_fall(found.labels, overlap, served.reference, fit.ranking)


def stopped_predictions(subject: Subject) -> Stopped | None:
    """Of the whole model, whichever version answered."""
    end = max((end for _, end in subject.served.values()), default=0)
    if subject.as_of - end < SHORTEST_PAUSE:
        return None  # without reading the rhythm
    starts = subject.record(tuple(subject.served)).starts
    return find_stopped(np.unique(starts // DAY * DAY), subject.as_of)


def stale_feed(subject: Subject) -> Stale | None:
    last = last_outcome(subject.feed)
    if last is not None and subject.as_of - last <= min(WEEK, subject.policy.stale_after or WEEK):
        return None  # without reading every version's history
    record = subject.record(tuple(subject.served))
    return find_stale(subject.feed, record.days, subject.policy, subject.as_of, record.hours)


def _tenures(subject: Subject, versions: Versions) -> tuple[ServingPeriod, ...]:
    starts = subject.record(versions).starts
    read = tuple(
        n for n in versions if n in subject.served and len(starts) and subject.served[n][1] > starts[0]
    )
    return tuple(
        ServingPeriod(fit.reference, *subject.served[number]) for number, fit in subject.fits(read).items()
    )


def _judge(subject: Subject, versions: Versions) -> Judgement:
    record = subject.record(versions)
    pool = () if versions == subject.own else _tenures(subject, versions)
    is_own = subject.version.number in versions or not pool
    assessment = assess(
        record.days,
        record.hours,
        subject.reference if is_own else pool[-1].reference,
        subject.policy,
        subject.as_of,
        feed=subject.feed,
        maturity=subject.maturity,
        pool=pool,
        predecessors=subject.record(subject.lineage.ancestry(max(versions))).days,
    )
    return Judgement(versions, pool, assessment)
