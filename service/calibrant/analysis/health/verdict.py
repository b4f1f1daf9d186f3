"""From the detector's assessment to a status with its reasons."""

import re
from collections.abc import Iterable

from calibrant.analysis.health import explanation, shadow_reasons, shortfall_reasons
from calibrant.analysis.health.assessment import ModelAssessment
from calibrant.analysis.health.classes import unknown_class
from calibrant.analysis.health.snapshot import Snapshot
from calibrant.domain.times import to_datetime
from calibrant.schemas.health import STATUS_OF_REASON, DriftReport, Reason, Verdict
from calibrant.stats.drift.calibration import Drift
from calibrant.values.subject import quoted

_SHORTFALLS = {
    "few_labels": shortfall_reasons.few_labels,
    "labels_immature": shortfall_reasons.labels_immature,
    "one_class_reported": shortfall_reasons.one_class_reported,
}


def verdict_of(snapshot: Snapshot, assessment: ModelAssessment, others: Iterable[Reason | None]) -> Verdict:
    """`others` are the reasons that do not come from the test of calibration."""
    drift, shortfall = assessment.drift, assessment.shortfall
    reasons = list(filter(None, [*others, unknown_class(snapshot, assessment)]))
    if drift.deviation and drift.alarmed:
        reasons.append(explanation.miscalibrated(snapshot, assessment, drift.deviation))
    elif drift.deviation and drift.state == "small_fit":
        reasons.append(explanation.small_fit(snapshot, assessment, drift.deviation))
    elif drift.deviation:
        reasons.append(explanation.suspected(snapshot, assessment, drift.deviation))
    if shortfall and not drift.alarmed:
        reasons.append(_SHORTFALLS[shortfall](snapshot, assessment))
    # One side of the threshold may report one class while the other is judged, which leaves the status alone.
    unchecked, sides = assessment.coverage.unchecked, assessment.maturity.sides
    notes = []
    if unchecked and unchecked.side is not None and sides[unchecked.side].state == "one_class":
        notes.append(shortfall_reasons.one_class_reported(snapshot, assessment))
    weighting = shadow_reasons.weighting(snapshot, assessment)
    if not reasons:
        summary = explanation.all_clear(snapshot, assessment) + weighting
        return Verdict(status="ok", summary=summary, reasons=notes, drift=drift_report(drift))
    reasons = [shadow_reasons.as_a_shadow(snapshot, assessment, reason) for reason in reasons + notes]
    reasons.sort(key=lambda reason: list(STATUS_OF_REASON).index(reason.code))
    left_out = explanation.unchecked_cases(assessment)
    if not any(left_out in reason.detail for reason in reasons):
        reasons[0] = reasons[0].model_copy(update={"detail": reasons[0].detail + left_out})
    reasons[0] = reasons[0].model_copy(update={"detail": reasons[0].detail + weighting})
    return verdict_from(reasons, drift_report(drift))


def verdict_from(reasons: list[Reason], drift: DriftReport) -> Verdict:
    """The worst reason comes first, and its first sentence is the summary."""
    detail, name = reasons[0].detail, quoted(reasons[0].class_name or "")
    masked = detail.replace(name, "_" * len(name))  # a full stop in a class's name ends no sentence
    summary = detail[: len(re.split(r"(?<=\.) (?=[A-Z])", masked, maxsplit=1)[0])]
    if drift.recovering:
        summary += " It is recovering."
    return Verdict(status=STATUS_OF_REASON[reasons[0].code], summary=summary, reasons=reasons, drift=drift)


def drift_report(drift: Drift) -> DriftReport:
    """The reply takes its fields from the drift and its deviation, which have the same names for them."""
    fields = vars(drift) | {"recovering": drift.state == "recovering"}
    if drift.deviation is not None:
        fields |= vars(drift.deviation) | {"since": to_datetime(drift.deviation.since)}
    return DriftReport.model_validate(fields)
