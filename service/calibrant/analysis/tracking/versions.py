"""The draft of a version that tracking makes."""

from dataclasses import replace

from calibrant.analysis.fit.evaluation import stored_sweep, sweep_points
from calibrant.analysis.fit.versions import with_threshold
from calibrant.analysis.tracking.thresholds import corrected_rule, corrected_sweep
from calibrant.analysis.traffic import Traffic
from calibrant.domain.correction import Correction
from calibrant.domain.version import Version


def with_correction(active: Version, correction: Correction, traffic: Traffic | None) -> Version:
    """Returns a draft with the active version's estimator and fit, and thresholds that are chosen again."""
    calibrated, old = active.calibrator.method != "none", active.calibrator.correction or Correction()
    calibrator, rule = (
        replace(active.calibrator, correction=correction),
        corrected_rule(active.rule, calibrated=calibrated),
    )
    # With its default coefficients a sigmoid changes nothing, and makes the rule take the scores as true.
    corrected = replace(
        active, calibrator=calibrator if calibrated else replace(calibrator, method="sigmoid")
    )
    if evaluation := active.run_metrics():
        sweep = corrected_sweep(stored_sweep(evaluation.sweep), old, correction, calibrated=calibrated)
        evaluation.sweep = sweep_points(sweep, rule)
        corrected = replace(corrected, evaluation=evaluation.model_dump(mode="json"))
    return replace(with_threshold(corrected, rule, traffic), origin="track", calibrator=calibrator)


def with_class_corrections(
    active: Version, corrections: tuple[Correction, ...], traffic: Traffic | None
) -> Version:
    """The fit rows' sweep stays, since the top class's confidence is as true as it was on them."""
    assert active.calibrator.classes is not None
    calibrator = replace(
        active.calibrator, classes=replace(active.calibrator.classes, corrections=corrections)
    )
    corrected = with_threshold(replace(active, calibrator=calibrator), active.rule, traffic)
    return replace(corrected, origin="track")
