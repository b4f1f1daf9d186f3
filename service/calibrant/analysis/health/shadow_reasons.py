"""What a verdict says differently when its version was the shadow."""

from calibrant.analysis.health.assessment import ModelAssessment
from calibrant.analysis.health.explanation import Actionable
from calibrant.analysis.health.snapshot import Snapshot
from calibrant.schemas.health import Reason

_WORTH_A_WORD = 0.9  # the share of the labels that the weights leave


def weighting(snapshot: Snapshot, assessment: ModelAssessment) -> str:
    """Returns a space and a sentence on why fewer labels count than were sent, if they do."""
    if not 0 < assessment.judged.labelled.sum() < _WORTH_A_WORD * assessment.coverage.reported:
        return ""
    if not snapshot.lineage.shadows_other_scores():
        return ""
    return (
        " The cases that the active version flagged and passed are labelled at different rates, so the "
        "counts are weighted down to the lower rate."
    )


def as_a_shadow(snapshot: Snapshot, assessment: ModelAssessment, reason: Reason) -> Reason:
    """A shadow cannot be recalibrated, and its labels may be too unfair a sample to judge it by."""
    number, lineage = snapshot.version.number, snapshot.lineage
    if lineage.shadowing is None:
        return reason
    options = {"version": str(number)}
    has_none = assessment.coverage.reported and not assessment.judged.labelled.any()
    if reason.code == "few_labels" and has_none and lineage.shadows_other_scores():
        return _not_checked(snapshot, options)
    if not isinstance(reason, Actionable):
        return reason
    if reason.action == "recalibrate" and number != lineage.activations[-1]:
        advice = "Compare it with the active version, or fit another on newer rows."
        return reason.model_copy(update={"advice": advice, "action": "shadow", "options": options})
    if reason.action in ("health", "report"):
        return reason.model_copy(update={"options": reason.options | options})
    return reason


def _not_checked(snapshot: Snapshot, options: dict[str, str]) -> Reason:
    why = "the cases that the active version flagged, or those that it passed, have no labels that count"
    advice = "Let a random share of the flagged cases through with a hold-out, and label both sides."
    if snapshot.labels_follow_active_score:
        why = "the active version's score decides which cases get a label"
        advice = "The comparison weights each label by that score, and the gate does too."
    return Actionable(
        code="few_labels",
        detail=f"The calibration of version {snapshot.version.number} is not checked: {why}. "
        "The other labels are no fair sample for another model.",
        advice=advice,
        action="shadow",
        options=options,
    )
