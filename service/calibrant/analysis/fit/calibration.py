"""Fitting a calibrator and a threshold to labelled scores, for the commands and the library alike."""

from dataclasses import dataclass, replace
from functools import cached_property

from calibrant.analysis.fit.choice import choose_thresholds
from calibrant.analysis.fit.sample import Sample
from calibrant.analysis.traffic import Traffic
from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.calibrator import Calibrator
from calibrant.domain.class_map import log_probabilities
from calibrant.domain.decision import Choice
from calibrant.domain.rows import WeightedCases
from calibrant.domain.threshold import ThresholdRule
from calibrant.errors import InvalidInput
from calibrant.schemas.fitting import Method, MethodScore
from calibrant.stats.calibrators import compare_calibrators, fit_calibrator, is_bounded, runs_backwards
from calibrant.stats.class_maps import compare_class_maps, fit_class_map
from calibrant.stats.splits import deal_folds
from calibrant.stats.thresholds import Sweep


@dataclass(frozen=True)
class FitResult:
    sample: Sample
    scores: Floats
    calibrator: Calibrator
    choice: Choice
    cases: WeightedCases  # the rows as they stand for all traffic, then any that stand for unlabelled cases
    compared: list[MethodScore] | None = None  # if the methods were compared in order to choose one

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


def class_calibrator_for(
    names: tuple[str, ...],
    scores: Floats,
    classes: Ints,
    weights: Floats | None = None,
    *,
    method: Method | None = None,
) -> Calibrator:
    """As `calibrator_for`, with a column of scores for each of `names` and each row's index among those."""
    sample = Sample.of_classes(names, classes, None, None, weights).with_design_effect(scores)
    return calibrate_classes(sample, scores, method, bounded=is_bounded(scores))[0]


def calibrate(sample: Sample, scores: Floats, method: Method | None, *, bounded: bool) -> Calibrator:
    labels, weights = sample.labels, sample.fit_weights
    method = choose_method(method, scores, labels, bounded=bounded, weights=weights)
    return fit_calibrator(method, scores, labels, bounded=bounded, shift=sample.shift, weights=weights)


def calibrate_classes(
    sample: Sample, scores: Floats, method: Method | None, *, bounded: bool
) -> tuple[Calibrator, list[MethodScore] | None]:
    """The default is temperature, or vector where that does better out of sample.

    It also returns the comparison that chose between them.
    """
    if method not in (None, "temperature", "vector", "none"):
        raise InvalidInput(
            f"The method {method} is for two classes. Leave out `calibration`, or set it to temperature, "
            "vector or none."
        )
    compared = None
    if method is None:
        compared = compare_methods(sample, scores, bounded=bounded)
        method = next((each.method for each in compared if each.method != "none"), "temperature")
    known, log_scores, classes = _of_known_classes(sample, scores, bounded=bounded)
    fitted = fit_class_map(method, sample.class_names, log_scores, classes, known.fit_weights)
    return Calibrator(method, bounded, classes=fitted), compared


def _of_known_classes(sample: Sample, scores: Floats, *, bounded: bool) -> tuple[Sample, Floats, Ints]:
    """No map can give a probability to a class that has no score, so such rows say nothing of it."""
    assert sample.classes is not None
    known = (sample.classes >= 0) & (sample.classes < len(sample.class_names))
    rows = sample.judged_by(scores).take(known)
    return rows, log_probabilities(scores[known], bounded=bounded), sample.classes[known]


def compare_methods(sample: Sample, scores: Floats, seed: int = 0, *, bounded: bool) -> list[MethodScore]:
    """Returns every method that suits the scores, cross-validated, best first."""
    if sample.class_names:
        known, log_scores, classes = _of_known_classes(sample, scores, bounded=bounded)
        # The folds choose the method, so they ignore the seed and the report shows why it was chosen.
        return compare_class_maps(
            log_scores, classes, known.fit_weights, deal_folds(classes, known.groups, 0)
        )
    return compare_calibrators(
        scores,
        sample.labels,
        deal_folds(sample.labels, sample.groups, seed),
        bounded=bounded,
        shift=sample.shift,
        weights=sample.weights,
        fit_weights=sample.fit_weights,
    )


def choose_method(
    asked: Method | None, scores: Floats, labels: Bools, *, bounded: bool, weights: Floats | None = None
) -> Method:
    """The default is beta, or sigmoid for scores that are unbounded or lower for positives."""
    if asked == "vector":
        raise InvalidInput("The method vector is for more than two classes; set `calibration` to sigmoid.")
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
    if sample.class_names:
        calibrator, compared = calibrate_classes(sample, scores, method, bounded=bounded)
    else:
        calibrator, compared = calibrate(sample, scores, method, bounded=bounded), None
    probability = calibrator(scores)
    sample, cases = sample.judged_by(probability), sample.cases(probability)
    choice = choose_thresholds(rule_for(rule, calibrator.method), calibrator, cases, traffic)
    return FitResult(sample, scores, calibrator, choice, cases, compared)


def rule_for(rule: ThresholdRule, method: Method) -> ThresholdRule:
    """The cost formula holds only for true probabilities, so uncalibrated scores are swept."""
    return replace(rule, sweep=True) if method == "none" and rule.has_costs and rule.fixed is None else rule
