"""The paired gate: a candidate against the active version, on the same labelled rows."""

from dataclasses import dataclass, field

import numpy as np

from calibrant.domain.arrays import Bools, Floats
from calibrant.domain.features import Feature
from calibrant.domain.version import Version
from calibrant.operations.lifecycle.verdict import conclude
from calibrant.schemas.gate import GateCheck, GateResult
from calibrant.settings import Settings
from calibrant.stats.gate import Forecast, compare_costs, compare_probabilities


@dataclass(frozen=True)
class Paired:
    """Both versions' raw scores for rows that the candidate was not fitted on."""

    baseline: Floats
    candidate: Floats
    labels: Bools
    description: str
    remedy: str  # how to get more rows
    refused: int = 0  # rows that the active version answers and the candidate cannot
    notes: list[str] = field(default_factory=list)

    @classmethod
    def nothing(cls, remedy: str) -> "Paired":
        return cls(np.empty(0), np.empty(0), np.empty(0, np.bool_), "no rows", remedy)


def compare(baseline: Version, candidate: Version, paired: Paired, limits: Settings) -> GateResult:
    labels = paired.labels
    same_probabilities = baseline.probabilities_of == candidate.probabilities_of
    checks = [_check_inputs(baseline, candidate, paired.refused)]
    before, after = baseline.calibrator(paired.baseline), candidate.calibrator(paired.candidate)
    if len(labels) and not same_probabilities:
        checks += compare_probabilities(before, after, labels, limits)
    if same_probabilities and candidate.rule.is_capped:
        detail = "A cap on flags sets this threshold, whatever it costs."
        checks.append(GateCheck(name="cost", status="skipped", detail=detail))
    elif len(labels):
        forecasts = Forecast(before, baseline.threshold), Forecast(after, candidate.threshold)
        checks.append(compare_costs(*forecasts, labels, candidate.rule.costs, limits))
    result = conclude(checks, paired.description, None if same_probabilities else _doubt(paired, limits))
    result.rows, result.positives, result.notes = len(labels), int(labels.sum()), list(paired.notes)
    if same_probabilities:
        result.notes.append(
            "The two versions give the same probabilities, so only a higher cost could fail this."
        )
    return result


def _doubt(paired: Paired, limits: Settings) -> str | None:
    positives, needed = int(paired.labels.sum()), limits.gate_min_positives
    if not len(paired.labels):
        return f"There are no rows to compare the versions on. {paired.remedy}"
    for count, name in ((positives, "positives"), (len(paired.labels) - positives, "negatives")):
        if count < needed:
            return f"A verdict needs {needed:,} {name}, and these rows have {count:,}. {paired.remedy}"
    return None


def _check_inputs(baseline: Version, candidate: Version, refused: int) -> GateCheck:
    problem = _new_demand(baseline, candidate)
    if problem is None and refused:
        problem = f"It cannot score {refused:,} of the cases that the active version answered."
    if problem is None:
        return GateCheck(name="inputs", status="passed", detail="Callers need send nothing new.")
    return GateCheck(name="inputs", status="failed", detail=f"{problem} Such requests would be refused.")


def _new_demand(baseline: Version, candidate: Version) -> str | None:
    if candidate.estimator is None:
        if baseline.estimator is not None:
            return "It needs a score, where callers send features."
        narrower = candidate.calibrator.bounded and not baseline.calibrator.bounded
        return "It needs scores in [0, 1], where callers may send any." if narrower else None
    if baseline.estimator is None:
        return "It needs features, where callers send a score."
    sent = {feature.name: feature for feature in baseline.estimator.schema.features}
    features = candidate.estimator.schema.features
    if new := [repr(feature.name) for feature in features if feature.name not in sent]:
        return f"It needs features that callers need not send today: {', '.join(new)}."
    stricter = [repr(feature.name) for feature in features if _is_stricter(feature, sent[feature.name])]
    return f"It takes fewer values than the active version for: {', '.join(stricter)}." if stricter else None


def _is_stricter(new: Feature, old: Feature) -> bool:
    """Whether it refuses a gap, or a category, that the old one knows."""
    try:
        for value in [*old.categories, *[None] * old.accepts_gaps]:
            new.read(value)
    except ValueError:
        return True
    return False
