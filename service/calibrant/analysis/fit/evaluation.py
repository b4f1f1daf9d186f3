"""What a fit is found to do on rows that it never saw."""

from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from calibrant.analysis.figures import listed_bins
from calibrant.analysis.fit.calibration import FitResult
from calibrant.analysis.fit.sample import Sample
from calibrant.analysis.fit.warnings import warnings_for
from calibrant.domain.arrays import Floats
from calibrant.domain.estimator import EstimatorSpec
from calibrant.domain.threshold import ThresholdRule
from calibrant.domain.times import to_datetime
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
from calibrant.stats.calibrators import compare_calibrators
from calibrant.stats.design import measure
from calibrant.stats.ranking import ranking_of
from calibrant.stats.splits import deal_folds
from calibrant.stats.thresholds import Sweep


@dataclass(frozen=True)
class HeldOut:
    """Held-out rows, with what a fit made without them says of each."""

    sample: Sample
    description: str
    before: Floats  # the raw scores, or for a recalibration the active version's probabilities
    after: Floats
    threshold: float
    before_is_probability: bool = True
    sweep: Sweep | None = None  # for rows that are weighted to traffic; else the sample gives it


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


def evaluate(fit: FitResult, held: HeldOut | None, provenance: Provenance) -> RunMetrics:
    rule = fit.rule
    after = before = _Measured(FitMetrics(), [], [])
    if held is not None:
        after = _measure(held.after, held.sample, is_probability=True)
        before = _measure(held.before, held.sample, is_probability=held.before_is_probability)
    cheapest = [fit.sweep.cheapest(*rule.costs)] if rule.costs else []
    evaluation = RunMetrics(
        metrics=after.metrics,
        metrics_before=before.metrics,
        threshold=report_threshold(fit.threshold, rule, held),
        n_val=len(held.sample) if held else 0,
        positive_rate_val=held.sample.base_rate if held else None,
        held_out=held.description if held else "none, because the rest would have lacked a class",
        dataset_hash=provenance.dataset_hash,
        seed=provenance.seed,
        calibration=_compare(fit, provenance.seed),
        data=_describe(fit.sample, provenance.columns),
        scoring=provenance.scoring,
        bins=after.bins,
        bins_before=before.bins,
        cells=after.cells,
        cells_before=before.cells,
        sweep=sweep_points(fit.sweep.thinned(fit.threshold, *cheapest), rule),
        warnings=[],
    )
    evaluation.warnings = [
        *warnings_for(fit, held.sample if held else None, evaluation),
        *provenance.warnings,
    ]
    return evaluation


def report_threshold(threshold: float, rule: ThresholdRule, held: HeldOut | None) -> ThresholdReport:
    report = ThresholdReport(threshold=threshold, rule=Rule(**asdict(rule)), chosen_by=rule.in_words())
    if held is None:
        return report
    sweep = held.sweep
    if sweep is None:
        labels, weights = held.sample.labels, held.sample.weights
        sweep = Sweep.of(held.after, labels, None if weights is None else weights / weights.mean())
    place = sweep.position(held.threshold)
    report.evaluated_threshold, report.flag_rate = held.threshold, float(sweep.flag_rate[place])
    report.false_positives = round(float(sweep.false_positives[place]), 6)
    report.false_negatives = round(float(sweep.false_negatives[place]), 6)
    if rule.costs:
        report.expected_cost = rule.costs[0] * report.false_positives + rule.costs[1] * report.false_negatives
    return report


def sweep_points(sweep: Sweep, rule: ThresholdRule) -> list[SweepPoint]:
    costs = sweep.costs(*rule.costs) if rule.costs else [None] * len(sweep.thresholds)
    columns = (sweep.thresholds, sweep.flag_rate, sweep.false_positives, sweep.false_negatives, costs)
    return [
        SweepPoint(
            threshold=threshold, flag_rate=rate, false_positives=fp, false_negatives=fn, expected_cost=cost
        )
        for threshold, rate, fp, fn, cost in zip(*columns, strict=True)
    ]


def _measure(values: Floats, sample: Sample, *, is_probability: bool) -> _Measured:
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


def _compare(fit: FitResult, seed: int) -> CalibrationReport:
    sample, calibrator = fit.sample, fit.calibrator
    folds = deal_folds(sample.labels, sample.groups, seed)
    compared = compare_calibrators(
        fit.scores,
        sample.labels,
        folds,
        bounded=calibrator.bounded,
        shift=sample.shift,
        weights=sample.weights,
        fit_weights=sample.fit_weights,
    )
    return CalibrationReport(method=calibrator.method, comparison=compared)


def _describe(sample: Sample, columns: dict[str, Any]) -> FitData:
    times = sample.times
    return FitData(
        rows=len(sample),
        effective_rows=round(sample.fit_weights.sum()),
        positives=sample.positives,
        base_rate=sample.base_rate,
        true_base_rate=sample.true_base_rate,
        since=None if times is None else to_datetime(times.min()),
        until=None if times is None else to_datetime(times.max()),
        **columns,
    )
