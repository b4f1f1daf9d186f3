"""The reasons that are about the traffic and its feed. A reason that does not hold is None."""

from typing import Literal, NamedTuple

import numpy as np

from calibrant.analysis.health.assessment import ModelAssessment, assess_segment, assess_versions
from calibrant.analysis.health.explanation import Actionable
from calibrant.analysis.health.lineage import Versions
from calibrant.analysis.health.snapshot import Segment, Snapshot
from calibrant.analysis.health.wording import counted, date, describe, duration, listed, percent
from calibrant.analysis.tracking.history import without_corrections
from calibrant.domain.tally import Sum
from calibrant.domain.times import DAY
from calibrant.domain.version import Version
from calibrant.schemas.health import Reason
from calibrant.stats.capacity import Flagging, exceeds
from calibrant.stats.drift.base_rate import Shift
from calibrant.stats.drift.deviation import Deviation
from calibrant.stats.drift.feed import SHORTEST_PAUSE, find_stale, find_stopped, find_unmatched
from calibrant.stats.drift.separation import FEWEST_PREDICTIONS, find_ranking_fall
from calibrant.values.subject import Subject

Cause = Literal["case_mix", "miscalibration", "both"]
_MINOR = 1 / 3  # a part this much smaller than the other is not worth naming as a cause


class SegmentAlarm(NamedTuple):
    tag: str
    deviation: Deviation
    recovering: bool

    @property
    def chi_square(self) -> float:
        """Pearson's statistic ranks the segments, which the evidence cannot, since it is capped."""
        found = self.deviation
        return (found.observed - found.expected) ** 2 / max(found.expected * (1 - found.mean_score), 1)


Drifting = list[SegmentAlarm]


def segment_alarm(snapshot: Snapshot, versions: Versions, segment: Segment) -> SegmentAlarm | None:
    drift = assess_segment(snapshot, versions, segment).drift
    if not drift.alarmed or drift.deviation is None:
        return None
    return SegmentAlarm(segment.tag, drift.deviation, drift.state == "recovering")


def furthest_off(drifting: Drifting) -> SegmentAlarm | None:
    """Of the segments that are not recovering."""
    lasting = (alarm for alarm in drifting if not alarm.recovering)
    return max(lasting, key=lambda alarm: alarm.chi_square, default=None)


def find_warnings(
    snapshot: Snapshot, assessment: ModelAssessment, drifting: Drifting, week: Flagging | None
) -> list[Reason | None]:
    """These are about all traffic only: a segment, for one, has no fitted base rate to leave."""
    return [
        _predictions_stopped(snapshot),
        ranking_fell(snapshot, assessment),
        _base_rate_shift(assessment.base_rate_shift, snapshot.version, snapshot.subject),
        _score_shift(assessment.score_shift, snapshot.subject),
        _segment_drift(drifting, snapshot.subject),
        _unmatched_outcomes(snapshot),
        _over_capacity(snapshot.version, week),
    ]


def ranking_fell(snapshot: Snapshot, assessment: ModelAssessment) -> Reason | None:
    """Compares with the estimator's first fit, since a recalibration cannot bring a ranking back."""
    first, lineage, versions = snapshot.version.scores_of, snapshot.lineage, snapshot.own
    if (fit := snapshot.fits.get(first)) is None or fit.ranking is None:
        return None
    for number in reversed(lineage.activations):
        # Until a recalibration has predictions of its own, the same scores' earlier ones speak for it.
        if snapshot.is_pinned or snapshot.record(versions).totals[..., Sum.COUNT].sum() >= FEWEST_PREDICTIONS:
            break
        if lineage.summaries[number].scores_of == first:
            versions = lineage.with_same_probabilities(number)
    found = assessment if assessment.versions == versions else assess_versions(snapshot, versions)
    overlap = float(found.drift.overlap[-1]) if len(found.drift.overlap) else 1.0
    reference = snapshot.fits.get(versions[0], fit).reference
    labels = list(map(without_corrections(snapshot, found.versions), found.labels))
    if (fall := find_ranking_fall(labels, overlap, reference, fit.ranking)) is None:
        return None
    now = f"the labels show an AUC of {fall.auc:.2f}"
    if not fall.by_labels:
        now = f"the scores lie so close together that, if true, they have an AUC of {fall.auc:.2f}"
    apart = "its right answers from its wrong ones" if snapshot.subject.many else "the classes apart"
    return Actionable(
        code="ranking_fell",
        detail=f"Since {date(fall.since)} or earlier, {now}, against {fall.fitted_auc:.2f} when fitted. "
        f"The model tells {apart} less well, even if its probabilities are true.",
        advice="Look for an input that has gone missing or constant; if there is none, retrain. "
        "Recalibrating cannot bring a ranking back.",
        action="report",
    )


