"""Making a fair sample of the labels for a shadow version, when another model decided which cases get one.

Of the cases that a shadow scores 10%, those that the active version passed are positive less often, and those
that it flagged more often. So the shadow looks miscalibrated unless both sides are labelled at the same rate.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from calibrant.domain.arrays import Bools, Floats
from calibrant.stats.drift.counts import Counts
from calibrant.stats.weights import weigh

# A side's rate of labels is measured over this many of its cases, so that it follows a changed hold-out.
_BLOCK_CASES = 200
# Labels that favour some scores are harmless while they move the mean probability by less than this share.
_HARMLESS_TILT = 0.05


def to_one_rate(cases: Floats, labels: Floats) -> Floats:
    """Returns the weight of each side's labels that brings it down to the rate of the less labelled side.

    Sides lie along the first axis. No weight is above 1, which keeps an e-value valid and an interval wide.
    """
    rates = np.divide(labels, cases, out=np.ones_like(labels), where=cases > 0)
    weights: Floats = np.divide(rates.min(axis=0), rates, out=np.zeros_like(rates), where=rates > 0)
    return weights


def at_one_rate(sides: Sequence[Counts], shadowed: Bools, mature: Bools) -> list[Counts]:
    """Weights the labels of the `shadowed` buckets, of which only the `mature` ones keep any."""
    weights, used = np.tile(1.0 - shadowed, (2, 1)), shadowed & mature
    cases = np.array([side.predictions[used].sum(axis=1) for side in sides])
    labels = np.array([side.labelled[used].sum(axis=1) for side in sides])
    rarer = cases[cases.sum(axis=1).argmin()]
    last_block = max(rarer.sum() // _BLOCK_CASES - 1, 0)
    block = np.minimum((rarer.cumsum() - rarer) // _BLOCK_CASES, last_block).astype(np.int64)
    if len(block):
        by_block = (np.array([np.bincount(block, side) for side in each], float) for each in (cases, labels))
        weights[:, used] = to_one_rate(*by_block)[:, block]
    return [
        replace(
            side,
            labelled=side.labelled * weight,
            labelled_sum=side.labelled_sum * weight,
            positives=side.positives * weight,
        )
        for side, weight in zip(sides, weights[:, :, None], strict=True)
    ]


def labels_follow_score(side: Counts) -> bool:
    """Returns whether, within one side, the labels clearly favour high or low probabilities."""
    cases, labels = side.predictions.sum(axis=0), side.labelled.sum(axis=0)
    alone = np.array([1.0, 0.0])
    if weigh(np.outer(cases, alone), np.outer(labels, alone)).is_fair:
        return False
    of_all, of_labelled = side.predictions_sum.sum() / cases.sum(), side.labelled_sum.sum() / labels.sum()
    return bool(abs(of_labelled - of_all) > _HARMLESS_TILT * min(of_all, 1 - of_all))
