"""The paired gate: a candidate against the active version, on the same labelled rows."""

from dataclasses import dataclass, field, replace

import numpy as np

from calibrant.analysis.gate.checks import (
    Outcomes,
    compare_costs,
    compare_probabilities,
    conclude,
    highest_cost,
)
from calibrant.analysis.gate.limits import GateLimits
from calibrant.analysis.gate.rows import GateRows
from calibrant.analysis.gate.segments import compare_segments
from calibrant.analysis.traffic import Traffic, WeightedRows
from calibrant.domain.arrays import Bools, Ints
from calibrant.domain.calibrator import segment_keys
from calibrant.domain.decision import Action, losses
from calibrant.domain.features import Feature
from calibrant.domain.rows import ScoredRows, confidence
from calibrant.domain.threshold import Prices, ThresholdRule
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


def compare(
    baseline: Version,
    candidate: Version,
    given: GateRows,
    limits: GateLimits,
    traffic: Traffic | None = None,
    *,
    has_callers: bool = True,
) -> GateResult:
    """`traffic` shows whether callers send amounts, and stands in for labelled rows that have none."""
    same_probabilities = candidate.has_probabilities_of(baseline)
    decisions = _compare_decisions(baseline, candidate, given, limits, traffic)
    checks = [
        _check_inputs(baseline, candidate, given, traffic, has_callers),
        *filter(None, [decisions.cost]),
    ]
    rows, weights = given.sample.rows, given.sample.weights
    if weights is not None:
        rows, weights = rows.take(weights > 0), weights[weights > 0]
    if len(rows) and not same_probabilities:
        before = rows.calibrated(baseline.calibrator)
        after = rows.calibrated(candidate.calibrator, as_candidate=True)
        found = compare_probabilities(before, after, rows.outcomes, limits, weights)
        if keys := segment_keys(baseline.calibrator, candidate.calibrator):
            found.append(compare_segments(before, after, rows, weights, keys, limits))
        # Rows that were picked by the active version's score make any other model look miscalibrated.
        checks += [each for each in found if not (decisions.is_blind and each.name in ("ece", "shift"))]
    labels = given.sample.rows.labels
    doubt = None if same_probabilities else _too_few(given.sample.rows, limits.min_positives, given.remedy)
    result = conclude(checks, given.description, given.doubt or doubt or decisions.doubt)
    result.rows, result.positives, result.notes = (
        len(labels),
        int(labels.sum()),
        given.notes + decisions.notes,
    )
    if not has_callers and _unsent_amounts(baseline, candidate, traffic):
        result.notes.append("Callers must send the candidate an amount with each prediction.")
    if baseline.class_names and len(labels):
        result.notes.append("A positive is a case whose top class was right.")
    if not has_callers and (unsent := _unsent_classes(baseline, candidate)):
        result.notes.append(unsent)
    if same_probabilities:
        result.notes.append(
            "The two versions give the same probabilities, so only a higher cost could fail this."
        )
    return result


def _compare_decisions(
    baseline: Version, candidate: Version, given: GateRows, limits: GateLimits, traffic: Traffic | None
) -> _Decisions:
    """Where amounts count, only the cases that have one are priced."""
    same_probabilities = candidate.has_probabilities_of(baseline)
    if same_probabilities and candidate.rule.is_capped:
        capped = "flags" if candidate.rule.caps_flags else "reviews"
        detail = f"A cap on {capped} sets this threshold, whatever it costs."
        return _Decisions(GateCheck(name="cost", status="skipped", detail=detail))
    if not (candidate.rule.needs_amount or baseline.rule.needs_amount):
        return _price(baseline, candidate, given, limits)
    sample = given.sample.with_amounts()
    lacking = len(given.sample.rows) - len(sample.rows)
    if lacking and not len(sample.rows) and same_probabilities and traffic and not candidate.rule.sweep:
        sample = WeightedRows(sample.rows, None, traffic.rows, len(traffic.rows)).with_amounts()
    found = _price(baseline, candidate, replace(given, sample=sample), limits)
    if lacking:
        found.notes.append(f"The cost leaves out {lacking:,} rows that have no amount.")
    if lacking and (found.cost is None or not same_probabilities):
        remedy = f"Only rows with an amount can be priced. {given.remedy}"
        found.doubt = found.doubt or _too_few(sample.rows, limits.min_positives, remedy)
    return found


