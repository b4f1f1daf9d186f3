"""Figures of two models on the same weighted cases, with intervals for each and for their difference.

Each figure comes with every case's influence on it. Influences subtract case by case, so the noise that both
models share, such as how many positives there happened to be, cancels out of the difference.
"""

from typing import NamedTuple

import numpy as np

from calibrant.domain.arrays import Bools, Floats
from calibrant.domain.cells import BIN_OF_CELL, cell_of
from calibrant.stats.metrics import quality_of

_Z = 1.959964


class Figure(NamedTuple):
    value: float
    influence: Floats  # each case's part in the figure's error; their squares add up to its variance
    bias: tuple[float, float] = (0.0, 0.0)  # the least and the most by which it runs high on average
    repeats: Floats | float = 1.0  # how many like cases each influence stands for

    def __sub__(self, other: "Figure") -> "Figure":
        influence = self.influence - other.influence
        bias = (self.bias[0] - other.bias[1], self.bias[1] - other.bias[0]) if influence.any() else (0, 0)
        return Figure(self.value - other.value, influence, bias, self.repeats)

    def interval(self, lowest: float = -np.inf, highest: float = np.inf) -> tuple[float, float]:
        """Returns the 95% interval, within the figure's range."""
        margin = _Z * float(np.sqrt((self.repeats * self.influence**2).sum()))
        return max(self.value - self.bias[1] - margin, lowest), min(
            self.value - self.bias[0] + margin, highest
        )


def mean_of(values: Floats, weights: Floats) -> Figure:
    mean = float(np.average(values, weights=weights))
    return Figure(mean, weights * (values - mean) / weights.sum())


def share_of(chosen: Bools, counts: Floats) -> Figure:
    """Takes groups of like cases: whether each group is chosen, and its size."""
    share = float(counts[chosen].sum() / counts.sum())
    return Figure(share, (chosen - share) / counts.sum(), repeats=counts)


def auc_of(probability: Floats, labels: Bools, weights: Floats) -> Figure:
    """Needs both classes. The influences are DeLong, DeLong and Clarke-Pearson's (1988), with weights."""
    _, tie = np.unique(probability, return_inverse=True)
    share = weights / np.where(labels, weights[labels].sum(), weights[~labels].sum())
    positives, negatives = (np.bincount(tie, share * side) for side in (labels, ~labels))
    outranked, outranking = negatives.cumsum() - negatives / 2, 1 - positives.cumsum() + positives / 2
    auc = float(positives @ outranked)
    return Figure(auc, share * (np.where(labels, outranked[tie], outranking[tie]) - auc))


def ece_of(probability: Floats, labels: Bools, weights: Floats) -> Figure:
    """Noise can only raise the ECE, and on average by no more than its noise floor."""
    bins, residuals = BIN_OF_CELL[cell_of(probability)], labels - probability
    direction = np.sign(np.bincount(bins, weights * residuals))
    floor = quality_of(probability, labels, weights).error.noise_floor
    return mean_of(direction[bins] * residuals, weights)._replace(bias=(0.0, floor))
