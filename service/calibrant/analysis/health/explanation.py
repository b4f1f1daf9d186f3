"""What the test of calibration found, in words for the person on call, and what to do next."""

import shlex

from calibrant.analysis.health.judgement import Judgement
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
from calibrant.operations.monitoring.subject import Subject
from calibrant.schemas.health import Reason
from calibrant.stats.drift.deviation import Deviation

_WELL_COVERED = 0.9  # with fewer labels than this, the missing ones could explain a drift
SIDES = ("cases under the threshold", "flagged cases")
_WIDER = 1.05  # a band so much wider than the tolerance is worth a word
_HARMLESS = "Nothing changes until you promote the result."


def all_clear(subject: Subject, judgement: Judgement) -> str:
    days, episodes = judgement.assessment.drift.days, judgement.assessment.drift.episodes
    first = episodes[-1].end if episodes and episodes[-1].end is not None else days[0]
    judged = judgement.assessment.judged.between(first, None)
    positives = seen_and_expected(judged.positives.sum(), judged.labelled_sum.sum())
    span = date(first) if first == days[-1] else f"{date(first)} to {date(days[-1])}"
    earlier = " An earlier drift had cleared by then." if episodes else ""
    return (
        f"No evidence of drift in {counted(judged.labelled.sum(), 'label')} for predictions of {span} "
        f"(positives: {positives}).{earlier}{scope_of(subject, judgement)}"
    )


def miscalibrated(subject: Subject, judgement: Judgement, deviation: Deviation, tag: str | None) -> Reason:
    drift = judgement.assessment.drift
    when = f"Since {moment(deviation.since)}"
    if drift.state == "recovering":
        last_high = drift.days[drift.daily_evidence >= drift.alarm_at]
        when = f"From {moment(deviation.since)} to {date(last_high[-1])}" if len(last_high) else when
    elif len(drift.days) and deviation.since == drift.days[0] and not deviation.from_first_day:
        when += " or earlier"
    detail = f"{when}, {describe(deviation, lower_bound=drift.early_warning)}."
    if drift.state == "recovering":
        detail += " The error has clearly shrunk since; the alarm clears after a calm week of labels."
    else:
        detail += f" The probabilities are {diagnose(deviation)}."
    if deviation.from_first_day:
        detail += " They have been wrong from the first labelled day: the fit never matched live traffic."
    if drift.band > _WIDER * subject.policy.tolerance:
        detail += f" The fit was small, but that explains only an error of {drift.band:.2f} times the odds."
    if drift.early_warning:
        detail += " These labels are not mature yet, but late ones can only add positives."
    advice, command = _repair(subject, judgement, deviation, tag)
    return Reason(
        code="miscalibrated", detail=detail + scope_of(subject, judgement), advice=advice, command=command
    )


def _repair(subject: Subject, judgement: Judgement, deviation: Deviation, tag: str | None) -> tuple[str, str]:
    assessment = judgement.assessment
    if tag is not None:
        advice = "One calibrator serves all segments: check its inputs, or make it a feature."
        return advice, health_command(subject, tag)
    if assessment.drift.state == "recovering":
        return "Wait, since recalibrating now would fit a spell that may be over.", report_command(subject)
    if assessment.drift.early_warning:
        advice = "Find what changed in the traffic or the inputs. Recalibrate once these labels are mature."
        return advice, report_command(subject)
    if judgement.versions != subject.own:
        advice = (
            f"Rule out broken inputs or labels. Version {subject.version.number} has too few labels to be "
            "recalibrated: unless its fit rows cover this spell, fit another on newer ones."
        )
        return advice, report_command(subject)
    advice = f"Rule out broken inputs or labels, then recalibrate. {_HARMLESS}"
    if deviation.from_first_day:
        advice = (
            "Check that the fit rows were like live traffic (not resampled, no leaked feature), then "
            f"recalibrate. {_HARMLESS}"
        )
    share, side = assessment.coverage.share, assessment.coverage.unchecked
    if share is not None and side and not side.treated:
        share /= max(1 - side.share, share, 1e-9)  # of the cases that were judged
    if subject.policy.missing_label == "negative":
        if deviation.direction == "lower":
            advice = f"Missing labels count as negatives, so first check that all positives arrive. {advice}"
    elif share is not None and share < _WELL_COVERED:
        advice = (
            f"Only {percent(share)} of the judged cases have a label; if one class is reported sooner or "
            f"more often, set the label policy instead. {advice}"
        )
    return advice, f"calibrant recalibrate {subject.model.name}"


def small_fit(subject: Subject, judgement: Judgement, deviation: Deviation) -> Reason:
    return Reason(
        code="small_fit",
        detail=f"Since {moment(deviation.since)}, {describe(deviation)}. That is beyond the tolerance of "
        f"{subject.policy.tolerance:g}, but nothing need have drifted: the fit was small enough to be so far "
        f"off. Its own error could be {judgement.assessment.drift.band:.2f} times the odds for a typical "
        f"case, and more at unusual scores.{scope_of(subject, judgement)}",
        advice=f"Recalibrate on these labels. {_HARMLESS}",
        command=f"calibrant recalibrate {subject.model.name}",
    )


def suspected(subject: Subject, judgement: Judgement, deviation: Deviation) -> Reason:
    drift = judgement.assessment.drift
    return Reason(
        code="suspected",
        detail=f"Since {moment(deviation.since)}, {describe(deviation)}. {may_be_chance(drift)}"
        + scope_of(subject, judgement),
        advice="Nothing to repair yet; further labels will settle it.",
    )


def unchecked_cases(judgement: Judgement) -> str:
    """A space and a sentence on the cases that the verdict leaves out, or nothing if there are none."""
    if (unchecked := judgement.assessment.coverage.unchecked) is None:
        return ""
    if unchecked.side is None:
        lowest, highest = map(percent, unchecked.score_range)
        why = f"only those scored {lowest} to {highest} have labels"
    else:
        side, reports = SIDES[unchecked.side], unchecked.reports
        why = {
            "one_class": f"only one class is reported for {side}",
            "immature": f"the labels of {side} are not mature",
        }.get(
            judgement.assessment.maturity.sides[unchecked.side].state,
            f"{side} have {'hardly any' if reports.positives + reports.negatives else 'no'} labels",
        )
        why = f"{side} are treated" if unchecked.treated else why
    return f" {percent(unchecked.share)} of cases are not checked: {why}."


def scope_of(subject: Subject, judgement: Judgement) -> str:
    """Sentences on what was judged, where that is not simply the version's mature labels."""
    scope = unchecked_cases(judgement)
    if judgement.outlasts_recalibration:
        scope += f" The recalibration in version {subject.version.number} does not put this segment right."
    elif judgement.versions != subject.own:
        scope += (
            f" Version {subject.version.number} has too few mature labels of its own, so this judges "
            f"{version_range(judgement.versions)}."
        )
    for since, until in judgement.assessment.maturity.incomplete[-1:]:
        scope += (
            f" Predictions of {date(since)} to {date(until)} are left out until the outcomes that the feed "
            "missed then are sent, with their observed_at."
        )
    return scope


def health_command(subject: Subject, tag: str) -> str:
    return f"calibrant health {subject.model.name} --segment {shlex.quote(tag)}"


def report_command(subject: Subject) -> str:
    return f"calibrant report {subject.model.name} --out report.html"
