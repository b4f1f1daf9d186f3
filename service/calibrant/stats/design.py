"""How much a sample can show when its rows are weighted, or come in groups that share their luck."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import scipy  # it loads scipy.optimize on first use, which spares most workers 25 MB

from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.cells import BIN_OF_CELL, CELLS, ECE_BINS, EDGES, cell_of
from calibrant.stats.bins import Bins, uniform_edges
from calibrant.stats.metrics import Quality, log_losses, ratio

_EVIDENCE = 4.0  # standard deviations
_FEWEST_GROUPS = 20
_LARGEST_GROUP = 0.1  # of the rows; more is a segment, or a placeholder such as a loss of 0


def design_effect(scores: Floats, labels: Bools, weights: Floats | None, groups: Ints | None) -> float:
    """How many rows count as one independent row (Kish 1965), from the residuals' sums within groups.

    The residuals are those left after recalibrating, so that wrong probabilities do not pass for groups.
    """
    if groups is None:
        return 1.0
    residuals = labels - recalibrated(scores, labels, weights)
    if np.abs(residuals).max() < 1e-9:  # one class, or a perfect split, shows nothing of how rows go together
        residuals = np.ones(len(labels))
    residuals *= 1.0 if weights is None else weights
    sums = np.bincount(groups, residuals)
    return max(float(sums @ sums / (residuals @ residuals)), 1.0)


def repeat_one_case(groups: Ints, scores: Floats, labels: Bools, *, agreement: float) -> bool:
    """Whether the rows of a group have like scores, and agree on their label more than those explain.

    `agreement` is the least correlation that counts. Rows that merely share one of a few scores have none.
    """
    sizes = np.bincount(groups)
    several = sizes > 1
    if several.sum() < _FEWEST_GROUPS or sizes.max() > _LARGEST_GROUP * len(groups):
        return False

    def within(values: Floats) -> Floats:
        squares = np.bincount(groups, values**2) - np.bincount(groups, values) ** 2 / np.maximum(sizes, 1)
        return np.asarray(squares[several] / (sizes[several] - 1))

    if (
        within(scores - scores.mean()).mean() > scores.var() / 2
    ):  # then the groups come from the outcome, as its date does
        return False
    probability = recalibrated(scores, labels, None)
    expected = np.bincount(groups, probability * (1 - probability))[several] / sizes[several]
    shortfall = expected.sum() - within(labels - probability).sum()
    noise = np.sqrt((expected / sizes[several]).sum())
    return bool(shortfall > max(agreement * expected.sum(), _EVIDENCE * noise, 1e-9))


def as_independent(weights: Floats, labels: Bools) -> Floats:
    """The weights, scaled to add up to as many unweighted rows as would pin the base rate equally well."""
    errors = np.maximum((labels - np.average(labels, weights=weights)) ** 2, 1e-12)
    return np.asarray(weights * (weights @ errors) / (weights**2 @ errors))


class Moment(IntEnum):
    """The sums over rows, with weight w and probability p, that are kept for each score cell and class."""

    ROWS = 0
    WEIGHT = 1  # this and the next three are in a tally's order
    PROBABILITY = 2  # w p
    SQUARE = 3  # w p^2
    LOG_LOSS = 4
    SQUARED_WEIGHT = 5
    SQUARED_RESIDUAL = 6  # (w (label - p))^2


def cell_means(moments: Floats) -> tuple[Floats, Bools, Floats]:
    """Returns a score, a label and a weight that stand for the rows of each cell and class."""
    cells, classes = np.nonzero(moments[..., Moment.WEIGHT])
    weight, expected = (moments[cells, classes, each] for each in (Moment.WEIGHT, Moment.PROBABILITY))
    return np.minimum(expected / weight, 1.0), classes == 1, weight


def information_scale(moments: Floats) -> Floats:
    """Returns what each bin's weights are multiplied by, so that its positives vary as a binomial count does.

    One scale would not do: where negatives were undersampled, high scores lose far more than low ones.
    """
    rows, weight, squares = (
        moments[..., each] for each in (Moment.ROWS, Moment.WEIGHT, Moment.SQUARED_WEIGHT)
    )
    # One more row of the class's usual weight speaks for the bins where none of it was drawn.
    over = 0 if rows.sum(axis=0).all() else None
    count = rows.sum(axis=over)
    usual = (squares + squares.sum(axis=over) / count) / (weight + weight.sum(axis=over) / count)
    rate = moments[..., Moment.PROBABILITY].sum(axis=1) / np.maximum(weight.sum(axis=1), 1e-300)
    return np.asarray(1 / ((1 - rate) * usual[:, 1] + rate * usual[:, 0]))


@dataclass(frozen=True)
class Measures:
    """With a noise floor and intervals as wide as the effective size asks. A bin's `count` is not scaled."""

    quality: Quality
    bins: Bins
    cells: Bins


