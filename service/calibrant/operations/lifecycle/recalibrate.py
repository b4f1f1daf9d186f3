"""`recalibrate`: a new calibrator for the active estimator, from recent mature labels."""

import hashlib
from dataclasses import replace

from calibrant.domain.selection import Selection
from calibrant.domain.times import to_datetime
from calibrant.domain.version import FitRows, Version
from calibrant.operations.author import Author
from calibrant.operations.fitting.evaluation import Trial, evaluate
from calibrant.operations.fitting.sample import Fitted, Sample, choose_method, rule_for
from calibrant.operations.fitting.versions import draft_version
from calibrant.operations.lifecycle import production
from calibrant.operations.lifecycle.comparison import Paired, compare
from calibrant.operations.lifecycle.derived import Derivation
from calibrant.operations.lifecycle.describe import evaluation_of, scoring_of
from calibrant.operations.lifecycle.production_pairs import describe_rows
from calibrant.operations.lifecycle.recent_labels import Rows, read_window
from calibrant.operations.serving import Loader
from calibrant.schemas.fitting import Method
from calibrant.schemas.models import Candidate, RecalibrateRequest
from calibrant.settings import Settings
from calibrant.stats.calibrators import fit_calibrator
from calibrant.stats.fingerprints import fingerprint_of
from calibrant.stats.thresholds import Sweep
from calibrant.storage.database import Database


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
    fit_rows, held_rows = window.split(limits.gate_min_positives)
    traffic = production.recent_traffic(database, model, active)
    draft = _refit(active, fit_rows, held_rows, request.calibration, traffic)
    draft = _at_rate_of_all_traffic(database, draft, fit_rows, window.selection)
    scores, labels = held_rows.scores, held_rows.labels
    paired = Paired(scores, scores, labels, describe_rows(held_rows.times), "Wait for more labels.")
    paired.notes.append(f"The calibrator was fitted on the older rows of the window ({window.description}).")
    if model.policy.flagged_are_treated:
        paired.notes.append(
            "Flagged cases are treated, so above the old threshold the calibrator extrapolates."
        )
    summary = f"Refitted version {active.number}'s calibrator on {describe_rows(fit_rows.times)}."
    return derivation.store(draft, compare(active, draft, paired, limits), summary, traffic)


def _refit(
    active: Version, rows: Rows, held: Rows, asked: Method | None, traffic: production.Traffic | None
) -> Version:
    bounded, inherited = active.calibrator.bounded, active.calibrator.method
    # Neither of these can move the level, which is what drifts most.
    kept = None if inherited in ("none", "temperature") else inherited
    method = choose_method(asked or kept, rows.scores, rows.labels, bounded=bounded)
    # A sweep that stood in for a calibrator has done its job.
    rule = rule_for(replace(active.rule, sweep=False) if inherited == "none" else active.rule, method)
    calibrator = fit_calibrator(method, rows.scores, rows.labels, bounded=bounded)
    sweep = Sweep.of(calibrator(rows.scores), rows.labels)
    threshold = production.threshold_for(rule, calibrator, sweep, traffic)
    fitted = Fitted(Sample(rows.labels, rows.times), rows.scores, calibrator, threshold, sweep)
    description = f"the newest rows, from {to_datetime(held.times[0]):%Y-%m-%d}"
    before, after = active.calibrator(held.scores), calibrator(held.scores)
    trial = Trial(Sample(held.labels, held.times), description, before, True, after, threshold)
    earlier = evaluation_of(active)
    dataset_hash = hashlib.sha256(rows.scores.astype("<f8").tobytes() + rows.labels.tobytes()).hexdigest()
    scoring = earlier.scoring if earlier else scoring_of(None)
    evaluation = evaluate(fitted, trial, rule, scoring=scoring, dataset_hash=dataset_hash, seed=0)
    if earlier is not None:
        evaluation.data.target, evaluation.data.score_column = earlier.data.target, earlier.data.score_column
    fingerprints = (*active.fit_rows.fingerprints[:1], fingerprint_of(rows.scores, rows.labels))
    seen = FitRows(int(held.times[0]), int(held.draws[0]), fingerprints)
    draft = draft_version("recalibrate", active.estimator, fitted, rule, evaluation, seen)
    return replace(draft, scores_of=active.scores_of)


def _at_rate_of_all_traffic(database: Database, draft: Version, rows: Rows, window: Selection) -> Version:
    """The labelled cases may be a risky or a safe part of the traffic, which is what health compares with."""
    scores = production.read_scores(database, window.during(int(rows.times[0]), int(rows.times[-1]) + 1))
    if len(scores) <= len(rows.scores):
        return draft
    base_rate = float(draft.calibrator(scores).mean())
    evaluation = draft.evaluation | {"data": draft.evaluation["data"] | {"base_rate": base_rate}}
    return replace(draft, reference=replace(draft.reference, base_rate=base_rate), evaluation=evaluation)
