"""The labelled rows of a fit, with the weights and groups that say how much each counts."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.rows import StakedRows, WeightedCases, confidence
from calibrant.stats.design import as_independent, design_effect


@dataclass(frozen=True)
class Sample(StakedRows):
    times: Ints | None = None
    groups: Ints | None = None
    true_base_rate: float | None = None
    # A row's weight is its class's times its own. Calibrators undo the first exactly, by a shift.
    class_weights: tuple[float, float] = (1.0, 1.0)  # of a negative and a positive
    row_weights: Floats | None = None
    design_effect: float = 1.0  # of the groups
    class_names: tuple[str, ...] = ()  # empty for two classes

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

    @classmethod
    def of_classes(
        cls,
        names: tuple[str, ...],
        classes: Ints,
        times: Ints | None,
        groups: Ints | None,
        weights: Floats | None = None,
    ) -> Self:
        """Its labels mean nothing until it is `judged_by` some scores."""
        labels, weights = (
            np.zeros(len(classes), np.bool_),
            None if weights is None else weights / weights.mean(),
        )
        return cls(labels, times, groups, row_weights=weights, class_names=names, classes=classes)

    def with_design_effect(self, scores: Floats) -> Self:
        judged = self.judged_by(scores)
        effect = design_effect(confidence(scores), judged.labels, self.weights, self.groups)
        return replace(judged, design_effect=effect)

    def cases(self, probability: Floats) -> WeightedCases:
        labels = self.judged_by(probability).labels
        return WeightedCases(labels, confidence(probability), self.weights, amounts=self.amounts)

    @property
    def positives(self) -> int:
        return int(self.labels.sum())

    @property
    def class_sizes(self) -> dict[str, int]:
        return {name: int((self.outcomes == index).sum()) for index, name in enumerate(self.class_names)}

    @property
    def rarer_class(self) -> int:
        """The effective number of cases in the rarer class, which limits what the rows can show."""
        weights = np.ones(len(self)) if self.row_weights is None else self.row_weights
        sides = (weights[self.labels], weights[~self.labels])
        fewest = min(side.sum() ** 2 / (side @ side) if len(side) else 0 for side in sides)
        return math.ceil(round(fewest / self.design_effect, 6))

    @property
    def weights(self) -> Floats | None:
        """The weights that make the rows stand for all cases, or None if they already do."""
        if self.true_base_rate is None and self.row_weights is None:
            return None
        of_class = np.where(self.labels, *self.class_weights[::-1])
        return of_class if self.row_weights is None else of_class * self.row_weights

    @property
    def fit_weights(self) -> Floats:
        """The weights for a calibrator that is also given `shift`. Their sum is the effective sample size."""
        if self.row_weights is None:
            return np.full(len(self), 1 / self.design_effect)
        return as_independent(self.row_weights, self.labels) / self.design_effect

    @property
    def base_rate(self) -> float:
        return float(np.average(self.labels, weights=self.weights))

    @property
    def shift(self) -> float:
        """What must be added to the log-odds to undo the sampling of the classes."""
        return math.log(self.class_weights[1] / self.class_weights[0])
