"""What a fit is found to do on rows that it never saw."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from calibrant.analysis.class_metrics import class_metrics_of
from calibrant.analysis.figures import listed_bins
from calibrant.analysis.fit.calibration import FitResult, compare_methods
from calibrant.analysis.fit.sample import Sample
from calibrant.analysis.fit.warnings import warnings_for
from calibrant.domain.arrays import Floats
from calibrant.domain.decision import Action, Choice
from calibrant.domain.estimator import EstimatorSpec
from calibrant.domain.rows import WeightedCases, confidence
from calibrant.domain.threshold import ThresholdRule
from calibrant.domain.times import to_datetime
from calibrant.schemas.classes import ClassMetrics
from calibrant.schemas.fitting import (
    CalibrationReport,
    FitData,
    FitMetrics,
    FitWarning,
    Origin,
    Rule,
    RunMetrics,
    Scoring,
    SweepPoint,
    ThresholdReport,
)
from calibrant.schemas.reliability import Bin
from calibrant.stats.design import measure
from calibrant.stats.ranking import ranking_of
from calibrant.stats.thresholds import Sweep


@dataclass(frozen=True)
class HeldOut:
    """Held-out rows, with what a fit made without them says of each."""

    sample: Sample
    description: str
    before: Floats  # the raw scores, or for a recalibration the active version's probabilities
    after: Floats
    choice: Choice
    before_is_probability: bool = True
    weighted: WeightedCases | None = None  # for rows that are weighted to traffic

    @property
    def cases(self) -> WeightedCases:
        """Their weights add up to the number of rows."""
        if self.weighted is not None:
            return self.weighted
        cases = self.sample.cases(self.after)
        return replace(cases, weights=cases.counts / cases.counts.mean())


@dataclass(frozen=True)
class Provenance:
    """Where a fit's rows and scores came from. It is stored with the version."""

    origin: Origin
    estimator: EstimatorSpec | None
    scoring: Scoring
    dataset_hash: str
    seed: int = 0
    columns: dict[str, Any] = field(default_factory=dict)  # the fields of FitData on how the table was read
    warnings: tuple[FitWarning, ...] = ()


class _Measured(NamedTuple):
    metrics: FitMetrics
    bins: list[Bin]
    cells: list[Bin]
    classes: ClassMetrics | None = None


def evaluate(fit: FitResult, held: HeldOut | None, provenance: Provenance) -> RunMetrics:
    choice, rule = fit.choice, fit.choice.rule
    after = before = _Measured(FitMetrics(), [], [])
    if held is not None:
        after = _measure(held.after, held.sample, is_probability=True)
        before = _measure(held.before, held.sample, is_probability=held.before_is_probability)
    costs = fit.sweep.priced(rule)
    cheapest = [] if costs is None else [float(fit.sweep.thresholds[::-1][costs[::-1].argmin()])]
    compared = fit.compared or compare_methods(
        fit.sample, fit.scores, provenance.seed, bounded=fit.calibrator.bounded
    )
    evaluation = RunMetrics(
        metrics=after.metrics,
        metrics_before=before.metrics,
        class_metrics=after.classes,
        class_metrics_before=before.classes,
        threshold=report_threshold(choice, held),
        n_val=len(held.sample) if held else 0,
        positive_rate_val=held.sample.base_rate if held else None,
        held_out=held.description if held else "none, because the rest would have lacked a class",
        dataset_hash=provenance.dataset_hash,
        seed=provenance.seed,
        calibration=CalibrationReport(method=fit.calibrator.method, comparison=compared),
        data=_describe(fit.sample, provenance.columns),
        scoring=provenance.scoring,
        bins=after.bins,
        bins_before=before.bins,
        cells=after.cells,
        cells_before=before.cells,
        sweep=sweep_points(fit.sweep.thinned(choice.threshold, *cheapest), rule),
        warnings=[],
    )
    on_fit_rows = _count_errors(report_threshold(choice, None), choice, fit.cases)
    if not rule.has_one_threshold:
        evaluation.threshold.cost_on_fit_rows = on_fit_rows.expected_cost
    evaluation.warnings = [
        *warnings_for(fit, held.sample if held else None, evaluation, on_fit_rows),
        *provenance.warnings,
    ]
    return evaluation


