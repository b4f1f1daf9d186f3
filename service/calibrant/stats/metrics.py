"""How good probabilities are, from arrays or from rollups. What needs every row is in `ranking.py`."""

from dataclasses import dataclass, replace

import numpy as np

from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.cells import BIN_OF_CELL, ECE_BINS, EDGES
from calibrant.domain.tally import LOG_LOSS_CLIP, State, Sum
from calibrant.stats.bins import Bins, CalibrationError, uniform_edges


@dataclass(frozen=True)
class Quality:
    """Of at least one labelled case."""

    bins: Bins
    error: CalibrationError
    brier: float
    log_loss: float

    @property
    def mean_probability(self) -> float:
        return min(float(self.bins.expected.sum() / self.bins.weight.sum()), 1.0)

    @property
    def observed_rate(self) -> float:
        return float(self.bins.observed.sum() / self.bins.weight.sum())

    @property
    def observed_over_expected(self) -> float | None:
        return ratio(self.observed_rate, self.mean_probability)

    def binned(self, bins: Bins) -> "Quality":
        """The same cases in other bins."""
        return replace(self, bins=bins, error=bins.calibration_error() or self.error)


def ratio(part: float, whole: float) -> float | None:
    """None where it is undefined, or too large for a float."""
    return float(part / whole) if whole > abs(part) * 1e-300 else None


def squared_errors(probability: Floats, labels: Bools) -> Floats:
    """Each case's share of the Brier score (Brier 1950)."""
    return (probability - labels) ** 2


def log_losses(probability: Floats, labels: Bools) -> Floats:
    likelihood = np.where(labels, probability, 1 - probability)
    losses: Floats = -np.log(np.clip(likelihood, LOG_LOSS_CLIP, 1 - LOG_LOSS_CLIP))
    return losses


def class_squared_errors(probabilities: Floats, classes: Ints) -> Floats:
    """Summed over many classes. One that has no column has a probability of 0."""
    is_true = classes[:, None] == np.arange(probabilities.shape[1])
    return np.asarray(squared_errors(probabilities, is_true).sum(axis=1) + ~is_true.any(axis=1))


def class_log_losses(probabilities: Floats, classes: Ints) -> Floats:
    """Given that each case has one of these columns' classes."""
    own = probabilities[np.arange(len(classes)), classes] / np.maximum(probabilities.sum(axis=1), 1e-300)
    return log_losses(own, np.ones(len(own), np.bool_))


def quality_of(probability: Floats, labels: Bools, weights: Floats | None = None) -> Quality:
    """Of at least one row. `weights`, on any scale, restore the class mix of under- or oversampled rows."""
    errors = squared_errors(probability, labels)
    if weights is not None and errors.any():
        # Scaled to the information in the rows really seen (the sandwich variance), for the noise floor.
        weights = weights * (weights @ errors) / (weights**2 @ errors)
    bins = Bins.of(uniform_edges(ECE_BINS), probability, labels, weights)
    error = bins.calibration_error()
    assert error is not None
    brier = float(np.average(errors, weights=weights))
    return Quality(bins, error, brier, float(np.average(log_losses(probability, labels), weights=weights)))


def quality_of_sums(sums: Floats) -> Quality | None:
    """Of the labelled cases in a tally's sums, once the policy has been applied. None if there are none."""
    bins = cell_bins(sums).merged(BIN_OF_CELL)
    if (error := bins.calibration_error()) is None:
        return None
    totals = sums.sum(axis=(0, 1))
    positive, both = totals[State.POSITIVE], totals[State.POSITIVE] + totals[State.NEGATIVE]
    squares = both[Sum.SQUARE] - 2 * positive[Sum.PROBABILITY] + positive[Sum.COUNT]
    brier = max(float(squares / both[Sum.COUNT]), 0.0)
    return Quality(bins, error, brier, float(both[Sum.LOG_LOSS] / both[Sum.COUNT]))


def cell_bins(sums: Floats) -> Bins:
    """The finest bins that a tally holds."""
    cells = sums.sum(axis=1)
    positive, both = cells[:, State.POSITIVE], cells[:, State.POSITIVE] + cells[:, State.NEGATIVE]
    count = both[:, Sum.COUNT]
    return Bins(EDGES, count, count, both[:, Sum.PROBABILITY], positive[:, Sum.COUNT])
