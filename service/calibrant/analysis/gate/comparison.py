"""The paired gate: a candidate against the active version, on the same labelled rows."""

from dataclasses import dataclass, field

import numpy as np

from calibrant.analysis.gate.checks import (
    Forecast,
    Outcomes,
    compare_costs,
    compare_probabilities,
    conclude,
    highest_cost,
)
from calibrant.analysis.gate.limits import GateLimits
from calibrant.analysis.gate.rows import GateRows
from calibrant.analysis.traffic import WeightedRows
from calibrant.domain.arrays import Bools
from calibrant.domain.features import Feature
from calibrant.domain.rows import ScoredRows
from calibrant.domain.version import Version
from calibrant.schemas.gate import GateCheck, GateResult
from calibrant.stats.extrapolation import corrected

# Changed decisions without labels are ignored if, all wrong, they would add no more than this to the cost.
_NEGLIGIBLE = 0.01
_HOLD_OUT = "Label a random few of those cases, untreated, or give such rows with `data`."


@dataclass
class _Decisions:
    """What comparing the two versions' decisions found."""

    cost: GateCheck | None = None
    doubt: str | None = None
    notes: list[str] = field(default_factory=list)
    is_blind: bool = False  # another model decides differently on cases that no label stands for


def compare(baseline: Version, candidate: Version, given: GateRows, limits: GateLimits) -> GateResult:
    same_probabilities = baseline.probabilities_of == candidate.probabilities_of
    decisions = _compare_decisions(baseline, candidate, given, limits)
    checks = [_check_inputs(baseline, candidate, given.refused), *filter(None, [decisions.cost])]
    rows, weights = given.sample.rows, given.sample.weights
    if weights is not None:
        rows, weights = rows.take(weights > 0), weights[weights > 0]
    if len(rows) and not same_probabilities:
        before, after = baseline.calibrator(rows.scores), candidate.calibrator(rows.candidate_scores)
        found = compare_probabilities(before, after, rows.labels, limits, weights)
        # Rows that were picked by the active version's score make any other model look miscalibrated.
        checks += [each for each in found if not (decisions.is_blind and each.name in ("ece", "shift"))]
    labels = given.sample.rows.labels
    doubt = None if same_probabilities else _too_few(labels, limits.min_positives, given.remedy)
    result = conclude(checks, given.description, doubt or decisions.doubt)
    result.rows, result.positives, result.notes = (
        len(labels),
        int(labels.sum()),
        given.notes + decisions.notes,
    )
    if same_probabilities:
        result.notes.append(
            "The two versions give the same probabilities, so only a higher cost could fail this."
        )
    return result


def _compare_decisions(
    baseline: Version, candidate: Version, given: GateRows, limits: GateLimits
) -> _Decisions:
    """Cases that no label stands for are priced at the active version's probabilities."""
    if baseline.probabilities_of == candidate.probabilities_of and candidate.rule.is_capped:
        detail = "A cap on flags sets this threshold, whatever it costs."
        return _Decisions(GateCheck(name="cost", status="skipped", detail=detail))
    sample, labels = given.sample, given.sample.rows.labels
    if not len(rows := ScoredRows.join([sample.rows, sample.unchecked])):
        return _Decisions()
    before = Forecast(baseline.calibrator(rows.scores), baseline.threshold)
    after = Forecast(candidate.calibrator(rows.candidate_scores), candidate.threshold)
    if sample.weights is None and not sample.unchecked_cases:
        return _Decisions(compare_costs(before, after, Outcomes.of(labels), candidate.rule.costs, limits))

    risk = corrected(before.probability, before.probability[: len(labels)], labels)
    has_label = np.arange(len(rows)) < len(labels)
    outcomes = Outcomes(np.where(has_label, rows.labels, risk), sample.all_weights, has_label)
    found, costs = _Decisions(), candidate.rule.costs
    if sample.weights is not None:
        found.notes.append(
            "Labels depend on the decision, so each is weighted by the cases that it stands for."
        )
        if costs is None and not candidate.rule.is_capped and (costs := _costs_of(baseline)):
            found.notes.append(
                "The candidate has no costs, so errors are priced as the active version does: "
                f"{costs[0]:.4g} for a false positive and {costs[1]:.4g} for a false negative."
            )
    found.cost = compare_costs(before, after, outcomes, costs, limits)
    changed, same_scores = before.flagged != after.flagged, baseline.scores_of == candidate.scores_of
    share, what = _blind_spot(changed, outcomes, sample)
    if share and costs is not None and len(sample.unchecked):
        found.notes.append(f"{what} Those are priced at the active version's probabilities.")
    if not same_scores and _matters(share, before, outcomes, costs or (1, 1)):
        found.is_blind = True
        found.doubt = f"{what} Only labels can pass a candidate with other scores. {_HOLD_OUT}"
    if found.doubt or costs is None or found.cost.status != "passed":
        return found
    if (highest := highest_cost(found.cost, changed, risk, outcomes, costs)) is None:
        return found
    what = f"The labels of the changed decisions are too few to rule out a cost per case of {highest:.4g}."
    if same_scores:
        expected = Outcomes(risk, outcomes.weights, np.zeros(len(risk), np.bool_))
        found.cost = compare_costs(before, after, expected, costs, limits)
        found.notes.append(f"{what} All cases are priced at the active version's probabilities instead.")
    else:
        found.doubt = f"{what} {given.remedy}"
    return found


def _costs_of(version: Version) -> tuple[float, float] | None:
    """Returns its stated costs, or else those for which its threshold is the cheapest."""
    implied = (version.threshold, 1 - version.threshold)
    return version.rule.costs or (implied if min(implied) > 0 else None)


def _blind_spot(changed: Bools, outcomes: Outcomes, sample: WeightedRows[ScoredRows]) -> tuple[float, str]:
    """Returns the share of all cases whose decision may change unseen, and a sentence that says so."""
    if len(sample.unchecked):
        share = float(np.average(changed & ~outcomes.has_label, weights=outcomes.weights))
        return share, f"The versions decide differently on {share:.2%} of all cases, which lack labels."
    share = sample.unchecked_cases / (sample.unchecked_cases + outcomes.weights.sum())
    return share, f"The rows leave out {share:.2%} of the traffic, on which the versions may differ."


def _matters(share: float, active: Forecast, outcomes: Outcomes, costs: tuple[float, float]) -> bool:
    cost = float(np.average(active.losses(outcomes, costs), weights=outcomes.weights))
    return share * max(costs) > _NEGLIGIBLE * cost


def _too_few(labels: Bools, needed: int, remedy: str) -> str | None:
    if not len(labels):
        return f"There are no rows to compare the versions on. {remedy}"
    for count, name in ((labels.sum(), "positives"), ((~labels).sum(), "negatives")):
        if count < needed:
            return f"A verdict needs {needed:,} {name}, and these rows have {count:,}. {remedy}"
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