def _price(baseline: Version, candidate: Version, given: GateRows, limits: GateLimits) -> _Decisions:
    """Cases that no label stands for are priced at the active version's probabilities."""
    sample, found = given.sample, _Decisions()
    if not len(rows := ScoredRows.join([sample.rows, sample.unchecked])):
        return found
    old, new = rows.calibrated(baseline.calibrator), rows.calibrated(candidate.calibrator, as_candidate=True)
    rows, probability = rows.judged_by(old), confidence(old)
    labels, before = rows.labels[: len(sample.rows)], baseline.choice.actions(probability, rows.amounts)
    after = candidate.choice.actions(confidence(new), rows.amounts)
    if sample.weights is not None:
        found.notes.append(
            "Labels depend on the decision, so each is weighted by the cases that it stands for."
        )
    rule = _pricing_rule(baseline, candidate, found.notes, is_weighted=sample.weights is not None)
    prices = rule.prices(rows.stakes) if rule else None
    if sample.weights is None and not sample.unchecked_cases:
        outcomes = Outcomes.of(labels).with_top_classes(old, new, rows.classes)
        found.cost = compare_costs(before, after, outcomes, prices, limits)
        return found

    risk = corrected(probability, probability[: len(labels)], labels)
    has_label = np.arange(len(rows)) < len(labels)
    outcomes = Outcomes(np.where(has_label, rows.labels, risk), sample.all_weights, has_label)
    outcomes = outcomes.with_top_classes(old, new, rows.classes)
    found.cost = compare_costs(before, after, outcomes, prices, limits)
    changed, same_scores = before != after, baseline.scores_of == candidate.scores_of
    if rows.classes is not None:  # acting on another class is another decision
        changed |= (after == Action.FLAG) & (old.argmax(axis=1) != new.argmax(axis=1))
    share, what = _blind_spot(changed, outcomes, sample)
    if share and prices is not None and len(sample.unchecked):
        found.notes.append(f"{what} Those are priced at the active version's probabilities.")
    stakes = prices or ThresholdRule(1, 1).prices(rows.stakes)
    if not same_scores and _matters(share, changed, before, outcomes, stakes):
        found.is_blind = True
        found.doubt = f"{what} Only labels can pass a candidate with other scores. {_HOLD_OUT}"
    if found.doubt or prices is None or found.cost.status != "passed":
        return found
    if (highest := highest_cost(found.cost, before, after, risk, outcomes, prices)) is None:
        return found
    what = f"The labels of the changed decisions are too few to rule out a cost per case of {highest:.4g}."
    if same_scores:
        expected = Outcomes(risk, outcomes.weights, np.zeros(len(risk), np.bool_))
        expected = expected.with_top_classes(old, new, rows.classes)
        found.cost = compare_costs(before, after, expected, prices, limits)
        found.notes.append(f"{what} All cases are priced at the active version's probabilities instead.")
    else:
        found.doubt = f"{what} {given.remedy}"
    return found