def report_threshold(choice: Choice, held: HeldOut | None) -> ThresholdReport:
    report = ThresholdReport(
        threshold=choice.threshold,
        review_threshold=choice.review_threshold,
        typical_amount=choice.typical_amount,
        rule=Rule(**asdict(choice.rule)),
        chosen_by=choice.rule.in_words(),
    )
    return report if held is None else _count_errors(report, held.choice, held.cases)


def _count_errors(report: ThresholdReport, choice: Choice, cases: WeightedCases) -> ThresholdReport:
    """Fills in what the choice does to the cases, unless that depends on amounts which they lack."""
    rule = choice.rule
    if rule.needs_amount and cases.has_amount.any():
        cases = cases.with_amounts()
    elif rule.needs_amount and not rule.has_one_threshold:
        return report
    actions, counts = choice.actions(cases.probability, cases.amounts), cases.counts
    flagged, reviewed = actions == Action.FLAG, actions == Action.REVIEW
    errors = np.array([flagged & ~cases.labels, (actions == Action.PASS) & cases.labels])
    report.evaluated_threshold = choice.threshold
    report.flag_rate = float(np.average(flagged, weights=counts))
    false_positives, false_negatives = (errors @ counts).round(6).tolist()
    report.false_positives, report.false_negatives = false_positives, false_negatives
    if cases.has_amount.all():
        amounts = (errors @ (counts * cases.amounts)).round(6).tolist()
        report.false_positive_amount, report.false_negative_amount = amounts
    if rule.review_cost is not None:
        report.reviews = round(float(counts @ reviewed), 6)
        report.review_rate = float(np.average(reviewed, weights=counts))
    report.expected_cost = rule.cost_of(
        false_positives,
        false_negatives,
        report.false_positive_amount,
        report.false_negative_amount,
        report.reviews,
    )
    return report


def sweep_points(sweep: Sweep, rule: ThresholdRule) -> list[SweepPoint]:
    columns = {name.replace("thresholds", "threshold"): values for name, values in vars(sweep).items()}
    columns["expected_cost"] = sweep.priced(rule)
    return [
        SweepPoint(**{name: None if values is None else values[place] for name, values in columns.items()})
        for place in range(len(sweep.thresholds))
    ]


def stored_sweep(points: list[SweepPoint]) -> Sweep:
    def column(name: str) -> Floats:
        return np.array([getattr(point, name) for point in points], np.float64)

    counts = map(column, ("threshold", "flag_rate", "false_positives", "false_negatives"))
    amounts = map(column, ("false_positive_amount", "false_negative_amount"))
    return Sweep(*counts, *(each for each in amounts if not np.isnan(each).any()))


def _measure(values: Floats, sample: Sample, *, is_probability: bool) -> _Measured:
    if values.ndim > 1:
        return _measure_classes(values, sample)
    ranking = ranking_of(values, sample.labels, sample.weights)
    metrics = FitMetrics(roc_auc=ranking.roc_auc, average_precision=ranking.average_precision)
    if not is_probability:
        return _Measured(metrics, [], [])
    measures = measure(values, sample.labels, sample.weights, sample.design_effect)
    quality = measures.quality
    metrics.brier, metrics.log_loss = quality.brier, quality.log_loss
    metrics.ece_15_bins, metrics.ece_noise_floor = quality.error.ece, quality.error.noise_floor
    metrics.mean_probability = quality.mean_probability
    return _Measured(metrics, listed_bins(measures.bins), listed_bins(measures.cells))


def _measure_classes(probability: Floats, sample: Sample) -> _Measured:
    top = _measure(confidence(probability), sample.judged_by(probability), is_probability=True)
    found = class_metrics_of(
        sample.class_names, probability, sample.outcomes.astype(np.int64), sample.weights
    )
    top.metrics.brier, top.metrics.log_loss = found.brier, found.log_loss
    return top._replace(classes=found)


def _describe(sample: Sample, columns: dict[str, Any]) -> FitData:
    times = sample.times
    return FitData(
        rows=len(sample),
        effective_rows=round(sample.fit_weights.sum()),
        positives=sample.positives,
        classes=sample.class_sizes,
        base_rate=sample.base_rate,
        true_base_rate=sample.true_base_rate,
        since=None if times is None else to_datetime(times.min()),
        until=None if times is None else to_datetime(times.max()),
        **columns,
    )
