"""Fitting a calibrator and a threshold to labelled scores, for the commands and the library alike."""

from dataclasses import dataclass, replace
from functools import cached_property

from calibrant.analysis.fit.choice import choose_thresholds
from calibrant.analysis.fit.sample import Sample
from calibrant.analysis.traffic import Traffic
from calibrant.domain.arrays import Bools, Floats
from calibrant.domain.calibrator import Calibrator
from calibrant.domain.decision import Choice
from calibrant.domain.rows import WeightedCases
from calibrant.domain.threshold import ThresholdRule
from calibrant.errors import InvalidInput
from calibrant.schemas.fitting import Method
from calibrant.stats.calibrators import fit_calibrator, is_bounded, runs_backwards
from calibrant.stats.thresholds import Sweep


@dataclass(frozen=True)
class FitResult:
    sample: Sample
    scores: Floats
    calibrator: Calibrator
    choice: Choice
    cases: WeightedCases  # the rows as they stand for all traffic, then any that stand for unlabelled cases

    @cached_property
    def sweep(self) -> Sweep:
        return Sweep.with_amounts(self.cases)


def calibrator_for(
    scores: Floats,
    labels: Bools,
    weights: Floats | None = None,
    *,
    method: Method | None = None,
    true_base_rate: float | None = None,
) -> Calibrator:
    """Returns the calibrator that `register` stores for these rows: finite scores, weights above 0."""
    sample = Sample.of(labels, None, None, true_base_rate, weights).with_design_effect(scores)
    return calibrate(sample, scores, method, bounded=is_bounded(scores))


def calibrate(sample: Sample, scores: Floats, method: Method | None, *, bounded: bool) -> Calibrator:
    labels, weights = sample.labels, sample.fit_weights
    method = choose_method(method, scores, labels, bounded=bounded, weights=weights)
    return fit_calibrator(method, scores, labels, bounded=bounded, shift=sample.shift, weights=weights)


def choose_method(
    asked: Method | None, scores: Floats, labels: Bools, *, bounded: bool, weights: Floats | None = None
) -> Method:
    """The default is beta, or sigmoid for scores that are unbounded or lower for positives."""
    if asked in ("beta", "none") and not bounded:
        raise InvalidInput(
            f"These scores do not all lie in [0, 1], which {asked} needs; set `calibration` to sigmoid."
        )
    return asked or ("beta" if bounded and not runs_backwards(scores, labels, weights) else "sigmoid")


def fit_scores(
    sample: Sample,
    scores: Floats,
    method: Method | None,
    rule: ThresholdRule,
    traffic: Traffic | None = None,
    *,
    bounded: bool,
) -> FitResult:
    calibrator = calibrate(sample, scores, method, bounded=bounded)
    cases = sample.cases(calibrator(scores))
    choice = choose_thresholds(rule_for(rule, calibrator.method), calibrator, cases, traffic)
    return FitResult(sample, scores, calibrator, choice, cases)


def rule_for(rule: ThresholdRule, method: Method) -> ThresholdRule:
    """The cost formula holds only for true probabilities, so uncalibrated scores are swept."""
    return replace(rule, sweep=True) if method == "none" and rule.has_costs and rule.fixed is None else rule
