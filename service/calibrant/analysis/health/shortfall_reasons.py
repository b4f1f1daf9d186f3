"""Why there is no verdict yet, in words, and what would bring one."""

import math

from calibrant.analysis.health.assessment import ModelAssessment
from calibrant.analysis.health.explanation import SIDES, Action, Actionable, scope_of
from calibrant.analysis.health.snapshot import Snapshot
from calibrant.analysis.health.wording import counted, duration, too_few
from calibrant.domain.times import DAY, format_duration
from calibrant.schemas.health import Reason
from calibrant.stats.drift.calibration import ENOUGH_INFORMATION

_MOST_POSITIVES = 0.85  # of those expected; with fewer, silence as a negative would read as a fall


def few_labels(snapshot: Snapshot, assessment: ModelAssessment) -> Reason:
    coverage, labelled = assessment.coverage, assessment.judged.labelled.sum()
    waiting = coverage.mature + coverage.immature
    if labelled:
        detail = too_few(labelled, assessment.information)
        return Reason(code="few_labels", detail=detail + scope_of(snapshot, assessment))
    if waiting:
        return Actionable(
            code="few_labels",
            detail=f"No outcome has arrived yet for {counted(waiting, 'prediction')}.",
            advice="Send outcomes to POST /outcomes, or import a file of ids and labels.",
            action="outcomes",
        )
    if coverage.treated:
        return Reason(code="few_labels", detail="Every case so far was treated, so none can be judged.")
    detail = f"Version {snapshot.version.number} has no predictions to judge yet."
    if snapshot.is_past:
        detail += " With as_of, a verdict reads whole hours only."
    return Reason(code="few_labels", detail=detail)


def labels_immature(snapshot: Snapshot, assessment: ModelAssessment) -> Reason:
    maturity, coverage = assessment.maturity, assessment.coverage
    have = f"{coverage.immature_reported:,} of {counted(coverage.immature, 'prediction')} have a label"
    if maturity.stated:
        detail = f"{have}, but none is mature: the policy waits {duration(maturity.age)}."
        detail += " Predictions mature by whole UTC days, and today's by whole hours."
        if maturity.cutoff < snapshot.as_of - maturity.age - DAY:
            detail = (
                f"{have}, too few to tell a fall from a feed that has stopped. The missing ones will count "
                "as negatives once a newer outcome arrives."
            )
        return Reason(code="labels_immature", detail=detail)
    # A guessed maturity that is too short would raise a false alarm, so none is offered while a class lags.
    reports = coverage.reports
    rarer = min(reports.expected, reports.positives + reports.negatives - reports.expected)
    gap = abs(reports.positives - reports.expected)
    is_even = rarer >= ENOUGH_INFORMATION and gap <= 2 * math.sqrt(rarer)
    return Actionable(
        code="labels_immature",
        detail=f"{have}, and early labels may favour one class. None counts until the rest arrive or the "
        "share settles. That takes 45 days, or longer while one class seems to be held back. "
        f"The maturity is {duration(maturity.age)} for now.",
        advice="For a verdict sooner, state how long the slowest labels take with `label_maturity`; "
        "0d for a random sample.",
        action="policy" if is_even else None,
        options={"label_maturity": "0d"},
    )


def one_class_reported(snapshot: Snapshot, assessment: ModelAssessment) -> Reason:
    maturity, coverage = assessment.maturity, assessment.coverage
    whose, reports = "The labels", coverage.reports
    if (unchecked := coverage.unchecked) and unchecked.side is not None:
        whose, reports = f"The latest month's labels of {SIDES[unchecked.side]}", unchecked.reports
    if assessment.subject.many:
        others = "of another class" if assessment.subject.class_name else "wrong ones"
        return Reason(
            code="one_class_reported",
            detail=f"{whose} show {reports.positives:,.0f} {assessment.subject.positives} and "
            f"{reports.negatives:,.0f} {others}, and other cases have none: whether a case gets a label "
            "seems to depend on its class, or on whether the model was right.",
            advice="Send the true class of every case or of a random sample, and not only corrections. If "
            "the rest only come later, state how long with `label_maturity`.",
        )
    detail = (
        f"{whose} are {counted(reports.positives, 'positive')} and {counted(reports.negatives, 'negative')}, "
        "and other cases have none: one class seems to be reported late or never."
    )
    options = {}
    if reports.positives <= reports.negatives:
        advice = (
            "Check that positives are sent. If they only come later, state how long with `label_maturity`."
        )
    elif reports.positives < _MOST_POSITIVES * reports.expected_of_all:
        advice = (
            f"About {reports.expected_of_all:,.0f} positives were expected. Send both classes; or, if every "
            "positive comes in the end, state how long that takes with `label_maturity`, and add "
            "`missing_label` negative."
        )
    else:
        advice = (
            "If negatives are never sent, count silence as one, after the longest time that a positive takes."
            " A case counts only once it is that old; if every positive is already in, give 0d."
        )
        age = maturity.age if maturity.stated and maturity.age else 30 * DAY
        options = {"label_maturity": format_duration(age), "missing_label": "negative"}
    action: Action | None = "policy" if options else None
    return Actionable(code="one_class_reported", detail=detail, advice=advice, action=action, options=options)
