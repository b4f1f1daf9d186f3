"""The metrics of many classes, from the sums of K + 1 streams: the top class, and each against the rest."""

from collections.abc import Sequence

import numpy as np

from calibrant.analysis.decisions import Pricing, threshold_rows
from calibrant.analysis.figures import LABELLED
from calibrant.analysis.windows import Sums
from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.cells import CELLS, cell_of
from calibrant.domain.tally import TALLY_SHAPE, State, Sum
from calibrant.domain.threshold import ThresholdRule
from calibrant.schemas.classes import ClassMetrics, ClassRow, CoveragePoint
from calibrant.stats.metrics import log_losses, ratio

_ROUNDING = 1e-9  # of the weight of all labels


def class_metrics(
    names: Sequence[str],
    top: Sums,
    streams: Sequence[Sums],
    fitted: Sequence[float] | None = None,
    *,
    curve: bool = True,
) -> ClassMetrics:
    """`streams` and `fitted`, the classes' shares of the fit rows, are in the order of `names`."""
    rates = [None] * len(names) if fitted is None else fitted
    rows = [_row(*each) for each in zip(names, streams, rates, strict=True)]
    points = accuracy_by_coverage(top) if curve else []
    errors = [each.quality.error for each in streams if each.quality]
    if top.quality is None or not errors:
        return ClassMetrics(by_class=rows, by_coverage=points)
    labelled = top.values[:, :, LABELLED, Sum.COUNT].sum()
    unknown = labelled - sum(each.values[:, :, State.POSITIVE, Sum.COUNT].sum() for each in streams)
    unknown = unknown if unknown > _ROUNDING * labelled else 0.0

    # Each class's stream has its own weights, so each is brought to a share of its own cases.
    shares = np.array([_per_label(each) * _share_of(each, labelled) for each in streams]).sum(axis=0)
    positive, both = shares[State.POSITIVE], shares[LABELLED].sum(axis=0)
    # Whichever class a label names, even an unknown one, adds 1 to the sum of squares.
    brier = both[Sum.SQUARE] - 2 * positive[Sum.PROBABILITY] + 1
    accuracy = top.base_rate(None)
    return ClassMetrics(
        labelled=round(labelled),
        unknown=round(unknown),
        unchecked=accuracy.unchecked or 0.0,
        accuracy=accuracy.observed,
        top_label_ece=top.quality.error.ece,
        top_label_ece_noise_floor=top.quality.error.noise_floor,
        classwise_ece=np.mean([each.ece for each in errors]),
        classwise_ece_noise_floor=np.mean([each.noise_floor for each in errors]),
        log_loss=ratio(positive[Sum.LOG_LOSS], positive[Sum.COUNT]),
        brier=np.clip(brier, 0, 2),
        by_class=rows,
        by_coverage=points,
    )


def _per_label(stream: Sums) -> Floats:
    totals: Floats = stream.of_all_traffic.sum(axis=(0, 1))
    return totals / (totals[LABELLED, Sum.COUNT].sum() or 1.0)


def _share_of(stream: Sums, labelled: float) -> float:
    """A class that a later version added has only that version's cases."""
    return float(stream.values[:, :, LABELLED, Sum.COUNT].sum() / labelled)


def _row(name: str, sums: Sums, fitted: float | None) -> ClassRow:
    quality, rates = sums.quality, sums.base_rate(fitted)
    return ClassRow(
        name=name,
        cases=sums.counts().positives,
        fitted_rate=fitted,
        predicted_rate=rates.predicted,
        observed_rate=rates.observed,
        observed_over_expected=quality.observed_over_expected if quality else None,
        ece=quality.error.ece if quality else None,
        ece_noise_floor=quality.error.noise_floor if quality else None,
    )


def accuracy_by_coverage(top: Sums) -> list[CoveragePoint]:
    """The top class's threshold table has both: coverage is its flag rate, and accuracy its precision."""
    rows = threshold_rows(Pricing(top, ThresholdRule()), {}, None).values()
    points = {
        row.flag_rate: CoveragePoint(
            threshold=row.threshold,
            coverage=row.flag_rate,
            accuracy=row.realised.precision if row.realised else None,
            expected_accuracy=row.expected.precision,
        )
        for row in rows
        if row.flag_rate
    }
    return list(points.values())


def class_metrics_of(
    names: Sequence[str], probabilities: Floats, labels: Ints, weights: Floats | None = None
) -> ClassMetrics:
    """Of rows: `probabilities` is (rows, classes), and a label is a class's index, or -1 for any other."""
    weights = np.ones(len(labels)) if weights is None else weights / weights.mean()
    top = _sums_of(probabilities.max(axis=1), probabilities.argmax(axis=1) == labels, weights)
    streams = [_sums_of(column, labels == index, weights) for index, column in enumerate(probabilities.T)]
    return class_metrics(names, top, streams)


def _sums_of(probability: Floats, labels: Bools, weights: Floats) -> Sums:
    places = cell_of(probability) * len(State) + np.where(labels, State.POSITIVE, State.NEGATIVE)
    values = np.zeros(TALLY_SHAPE)
    summands = (np.ones(len(labels)), probability, probability**2, log_losses(probability, labels))
    for index, each in zip(Sum, summands, strict=True):
        values[:, 0, :, index] = np.bincount(places, weights * each, CELLS * len(State)).reshape(CELLS, -1)
    return Sums.complete(values)
