"""Labelled rows, and the calibrator and threshold that their scores give."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.calibrator import Calibrator
from calibrant.domain.threshold import ThresholdRule
from calibrant.schemas.fitting import Method
from calibrant.stats.design import as_independent, design_effect
from calibrant.stats.thresholds import Sweep


@dataclass(frozen=True)
class Sample:
    labels: Bools
    times: Ints | None = None
    groups: Ints | None = None
    true_base_rate: float | None = None
    # A row's weight is its class's times its own. Calibrators undo the first exactly, by a shift.
    class_weights: tuple[float, float] = (1.0, 1.0)  # of a negative and a positive
    row_weights: Floats | None = None
    design_effect: float = 1.0  # of the groups

    @classmethod
    def of(
        cls,
        labels: Bools,
        times: Ints | None,
        groups: Ints | None,
        true_base_rate: float | None,
        weights: Floats | None = None,
    ) -> Self:
        """`weights` may have any scale. A true base rate overrules the one that they imply."""
        if true_base_rate is None and weights is None:
            return cls(labels, times, groups)
        seen, rate = float(labels.mean()), true_base_rate or float(np.average(labels, weights=weights))
        if weights is not None:
            weights = weights / np.where(labels, weights[labels].mean(), weights[~labels].mean())
        return cls(labels, times, groups, true_base_rate, ((1 - rate) / (1 - seen), rate / seen), weights)

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Bools) -> Self:
        times, groups = (None if column is None else column[rows] for column in (self.times, self.groups))
        row_weights = None if self.row_weights is None else self.row_weights[rows]
        return replace(self, labels=self.labels[rows], times=times, groups=groups, row_weights=row_weights)

    def with_design_effect(self, scores: Floats) -> Self:
        return replace(self, design_effect=design_effect(scores, self.labels, self.weights, self.groups))

    @property
    def positives(self) -> int:
        return int(self.labels.sum())

    @property
    def rarer_class(self) -> int:
        """The count of independent cases that limits what the rows can show."""
        weights = np.ones(len(self)) if self.row_weights is None else self.row_weights
        sides = (weights[self.labels], weights[~self.labels])
        fewest = min(side.sum() ** 2 / (side @ side) if len(side) else 0 for side in sides)
        return math.ceil(round(fewest / self.design_effect, 6))

    @property
    def weights(self) -> Floats | None:
        """What makes the rows stand for all cases."""
        if self.true_base_rate is None and self.row_weights is None:
            return None
        of_class = np.where(self.labels, *self.class_weights[::-1])
        return of_class if self.row_weights is None else of_class * self.row_weights

    @property
    def fit_weights(self) -> Floats:
        """For a calibrator that is also given `shift`. They add up to the effective number of rows."""
        if self.row_weights is None:
            return np.full(len(self), 1 / self.design_effect)
        return as_independent(self.row_weights, self.labels) / self.design_effect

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


def rule_for(rule: ThresholdRule, method: Method) -> ThresholdRule:
    """The cost formula holds only for true probabilities, so uncalibrated scores are swept."""
    return replace(rule, sweep=True) if method == "none" and rule.costs and rule.fixed is None else rule
