"""`recalibrate`: a new calibrator for the active estimator, from recent mature labels."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np

from calibrant.analysis.fit.calibration import choose_method
from calibrant.analysis.fit.evaluation import Trial, evaluate
from calibrant.analysis.fit.sample import Fitted, Sample, rule_for
from calibrant.analysis.gate.comparison import Paired, Unchecked, compare
from calibrant.domain.arrays import Bools, Floats
from calibrant.domain.calibrator import Calibrator
from calibrant.domain.threshold import ThresholdRule
from calibrant.domain.times import to_datetime
from calibrant.domain.version import FitRows, Version
from calibrant.operations.registry import production
from calibrant.operations.registry.derived import Derivation
from calibrant.operations.registry.describe import evaluation_of, scoring_of
from calibrant.operations.registry.options import Author
from calibrant.operations.registry.production_pairs import describe_rows
from calibrant.operations.registry.recent_labels import Rows, read_window
from calibrant.operations.registry.reweighting import reweight
from calibrant.operations.registry.serving import Loader
from calibrant.operations.registry.versions import draft_version
from calibrant.schemas.fitting import Method, ThresholdReport
from calibrant.schemas.models import Candidate, RecalibrateRequest
from calibrant.settings import Settings
from calibrant.stats.calibrators import fit_calibrator
from calibrant.stats.extrapolation import corrected, labels_for
from calibrant.stats.fingerprints import fingerprint_of
from calibrant.stats.thresholds import Sweep
from calibrant.storage.database import Database
from calibrant.storage.labelled import Labelled

_WORTH_A_NOTE = 0.01  # fewer cases without labels than this share of the rows are just a thin tail


def recalibrate(
    database: Database,
    name: str,
    request: RecalibrateRequest,
    limits: Settings,
    actor: str,
    load: Loader | None = None,
) -> Candidate:
    """The newest rows stay out of the fit for good, so that a later `promote` still has unseen ones."""
    derivation = Derivation(database, name, Author(actor, request.reason), load, promote=request.promote)
    model, active = derivation.model, derivation.active
    window = read_window(database, model, active, request)
    fit_rows, held_rows, seen = window.split(limits.gate_min_positives)
    fit, held = (_Part.read(database, window.source, rows) for rows in (fit_rows, held_rows))
    traffic = production.recent_traffic(database, model, active)
    draft = _refit(active, fit, held, seen, request.calibration, traffic)
    scores, labels = held_rows.scores, held_rows.labels
    paired = Paired(
        scores,
        scores,
        labels,
        describe_rows(held_rows.times),
        "Wait for more labels.",
        weights=held.weights,
        unchecked=Unchecked(held.unchecked_scores, held.unchecked_scores, held.unchecked_cases),
    )
    paired.notes.append(f"The calibrator was fitted on the older rows of the window ({window.description}).")
    if fit.unchecked_cases > _WORTH_A_NOTE * len(fit_rows.labels):
        paired.notes.append(
            "Where cases have no usable labels, it keeps the active version's curve, corrected as the other "
            "labels show."
        )
    summary = f"Refitted version {active.number}'s calibrator on {describe_rows(fit_rows.times)}."
    return derivation.store(draft, compare(active, draft, paired, limits), summary, traffic)


@dataclass(frozen=True)
class _Part:
    """Labelled rows, with what it takes for them to speak of all the traffic of their time."""

    rows: Rows
    weights: Floats | None
    unchecked_scores: Floats
    unchecked_cases: float

    @classmethod
    def read(cls, database: Database, source: Labelled, rows: Rows) -> "_Part":
        if (found := reweight(database, source, rows.times, rows.strata, same_scores=True)) is None:
            return cls(rows, None, np.empty(0), 0.0)
        scores = np.concatenate([np.empty(0), *(page.score for page in found.unchecked_pages(database))])
        return cls(rows, found.of_rows, scores, found.unchecked_cases)

    def with_stand_ins(self, active: Calibrator) -> tuple[Floats, Bools]:
        """Returns scores and labels to fit on, among them stand-ins that hold the curve where labels lack.

        They need no weights, since cases that were picked by their score keep their odds at each score.
        """
        scores, labels = self.rows.scores, self.rows.labels
        if not len(self.unchecked_scores):
            return scores, labels
        count = min(len(self.unchecked_scores), len(labels))
        others = np.quantile(self.unchecked_scores, (np.arange(count) + 0.5) / count, method="nearest")
        likeliest = corrected(active(others), active(scores), labels, proof=0)
        return np.append(scores, others), np.append(labels, labels_for(likeliest))

    def mean_probability(self, calibrator: Calibrator) -> float:
        assert self.weights is not None
        others = calibrator(self.unchecked_scores)
        unchecked = self.unchecked_cases if len(others) else 0.0
        total = self.weights @ calibrator(self.rows.scores) + unchecked * others.sum() / max(len(others), 1)
        return float(total / (self.weights.sum() + unchecked))

    def sweep(self, calibrator: Calibrator) -> Sweep:
        """An unchecked case counts as positive and as negative, each by its probability."""
        probability, labels = calibrator(self.rows.scores), self.rows.labels
        if self.weights is None:
            return Sweep.of(probability, labels)
        others = calibrator(self.unchecked_scores)
        each = self.unchecked_cases / max(len(others), 1)
        return Sweep.of(
            np.concatenate([probability, others, others]),
            np.concatenate([labels, np.repeat([True, False], len(others))]),
            # Scaled so that the stored errors are those of as many cases as there are rows.
            np.concatenate([self.weights, each * others, each * (1 - others)])
            * len(labels)
            / (self.weights.sum() + self.unchecked_cases),
        )


def _refit(
    active: Version,
    fit: _Part,
    gated: _Part,
    seen: FitRows,
    asked: Method | None,
    traffic: production.Traffic | None,
) -> Version:
    rows, held = fit.rows, gated.rows
    bounded, inherited = active.calibrator.bounded, active.calibrator.method
    # Neither of these can move the level, which is what drifts most.
    kept = None if inherited in ("none", "temperature") else inherited
    method = choose_method(asked or kept, rows.scores, rows.labels, bounded=bounded)
    # A sweep that stood in for a calibrator has done its job.
    rule = rule_for(replace(active.rule, sweep=False) if inherited == "none" else active.rule, method)
    calibrator = fit_calibrator(method, *fit.with_stand_ins(active.calibrator), bounded=bounded)
    sweep = fit.sweep(calibrator)
    threshold = production.threshold_for(rule, calibrator, sweep, traffic)
    fitted = Fitted(Sample(rows.labels, rows.times), rows.scores, calibrator, threshold, sweep)
    description = f"the newest rows, from {to_datetime(held.times.min()):%Y-%m-%d}"
    before, after = active.calibrator(held.scores), calibrator(held.scores)
    trial = Trial(Sample(held.labels, held.times), description, before, True, after, threshold)
    earlier = evaluation_of(active)
    dataset_hash = hashlib.sha256(rows.scores.astype("<f8").tobytes() + rows.labels.tobytes()).hexdigest()
    scoring = earlier.scoring if earlier else scoring_of(None)
    evaluation = evaluate(fitted, trial, rule, scoring=scoring, dataset_hash=dataset_hash, seed=0)
    if gated.weights is not None:
        _count_all_traffic(evaluation.threshold, gated.sweep(calibrator), rule)
    if earlier is not None:
        evaluation.data.target, evaluation.data.score_column = earlier.data.target, earlier.data.score_column
    fingerprints = (*active.fit_rows.fingerprints[:1], fingerprint_of(rows.scores, rows.labels))
    seen = replace(seen, fingerprints=fingerprints)
    draft = draft_version("recalibrate", active.estimator, fitted, rule, evaluation, seen)
    draft = replace(draft, scores_of=active.scores_of)
    return draft if fit.weights is None else _at_base_rate(draft, fit.mean_probability(calibrator))


def _count_all_traffic(report: ThresholdReport, held_out: Sweep, rule: ThresholdRule) -> None:
    """The labelled rows alone would show a rule that flags hardly anything, or nearly everything."""
    place = held_out.position(report.threshold)
    report.flag_rate = float(held_out.flag_rate[place])
    report.false_positives = float(held_out.false_positives[place])
    report.false_negatives = float(held_out.false_negatives[place])
    report.expected_cost = float(held_out.costs(*rule.costs)[place]) if rule.costs else None


def _at_base_rate(draft: Version, base_rate: float) -> Version:
    """The labelled cases are a risky or a safe part of the traffic, and health compares with all of it."""
    evaluation = draft.evaluation | {"data": draft.evaluation["data"] | {"base_rate": base_rate}}
    return replace(draft, reference=replace(draft.reference, base_rate=base_rate), evaluation=evaluation)
