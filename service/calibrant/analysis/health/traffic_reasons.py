"""The reasons that are about the traffic and its feed, and not about calibration, in words."""

from collections.abc import Sequence
from typing import Literal

from calibrant.analysis.health.explanation import health_command, report_command
from calibrant.analysis.health.judgement import SegmentAlarm
from calibrant.analysis.health.wording import (
    counted,
    date,
    describe,
    duration,
    percent,
)
from calibrant.operations.monitoring.capacity import Excess
from calibrant.operations.monitoring.subject import Subject
from calibrant.schemas.health import Reason
from calibrant.stats.drift.base_rate import Shift
from calibrant.stats.drift.feed import Stale, Stopped, Unmatched
from calibrant.stats.drift.separation import RankingFall

Cause = Literal["case_mix", "miscalibration", "both"]
_MINOR = 1 / 3  # a part this much smaller than the other is not worth naming as a cause
_SEGMENTS_NAMED = 3


def ranking_fell(subject: Subject, fall: RankingFall) -> Reason:
    now = f"the labels show an AUC of {fall.auc:.2f}"
    if not fall.by_labels:
        now = f"the scores lie so close together that, if true, they have an AUC of {fall.auc:.2f}"
    return Reason(
        code="ranking_fell",
        detail=f"Since {date(fall.since)} or earlier, {now}, against {fall.fitted_auc:.2f} when fitted. "
        "The model tells the classes apart less well, even if its probabilities are true.",
        advice="Look for an input that has gone missing or constant; if there is none, retrain. "
        "Recalibrating cannot bring a ranking back.",
        command=report_command(subject),
    )


def predictions_stopped(stopped: Stopped) -> Reason:
    return Reason(
        code="predictions_stopped",
        detail=f"No prediction has been made since {date(stopped.last_day)}, and their rhythm explains a "
        f"pause of only {duration(stopped.allowed)}. The rest of this verdict is about the time before.",
        advice="Check the application that calls /predict. If the model is retired, delete it.",
    )


def cause_of(shift: Shift) -> Cause:
    mix, error = abs(shift.case_mix), abs(shift.miscalibration or 0.0)
    return "case_mix" if error <= _MINOR * mix else "miscalibration" if mix <= _MINOR * error else "both"


def base_rate_shift(shift: Shift, observed: float) -> Reason:
    predicted = percent(shift.predicted)
    why = {
        "case_mix": f"The model predicted {predicted}, so this is case mix, not an error.",
        "miscalibration": f"The model still predicted {predicted}, so this is miscalibration, not case mix.",
        "both": f"The model predicted {predicted}: that much is case mix, and the rest is miscalibration.",
    }[cause_of(shift)]
    harmless = "Nothing to repair; the number of flags moves with it."
    return Reason(
        code="base_rate_shift",
        detail=f"Since {date(shift.since)}, the base rate has been {percent(observed)}, against "
        f"{percent(shift.fitted)} when fitted. {why}",
        advice=harmless if cause_of(shift) == "case_mix" else None,
    )


def score_shift(shift: Shift) -> Reason:
    return Reason(
        code="score_shift",
        detail=f"Since {date(shift.since)}, the mean probability has been {percent(shift.predicted)}, "
        f"against {percent(shift.fitted)} when fitted. The cases have changed, or an input has broken.",
        advice="If no change in traffic explains it, check the inputs. Only labels can show miscalibration.",
    )


def segment_drift(subject: Subject, drifting: Sequence[SegmentAlarm]) -> Reason:
    worst, others = drifting[0], [alarm.tag + " (recovering)" * alarm.recovering for alarm in drifting[1:]]
    since, what = date(worst.deviation.since), describe(worst.deviation)
    detail = f"In {worst.tag}, since {since}, {what}."
    if worst.recovering:  # in the first sentence, which is all that a summary quotes
        detail = f"In {worst.tag}, for a spell from {since}, {what}; it is recovering."
    if others:
        unnamed = f" and {len(others) - _SEGMENTS_NAMED} more" if len(others) > _SEGMENTS_NAMED else ""
        detail += f" Also in drift: {', '.join(others[:_SEGMENTS_NAMED])}{unnamed}."
    return Reason(
        code="segment_drift",
        detail=detail,
        advice="Look at the segment.",
        command=health_command(subject, worst.tag),
    )


def outcomes_stopped(subject: Subject, stale: Stale) -> Reason:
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
        f"calibrant policy {subject.model.name} --stale-after.",
    )


def unmatched_outcomes(unmatched: Unmatched) -> Reason:
    return Reason(
        code="unmatched_outcomes",
        detail=f"{unmatched.pending:,} of the {unmatched.pending + unmatched.matched:,} outcomes observed "
        f"since {date(unmatched.since)} name an id that this model has not predicted.",
        advice="Check that outcomes name this model and carry its ids exactly, leading zeros and all.",
    )


def over_capacity(subject: Subject, excess: Excess) -> Reason:
    if excess.cap == "max_flag_rate":
        flagged = (
            f"{percent(excess.actual)} of cases were flagged, against a cap of {percent(excess.allowed)}"
        )
    else:
        flagged = f"{counted(excess.actual, 'case')} a day were flagged, against a cap of {excess.allowed:,g}"
    rule = subject.version.rule
    options = "".join(
        f" --{name.replace('_', '-')} {value:.15g}"
        for name in ("fp_cost", "fn_cost", "max_flag_rate", "max_flags_per_day")
        if (value := getattr(rule, name)) is not None
    )
    return Reason(
        code="over_capacity",
        detail=f"Since {date(excess.since)}, {flagged}.",
        advice="Choose the threshold again on recent predictions.",
        command=f"calibrant threshold {subject.model.name}{options}",
    )
