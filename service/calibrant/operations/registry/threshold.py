"""`threshold`: a version that differs only in its threshold, and so keeps the drift evidence."""

from dataclasses import replace

import numpy as np

from calibrant.analysis.fit.cautions import FLAG_RATE_CODES
from calibrant.analysis.fit.evaluation import report_threshold, sweep_points
from calibrant.analysis.fit.sample import rule_for
from calibrant.analysis.gate.comparison import compare
from calibrant.domain import times
from calibrant.domain.threshold import ThresholdRule
from calibrant.operations.registry.derived import Derivation
from calibrant.operations.registry.describe import evaluation_of
from calibrant.operations.registry.options import Author
from calibrant.operations.registry.production import recent_traffic, threshold_for
from calibrant.operations.registry.production_pairs import pair_production
from calibrant.operations.registry.serving import Loader
from calibrant.operations.registry.versions import UNNUMBERED
from calibrant.schemas.fitting import SweepPoint
from calibrant.schemas.models import Candidate
from calibrant.settings import Settings
from calibrant.stats.thresholds import Sweep
from calibrant.storage.database import Database


def change_threshold(
    database: Database,
    name: str,
    rule: ThresholdRule,
    author: Author,
    limits: Settings,
    *,
    promote: bool = False,
    load: Loader | None = None,
) -> Candidate:
    rule.check()
    derivation = Derivation(database, name, author, load, promote=promote)
    model, active = derivation.model, derivation.active
    rule = rule_for(rule, active.calibrator.method)
    evaluation = evaluation_of(active)
    sweep = _sweep_from(evaluation.sweep if evaluation else [])
    traffic = recent_traffic(database, model, active)
    threshold = threshold_for(rule, active.calibrator, sweep, traffic)
    if evaluation is not None:
        # The held-out rows are gone, so their errors at this threshold are unknown.
        evaluation.threshold = report_threshold(threshold, rule, None)
        evaluation.sweep = sweep_points(sweep, rule)
        evaluation.warnings = [each for each in evaluation.warnings if each.code not in FLAG_RATE_CODES]
    draft = replace(
        active,
        number=UNNUMBERED,
        origin="threshold",
        created_at=times.now(),
        threshold=threshold,
        rule=rule,
        evaluation=evaluation.model_dump(mode="json") if evaluation else {},
    )
    gate = compare(
        active, draft, pair_production(database, model, active, draft, limits, derivation.load), limits
    )
    summary = f"Moved version {active.number}'s threshold from {active.threshold:.4g} to {threshold:.4g}."
    return derivation.store(draft, gate, summary, traffic)


def _sweep_from(points: list[SweepPoint]) -> Sweep:
    columns = ("threshold", "flag_rate", "false_positives", "false_negatives")
    return Sweep(*(np.array([getattr(point, name) for point in points], np.float64) for name in columns))
