"""Labelled rows, and the calibrator and threshold that their scores give."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.calibrator import Calibrator
from calibrant.domain.threshold import ThresholdRule
from calibrant.errors import InvalidInput
from calibrant.schemas.fitting import Method
from calibrant.stats.calibrators import fit_calibrator, runs_backwards
from calibrant.stats.thresholds import Sweep, choose_threshold


@dataclass(frozen=True)
class Sample:
    labels: Bools
    times: Ints | None = None
    groups: Ints | None = None
    true_base_rate: float | None = None
    class_weights: tuple[float, float] = (1.0, 1.0)  # of a negative and a positive, restoring that rate

    @classmethod
    def of(cls, labels: Bools, times: Ints | None, groups: Ints | None, true_base_rate: float | None) -> Self:
        if true_base_rate is None:
            return cls(labels, times, groups)
        seen = float(labels.mean())
        return cls(
            labels, times, groups, true_base_rate, ((1 - true_base_rate) / (1 - seen), true_base_rate / seen)
        )

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Bools) -> Self:
        times, groups = (None if column is None else column[rows] for column in (self.times, self.groups))
        return replace(self, labels=self.labels[rows], times=times, groups=groups)

    @property
    def positives(self) -> int:
        return int(self.labels.sum())

    @property
    def rarer_class(self) -> int:
        """The count that limits what the rows can show."""
        return min(self.positives, len(self) - self.positives)

    @property
    def weights(self) -> Floats | None:
        return None if self.true_base_rate is None else np.where(self.labels, *self.class_weights[::-1])

    @property
    def base_rate(self) -> float:
        return float(np.average(self.labels, weights=self.weights))

    @property
    def shift(self) -> float:
        """What sampling took from the log-odds."""
        return math.log(self.class_weights[1] / self.class_weights[0])


@dataclass(frozen=True)
class Fitted:
    sample: Sample
    scores: Floats
    calibrator: Calibrator
    threshold: float
    sweep: Sweep


def choose_method(asked: Method | None, scores: Floats, labels: Bools, *, bounded: bool) -> Method:
    if asked in ("beta", "none") and not bounded:
        raise InvalidInput(
            "These scores do not all lie in [0, 1], which beta and none need; use --calibration sigmoid."
        )
    return asked or ("beta" if bounded and not runs_backwards(scores, labels) else "sigmoid")


def rule_for(rule: ThresholdRule, method: Method) -> ThresholdRule:
    """The cost formula holds only for true probabilities, so uncalibrated scores are swept."""
    return replace(rule, sweep=True) if method == "none" and rule.costs and rule.fixed is None else rule


def fit_scores(
    sample: Sample, scores: Floats, method: Method, rule: ThresholdRule, *, bounded: bool
) -> Fitted:
    calibrator = fit_calibrator(method, scores, sample.labels, bounded=bounded, shift=sample.shift)
    sweep = Sweep.of(calibrator(scores), sample.labels, sample.weights)
    return Fitted(sample, scores, calibrator, choose_threshold(rule, sweep, sweep, rule.max_flag_rate), sweep)
