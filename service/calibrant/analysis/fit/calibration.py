"""Fitting a calibrator and a threshold to labelled scores, for the commands and the library alike."""

from dataclasses import dataclass, replace

from calibrant.analysis.fit.sample import Sample
from calibrant.analysis.traffic import Traffic
from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.calibrator import Calibrator
from calibrant.domain.threshold import ThresholdRule
from calibrant.errors import Conflict, InvalidInput
from calibrant.schemas.fitting import Method
from calibrant.stats.calibrators import fit_calibrator, is_bounded, runs_backwards
from calibrant.stats.thresholds import Sweep, choose_threshold

_FEWEST_PREDICTIONS = 100  # with fewer, the fit rows are the better guide to a flag rate


@dataclass(frozen=True)
class FitResult:
    sample: Sample
    scores: Floats
    calibrator: Calibrator
    rule: ThresholdRule
    threshold: float
    sweep: Sweep


def calibrator_for(
    scores: Floats,
    labels: Bools,
    weights: Floats | None = None,
    *,
    method: Method | None = None,
    true_base_rate: float | None = None,
    groups: Ints | None = None,
) -> Calibrator:
    """Returns the calibrator that `register` stores for these rows.

    Scores must be finite, weights above 0 and groups numbered from 0.
    """
    sample = Sample.of(labels, None, groups, true_base_rate, weights).with_design_effect(scores)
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
    sample: Sample, scores: Floats, method: Method | None, rule: ThresholdRule, *, bounded: bool
) -> FitResult:
    calibrator = calibrate(sample, scores, method, bounded=bounded)
    rule = rule_for(rule, calibrator.method)
    sweep = Sweep.of(calibrator(scores), sample.labels, sample.weights)
    return FitResult(sample, scores, calibrator, rule, threshold_for(rule, calibrator, sweep, None), sweep)


def rule_for(rule: ThresholdRule, method: Method) -> ThresholdRule:
    """The cost formula holds only for true probabilities, so uncalibrated scores are swept."""
    return replace(rule, sweep=True) if method == "none" and rule.costs and rule.fixed is None else rule


def threshold_for(
    rule: ThresholdRule, calibrator: Calibrator, labelled: Sweep, traffic: Traffic | None
) -> float:
    """Caps are held on recent predictions, since the labelled rows may be older, or only the flagged ones."""
    caps = [] if rule.max_flag_rate is None else [rule.max_flag_rate]
    if rule.max_flags_per_day is not None:
        if traffic is None:
            raise Conflict(
                "`max_flags_per_day` is measured on recent predictions, and the active version has made "
                "none. Use `max_flag_rate` until it has.",
                code="no_predictions",
            )
        caps.append(rule.max_flags_per_day / traffic.per_day)
    measured = labelled
    if caps and traffic is not None and len(traffic.rows) >= _FEWEST_PREDICTIONS:
        measured = Sweep.of(calibrator(traffic.rows.scores), traffic.rows.labels)  # for its flag rates only
    return choose_threshold(rule, labelled, measured, min(caps, default=None))
