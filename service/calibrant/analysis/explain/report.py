"""An explanation as the reply carries it."""

from calibrant.analysis.explain.advice import Findings
from calibrant.analysis.explain.input_breaks import describe_break
from calibrant.analysis.explain.slices import report_slice
from calibrant.analysis.health.wording import counted
from calibrant.analysis.windows import Window
from calibrant.schemas.explanation import Advice, Explanation
from calibrant.stats.slices import has_enough


def report_explanation(found: Findings, advice: Advice, window: Window, in_window: int) -> Explanation:
    """`in_window` is the number of labelled cases of which the searched ones are a sample."""
    subject = found.snapshot.subject
    inputs, slices = (
        list(map(describe_break, found.breaks)),
        [report_slice(each, subject) for each in found.slices],
    )
    labels = counted(len(found.cases.labels), "label")
    if inputs and (inputs[0].until is None or not slices):
        finding = inputs[0].detail
    elif slices:
        finding = slices[0].detail
    elif has_enough(found.cases.labels):
        finding = f"No slice was found in {labels}."
    else:
        kind = subject.positives if subject.many else "positive"
        finding = f"The window has {labels} to search, {found.cases.labels.sum():,} of them {kind}."
    return Explanation(
        model=found.snapshot.model.name,
        version=found.snapshot.version.number,
        judged_versions=list(found.assessment.versions),
        segment=found.snapshot.tag,
        class_name=subject.class_name,
        **window.bounds(),
        labelled=len(found.cases.labels),
        inputs=inputs,
        slices=slices,
        summary=f"{finding} {advice.detail}",
        advice=advice,
        notes=_notes(found, in_window),
    )


def _notes(found: Findings, in_window: int) -> list[str]:
    cases, notes = found.cases, []
    has_tags, has_features = (
        any(each.is_segment == kind for each in cases.columns) for kind in (True, False)
    )
    left = "Only segment tags were searched" if has_tags else "Send segment tags to learn where an error lies"
    if found.snapshot.version.estimator is None:
        left = "The features sent with them were searched" if has_features else left
        notes.append(f"This version takes scores, so no input is watched. {left}.")
    elif not found.snapshot.policy.store_features or cases.lacking_features:
        left = "Only the cases that still have theirs were searched" if has_features else left
        notes.append(f"Features were not kept, or have been pruned. {left}.")
    if found.snapshot.subject.many:
        notes.append(f"The search is for errors in the {found.snapshot.subject.probabilities}.")
    if found.breaks:
        notes.append("Cases that were scored on a broken input are left out of the slices.")
    if len(cases.labels) < in_window:
        notes.append(f"The search took a sample of the window's {in_window:,} labelled cases.")
    return notes
