"""What the test of calibration found, in words for the person on call, and what to do next."""

from typing import Literal

from calibrant.analysis.health.assessment import ModelAssessment
from calibrant.analysis.health.classes import also_in_drift, classes_judged
from calibrant.analysis.health.snapshot import Snapshot
from calibrant.analysis.health.wording import (
    counted,
    date,
    describe,
    diagnose,
    may_be_chance,
    moment,
    percent,
    seen_and_expected,
    version_range,
)
from calibrant.schemas.health import Reason
from calibrant.stats.drift.deviation import Deviation

_WELL_COVERED = 0.9  # with fewer labels than this, the missing ones could explain a drift
SIDES = ("cases under the threshold", "flagged cases")
_WIDER = 1.05  # a band so much wider than the tolerance is worth a word
_HARMLESS = "Nothing changes until you promote the result."


Action = Literal["health", "outcomes", "policy", "recalibrate", "report", "shadow", "threshold"]


class Actionable(Reason):
    """A reason with the next step as values, from which a front end can spell a command."""

    action: Action | None
    options: dict[str, str] = {}


def all_clear(snapshot: Snapshot, assessment: ModelAssessment) -> str:
    days, episodes = assessment.drift.days, assessment.drift.episodes
    first = episodes[-1].end if episodes and episodes[-1].end is not None else days[0]
    judged = assessment.judged.between(first, None)
    positives = seen_and_expected(judged.positives.sum(), judged.labelled_sum.sum())
    span = date(first) if first == days[-1] else f"{date(first)} to {date(days[-1])}"
    earlier = " An earlier drift had cleared by then." if episodes else ""
    return (
        f"No evidence of drift in {counted(judged.labelled.sum(), 'label')} for predictions of {span} "
        f"({assessment.subject.positives}: {positives}).{classes_judged(assessment)}{earlier}"
        + scope_of(snapshot, assessment)
    )


def miscalibrated(snapshot: Snapshot, assessment: ModelAssessment, deviation: Deviation) -> Reason:
    drift, subject = assessment.drift, assessment.subject
    when = f"Since {moment(deviation.since)}"
    if drift.state == "recovering":
        last_high = drift.days[drift.daily_evidence >= drift.alarm_at]
        when = f"From {moment(deviation.since)} to {date(last_high[-1])}" if len(last_high) else when
    elif len(drift.days) and deviation.since == drift.days[0] and not deviation.from_first_day:
        when += " or earlier"
    detail = f"{when}, {describe(deviation, subject, lower_bound=drift.early_warning)}."
    if drift.state == "recovering":
        detail += " The error has clearly shrunk since; the alarm clears after a calm week of labels."
    else:
        detail += f" The {subject.probabilities} are {diagnose(deviation)}."
    if deviation.from_first_day:
        detail += " They have been wrong from the first labelled day: the fit never matched live traffic."
    if drift.band > _WIDER * snapshot.policy.tolerance:
        detail += f" The fit was small, but that explains only an error of {drift.band:.2f} times the odds."
    if drift.early_warning:
        detail += f" These labels are not mature yet, but late ones can only add {subject.positives}."
    advice, action = _repair(snapshot, assessment, deviation)
    detail += also_in_drift(assessment) + scope_of(snapshot, assessment)
    options = {"segment": assessment.tag} if assessment.tag else {}
    if subject.class_name is not None and action == "report":
        options["class"] = subject.class_name
    return Actionable(
        code="miscalibrated",
        detail=detail,
        advice=advice,
        action=action,
        options=options,
        class_name=subject.class_name,
    )


