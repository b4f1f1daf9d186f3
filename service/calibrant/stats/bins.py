"""Reliability bins, and the expected calibration error (ECE) with the noise that it carries."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import betaincinv, gammaln, xlog1py, xlogy

from calibrant.domain.arrays import Bools, Floats, Ints

_TAIL = 0.025  # of a 95% interval


@dataclass(frozen=True)
class CalibrationError:
    ece: float
    noise_floor: float  # the mean ECE of a perfect model with these bins
    interval: tuple[float, float]


@dataclass(frozen=True)
class Bins:
    """Closed on the right; the first also holds its lower edge. Unweighted, `weight` equals `count`."""

    edges: Floats  # one more than there are bins
    count: Floats
    weight: Floats
    expected: Floats  # the weighted sum of the probabilities
    observed: Floats  # the weighted count of positives

    @classmethod
    def of(cls, edges: Floats, probability: Floats, labels: Bools, weights: Floats | None = None) -> Self:
        weights = np.ones(len(labels)) if weights is None else weights
        place = edges[1:-1].searchsorted(probability)
        sums = (
            np.bincount(place, values, minlength=len(edges) - 1).astype(np.float64)
            for values in (None, weights, weights * probability, weights * labels)
        )
        return cls(edges, *sums)

    @property
    def _sums(self) -> Floats:
        return np.array([self.count, self.weight, self.expected, self.observed])

    def __add__(self, other: "Bins") -> "Bins":
        """The edges are the second's."""
        return Bins(other.edges, *(self._sums + other._sums))

    def without_empty(self) -> "Bins":
        kept = self.count > 0
        return Bins(np.append(self.edges[0], self.edges[1:][kept]), *self._sums[:, kept])

    def merged(self, group: Ints) -> "Bins":
        """Joins the neighbours that have the same `group`."""
        first = np.flatnonzero(np.diff(group, prepend=group[0] - 1))
        return Bins(np.append(self.edges[first], self.edges[-1]), *np.add.reduceat(self._sums, first, axis=1))

    def balanced(self, most: int) -> "Bins":
        """At most so many bins of about equal variance, so that rare positives get several."""
        if not self.count.any():
            return self.without_empty()
        first = int(np.flatnonzero(self.count)[0])
        used = self.without_empty()
        used.edges[0] = self.edges[first]
        # Errors count too, or a confident model's mistakes would be merged out of sight.
        share = used.expected * (1 - used.expected / used.weight) + np.abs(used.observed - used.expected)
        middle = (share.cumsum() - share / 2) / (share.sum() or 1.0)
        return used.merged(np.clip((middle * most).astype(np.int64), 0, most - 1))

    def calibration_error(self) -> CalibrationError | None:
        """ECE (Naeini et al. 2015). The floor adds up de Moivre's mean absolute deviation of each bin."""
        used = self.weight > 0
        if not used.any():
            return None
        n, total = self.weight[used], self.weight.sum()
        p = np.clip(self.expected[used] / n, 0, 1)
        ece = float(np.abs(self.observed - self.expected).sum() / total)
        deviation = _mean_absolute_deviation(n, p)
        floor = float(deviation.sum() / total)
        ceiling = floor + 2 * float(np.sqrt(np.maximum(n * p * (1 - p) - deviation**2, 0).sum()) / total)
        return CalibrationError(ece, floor, (max(ece - ceiling, 0.0), min(ece + ceiling, 1.0)))


def _mean_absolute_deviation(n: Floats, p: Floats) -> Floats:
    k = np.minimum(np.floor(n * p) + 1, n)
    log_chance = gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1) + xlogy(k, p) + xlog1py(n - k, -p)
    deviation: Floats = 2 * k * (1 - p) * np.exp(log_chance)
    return deviation


def rate_interval(positives: float, count: float) -> tuple[float, float]:
    """95% (Clopper and Pearson 1934), which unlike Wilson's keeps its coverage in sparse bins."""
    negatives = count - positives
    return (
        float(betaincinv(positives, negatives + 1, _TAIL)) if positives > 0 else 0.0,
        float(betaincinv(positives + 1, negatives, 1 - _TAIL)) if negatives > 0 else 1.0,
    )


def uniform_edges(bins: int) -> Floats:
    """i / bins is the float that a user's 0.2 or 0.6 parses to, so that it falls in the bin it closes."""
    return np.arange(bins + 1) / bins


def uniform_bins(chunks: Iterable[tuple[Floats, Bools]], bins: int) -> Bins:
    """From probabilities and labels, in any order."""
    edges = uniform_edges(bins)
    return sum((Bins.of(edges, *chunk) for chunk in chunks), start=_empty(edges))


def quantile_bins(ascending: Iterable[tuple[Floats, Bools]], rows: int, bins: int) -> Bins:
    """From `rows` probabilities and labels in order of probability. Ties stay together, so bins may merge."""
    ranks: Ints = np.arange(bins + 1) * (rows - 1) // bins
    edges = np.ones(bins + 1)  # an edge that is yet to come lies above everything seen so far
    total, seen = _empty(edges), 0
    for probability, labels in ascending:
        here = (seen <= ranks) & (ranks < seen + len(labels))
        edges[here] = probability[ranks[here] - seen]
        total += Bins.of(edges, probability, labels)
        seen += len(labels)
    return total.without_empty()


def _empty(edges: Floats) -> Bins:
    return Bins(edges, *np.zeros((4, len(edges) - 1)))