def _predictions_stopped(snapshot: Snapshot) -> Reason | None:
    """Looks at the whole model, whichever version answered."""
    versions = tuple(snapshot.lineage.served)
    if snapshot.as_of - snapshot.lineage.served_until(versions) < SHORTEST_PAUSE:
        return None
    days = np.unique(snapshot.record(versions).starts // DAY * DAY)
    if (stopped := find_stopped(days, snapshot.as_of)) is None:
        return None
    return Reason(
        code="predictions_stopped",
        detail=f"No prediction has been made since {date(stopped.last_day)}, and their rhythm explains a "
        f"pause of only {duration(stopped.allowed)}. The rest of this verdict is about the time before.",
        advice="Check the application that calls /predict. If the model is retired, delete it.",
    )


def cause_of(shift: Shift) -> Cause:
    mix, error = abs(shift.case_mix), abs(shift.miscalibration or 0.0)
    return "case_mix" if error <= _MINOR * mix else "miscalibration" if mix <= _MINOR * error else "both"


def _base_rate_shift(shift: Shift | None, version: Version, subject: Subject) -> Reason | None:
    if shift is None or shift.observed is None:
        return None
    if version.calibrator.correction and cause_of(shift) == "miscalibration":
        return None  # that is the fitted model's error, and the test of calibration judges the corrected one
    predicted = percent(shift.predicted)
    why = {
        "case_mix": f"The model predicted {predicted}, so this is case mix, not an error.",
        "miscalibration": f"The model still predicted {predicted}, so this is miscalibration, not case mix.",
        "both": f"The model predicted {predicted}: that much is case mix, and the rest is miscalibration.",
    }[cause_of(shift)]
    harmless = "Nothing to repair; the number of flags moves with it."
    return Reason(
        code="base_rate_shift",
        detail=f"Since {date(shift.since)}, the {subject.base_rate} has been {percent(shift.observed)}, "
        f"against {percent(shift.fitted)} when fitted. {why}",
        advice=harmless if cause_of(shift) == "case_mix" else None,
    )


def _score_shift(shift: Shift | None, subject: Subject) -> Reason | None:
    if shift is None:
        return None
    return Reason(
        code="score_shift",
        detail=f"Since {date(shift.since)}, the mean probability{' of the top class' * subject.many} has "
        f"been {percent(shift.predicted)}, against {percent(shift.fitted)} when fitted. "
        "The cases have changed, or an input has broken.",
        advice="If no change in traffic explains it, check the inputs. Only labels can show miscalibration.",
    )


def _segment_drift(drifting: Drifting, subject: Subject) -> Reason | None:
    """Names first the segment whose cases are furthest off, and last those that are recovering."""
    if not drifting:
        return None
    drifting = sorted(drifting, key=lambda alarm: (alarm.recovering, -alarm.chi_square, alarm.tag))
    worst, others = drifting[0], [alarm.tag + " (recovering)" * alarm.recovering for alarm in drifting[1:]]
    since, what = date(worst.deviation.since), describe(worst.deviation, subject)
    detail = f"In {worst.tag}, since {since}, {what}."
    if worst.recovering:  # in the first sentence, which is all that a summary quotes
        detail = f"In {worst.tag}, in an episode from {since}, {what}; it is recovering."
    if others:
        detail += f" Also in drift: {listed(others)}."
    advice, options = "Look at the segment.", {"segment": worst.tag}
    return Actionable(code="segment_drift", detail=detail, advice=advice, action="health", options=options)


def outcomes_stopped(snapshot: Snapshot) -> Reason | None:
    record = snapshot.record(tuple(snapshot.lineage.served))
    if not (stale := find_stale(snapshot.feed, record.days, snapshot.policy, snapshot.as_of, record.hours)):
        return None
    silence = "No outcome has ever arrived"
    if stale.last_outcome is not None:
        silence = (
            f"No outcome has been observed since {date(stale.last_outcome)} "
            f"(the limit is {duration(stale.allowed)})"
        )
    return Reason(
        code="outcomes_stopped",
        detail=f"{silence}, though {counted(stale.overdue, 'prediction')} fell due. Drift would go unseen.",
        advice="Check the job that sends outcomes. If such pauses are normal, raise the limit with "
        "`stale_after`.",
    )


def _unmatched_outcomes(snapshot: Snapshot) -> Reason | None:
    if (unmatched := find_unmatched(snapshot.feed, snapshot.as_of)) is None:
        return None
    return Reason(
        code="unmatched_outcomes",
        detail=f"{unmatched.pending:,} of the {unmatched.pending + unmatched.matched:,} outcomes observed "
        f"since {date(unmatched.since)} name an id that this model has not predicted.",
        advice="Check that outcomes name this model and carry its ids exactly, leading zeros and all.",
    )


def _over_capacity(version: Version, week: Flagging | None) -> Reason | None:
    """Holds if the version's latest week flagged or reviewed clearly more than a cap in its rule."""
    if week is None or not week.predictions:
        return None
    rule, (since, predictions, flagged, days, reviewed), rows = version.rule, week, version.reference.rows
    rate, daily, reviews = rule.max_flag_rate, rule.max_flags_per_day, rule.max_reviews_per_day
    if rate is not None and exceeds(flagged, rate * predictions, predictions, rows):
        excess = f"{percent(flagged / predictions)} of cases were flagged, against a cap of {percent(rate)}"
    elif daily is not None and exceeds(flagged, daily * days, predictions, rows):
        excess = f"{counted(flagged / days, 'case')} a day were flagged, against a cap of {daily:,g}"
    elif reviews is not None and exceeds(reviewed, reviews * days, predictions, rows):
        excess = f"{counted(reviewed / days, 'case')} a day went to review, against a cap of {reviews:,g}"
    else:
        return None
    return Actionable(
        code="over_capacity",
        detail=f"Since {date(since)}, {excess}.",
        advice="Choose the threshold again on recent predictions.",
        action="threshold",
        options={name: f"{value:.15g}" for name, value in rule.numbers.items()},
    )