def _repair(snapshot: Snapshot, assessment: ModelAssessment, deviation: Deviation) -> tuple[str, Action]:
    if assessment.tag is not None:
        repair = "make its tag" if assessment.subject.many else "recalibrate by its tag, or make that"
        return f"Check this segment's inputs, then {repair} a feature.", "health"
    if assessment.drift.state == "recovering":
        return "Wait, since recalibrating now would fit an episode that may be over.", "report"
    if assessment.is_due_to_unknown_class:
        return "Outcomes of an unknown class explain much of this, so see to those first.", "report"
    if snapshot.policy.auto_recalibrate and not snapshot.is_pinned:
        advice = (
            "Tracking is on, and corrects this a step a day unless it is paused. Rule out broken inputs or "
            "labels. The alarm clears after a calm week of labels."
        )
        return advice, "report"
    if assessment.drift.early_warning:
        advice = "Find what changed in the traffic or the inputs. Recalibrate once these labels are mature."
        return advice, "report"
    if assessment.versions != snapshot.own:
        advice = (
            f"Rule out broken inputs or labels. Version {snapshot.version.number} has too few labels to be "
            "recalibrated: unless its fit rows cover this episode, fit another on newer ones."
        )
        return advice, "report"
    advice = f"Rule out broken inputs or labels, then recalibrate. {_HARMLESS}"
    if deviation.from_first_day:
        advice = (
            "Check that the fit rows were like live traffic (not resampled, no leaked feature), then "
            f"recalibrate. {_HARMLESS}"
        )
    share, side = assessment.coverage.share, assessment.coverage.unchecked
    if share is not None and side and not side.treated:
        share /= max(1 - side.share, share, 1e-9)  # of the cases that were judged
    if snapshot.policy.missing_label == "negative":
        if deviation.direction == "lower":
            advice = f"Missing labels count as negatives, so first check that all positives arrive. {advice}"
    elif share is not None and share < _WELL_COVERED:
        advice = (
            f"Only {percent(share)} of the judged cases have a label; if one class is reported sooner or "
            f"more often, set the label policy instead. {advice}"
        )
    return advice, "recalibrate"


def small_fit(snapshot: Snapshot, assessment: ModelAssessment, deviation: Deviation) -> Reason:
    return Actionable(
        code="small_fit",
        detail=f"Since {moment(deviation.since)}, {describe(deviation, assessment.subject)}. That is beyond "
        f"the tolerance of {snapshot.policy.tolerance:g}, but nothing need have drifted: the fit was small "
        f"enough to be so far off. Its own error could be {assessment.drift.band:.2f} times the odds for a "
        f"typical case, and more at unusual scores.{scope_of(snapshot, assessment)}",
        advice=f"Recalibrate on these labels. {_HARMLESS}",
        action="recalibrate",
        class_name=assessment.subject.class_name,
    )


def suspected(snapshot: Snapshot, assessment: ModelAssessment, deviation: Deviation) -> Reason:
    drift = assessment.drift
    return Reason(
        code="suspected",
        detail=f"Since {moment(deviation.since)}, {describe(deviation, assessment.subject)}. "
        + may_be_chance(drift)
        + scope_of(snapshot, assessment),
        advice="Nothing to repair yet; further labels will settle it.",
        class_name=assessment.subject.class_name,
    )


def unchecked_cases(assessment: ModelAssessment) -> str:
    """Returns a space and a sentence on the cases that the verdict leaves out, if there are any."""
    if (unchecked := assessment.coverage.unchecked) is None:
        return ""
    if unchecked.side is None:
        lowest, highest = map(percent, unchecked.score_range)
        why = f"only those scored {lowest} to {highest} have labels"
    else:
        side, reports = SIDES[unchecked.side], unchecked.reports
        why = {
            "one_class": f"only {'some outcomes are' if assessment.subject.many else 'one class is'} "
            f"reported for {side}",
            "immature": f"the labels of {side} are not mature",
        }.get(
            assessment.maturity.sides[unchecked.side].state,
            f"{side} have {'hardly any' if reports.positives + reports.negatives else 'no'} labels",
        )
        why = f"{side} are treated" if unchecked.treated else why
    return f" {percent(unchecked.share)} of cases are not checked: {why}."


def scope_of(snapshot: Snapshot, assessment: ModelAssessment) -> str:
    """Returns sentences on what was judged, where that is not simply the version's mature labels."""
    scope = unchecked_cases(assessment)
    if assessment.outlasts_recalibration:
        scope += f" The recalibration in version {snapshot.version.number} does not put this segment right."
    elif assessment.versions != snapshot.own:
        scope += (
            f" Version {snapshot.version.number} has too few mature labels of its own, so this judges "
            f"{version_range(assessment.versions)}."
        )
    for since, until in assessment.maturity.incomplete[-1:]:
        scope += (
            f" Predictions of {date(since)} to {date(until)} are left out until the outcomes that the feed "
            "missed then are sent, with their observed_at."
        )
    return scope