def _pricing_rule(
    baseline: Version, candidate: Version, notes: list[str], *, is_weighted: bool
) -> ThresholdRule | None:
    """Returns the candidate's costs, completed by the active version's. It adds a note where it does so."""
    rule, active = candidate.rule, baseline.rule
    if rule.has_costs:
        if rule.review_cost is not None or active.review_cost is None:
            return rule
        notes.append(
            f"The candidate has no review, so the active version's cost {active.review_cost:,g} each."
        )
        return replace(rule, review_cost=active.review_cost)
    if not is_weighted or rule.is_capped:
        return None
    borrowed = "The candidate has no costs, so errors are priced as the active version does"
    if active.has_costs and not (active.costs and active.has_one_threshold):
        notes.append(f"{borrowed}.")
        return active
    # A threshold with no stated costs is the cheapest for these.
    fp_cost, fn_cost = active.costs or (baseline.threshold, 1 - baseline.threshold)
    if min(fp_cost, fn_cost) <= 0:
        return None
    notes.append(f"{borrowed}: {fp_cost:.4g} for a false positive and {fn_cost:.4g} for a false negative.")
    return ThresholdRule(fp_cost, fn_cost)


def _blind_spot(changed: Bools, outcomes: Outcomes, sample: WeightedRows[ScoredRows]) -> tuple[float, str]:
    """Returns the share of all cases whose decision may change unseen, and a sentence that says so."""
    if len(sample.unchecked):
        share = float(np.average(changed & ~outcomes.has_label, weights=outcomes.weights))
        return share, f"The versions decide differently on {share:.2%} of all cases, which lack labels."
    share = sample.unchecked_cases / (sample.unchecked_cases + outcomes.weights.sum())
    return share, f"The rows leave out {share:.2%} of the traffic, on which the versions may differ."


def _matters(share: float, changed: Bools, active: Ints, outcomes: Outcomes, prices: Prices) -> bool:
    cost = float(np.average(losses(active, outcomes.positive, prices), weights=outcomes.weights))
    worst, unseen = np.maximum(prices.false_positive, prices.false_negative), changed & ~outcomes.has_label
    return share * float((worst[unseen] if unseen.any() else worst).mean()) > _NEGLIGIBLE * cost


def _too_few(rows: ScoredRows, needed: int, remedy: str) -> str | None:
    if not len(rows):
        return f"There are no rows to compare the versions on. {remedy}"
    for name, count in rows.sides().items():
        if count < needed:
            return f"A verdict needs {needed:,} {name}, and these rows have {count:,}. {remedy}"
    return None


def _check_inputs(
    baseline: Version, candidate: Version, given: GateRows, traffic: Traffic | None, has_callers: bool
) -> GateCheck:
    if given.has_inputs and baseline.estimator is not None:  # or callers send a score, which it would refuse
        detail = "As the shadow, it scored all the latest cases."
        return GateCheck(name="inputs", status="passed", detail=detail)
    unsent = _unsent_amounts(baseline, candidate, traffic)
    unsent = unsent or _unsent_classes(baseline, candidate)
    problem = _new_demand(baseline, candidate) or (unsent if has_callers else None)
    if problem is None and given.refused:
        problem = f"It cannot score {given.refused:,} of the cases that the active version answered."
    if problem is None:
        detail = "The model has no callers yet." if unsent else "Callers need send nothing new."
        return GateCheck(name="inputs", status="passed", detail=detail)
    return GateCheck(name="inputs", status="failed", detail=f"{problem} Such requests would be refused.")


def _unsent_amounts(baseline: Version, candidate: Version, traffic: Traffic | None) -> str | None:
    if baseline.rule.needs_amount or not candidate.rule.needs_amount:
        return None
    if traffic is None:
        return "It needs an amount, and no prediction shows that callers send one."
    if lacking := int((~traffic.rows.has_amount).sum()):
        return (
            f"It needs an amount, and {lacking:,} of the {len(traffic.rows):,} latest predictions had none."
        )
    return None


def _unsent_classes(baseline: Version, candidate: Version) -> str | None:
    """A request must have a score for each class of the version that answers, and for no other."""
    if candidate.estimator is not None or candidate.class_names == baseline.class_names:
        return None
    differing = ", ".join(map(repr, sorted(set(candidate.class_names) ^ set(baseline.class_names))))
    return f"Its classes differ in {differing}, so callers must send other `scores`."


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