def measure(probability: Floats, labels: Bools, weights: Floats | None, effect: float) -> Measures:
    """Measures rows that have sampling `weights` or none, and whose groups have the design `effect`."""
    ones, place = np.ones(len(labels)), 2 * cell_of(probability) + labels
    w, p = ones if weights is None else weights, probability
    terms = (ones, w, w * p, w * p**2, w * log_losses(p, labels), w**2, (w * (labels - p)) ** 2)
    moments = np.stack([np.bincount(place, each, 2 * CELLS).reshape(CELLS, 2) for each in terms], axis=-1)
    return measure_moments(moments.astype(np.float64), effect, counted=weights is None)


def measure_moments(moments: Floats, effect: float, *, counted: bool) -> Measures:
    """Takes (cells, class, Moment), negatives first. `counted` weights count cases that were all seen."""
    total, positives = moments.sum(axis=(0, 1)), moments[:, 1].sum(axis=0)
    errors = max(total[Moment.SQUARE] - 2 * positives[Moment.PROBABILITY] + positives[Moment.WEIGHT], 0.0)

    def binned(edges: Floats, sums: Floats, scale: Floats | float) -> Bins:
        both, scale = sums.sum(axis=1).T, (1.0 if counted else scale) / effect
        weighted = (both[Moment.WEIGHT], both[Moment.PROBABILITY], sums[:, 1, Moment.WEIGHT])
        return Bins(
            edges, both[Moment.WEIGHT if counted else Moment.ROWS], *(each * scale for each in weighted)
        )

    edges, merged = (
        uniform_edges(ECE_BINS),
        np.add.reduceat(moments, BIN_OF_CELL.searchsorted(range(ECE_BINS))),
    )
    # The noise floor goes by the information in the rows really seen (the sandwich variance).
    whole = binned(edges, merged, ratio(errors, total[Moment.SQUARED_RESIDUAL]) or 1.0)
    error = whole.calibration_error()
    assert error is not None
    brier, log_loss = (float(each / total[Moment.WEIGHT]) for each in (errors, total[Moment.LOG_LOSS]))
    return Measures(
        Quality(whole, error, brier, log_loss),
        binned(edges, merged, information_scale(merged)),
        binned(EDGES, moments, information_scale(moments)),
    )


def recalibrated(scores: Floats, labels: Bools, weights: Floats | None) -> Floats:
    """Returns each row's rate under the isotonic fit, rising or falling, that comes closer."""
    weights = np.ones(len(labels)) if weights is None else weights
    tie = np.unique(scores, return_inverse=True)[1]
    cases = np.bincount(tie, weights)
    rates = np.bincount(tie, weights * labels) / cases
    fits = (
        scipy.optimize.isotonic_regression(rates, weights=cases, increasing=way).x for way in (True, False)
    )
    return np.asarray(min(fits, key=lambda fit: cases @ (fit - rates) ** 2)[tie])
