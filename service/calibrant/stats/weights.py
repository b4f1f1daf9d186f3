"""Weights that make the labelled cases stand for all traffic, when labels depend on the decision.

A team that blocks flagged cases, or reviews only those, labels one side of the threshold more than the other.
Within a stratum, which is one score cell on one side, the labels may still be a fair sample. So each label
stands for its stratum's cases over its labels, which is post-stratification.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import betainc

from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.cells import CELLS, cell_of

# For each of up to 500 overlapping tests, so labels that are missing at random pass about 999 times in 1,000.
_SIGNIFICANCE = 1e-5
# Cells that should have had this many labels are left with none once in 8,000 times.
_MISSED_LABELS = 9
# Fewer labels than this cannot stand for a side on which most cases have none.
_FEWEST_LABELS = 10


@dataclass(frozen=True)
class Weights:
    """Both arrays have a row for each score cell and a column for each decision, or for each `Group`."""

    per_label: Floats  # how many cases a label stands for; 1 throughout if the labels are a fair sample
    unchecked: Bools  # the strata that no label stands for
    is_fair: bool = False
    # With a hold-out: the cells whose flagged cases of other times it stands for too, as they lack labels.
    by_holdout: Bools | None = None


def stratum_of(probability: Floats, decision: Bools) -> Ints:
    """Returns each row's place in a flattened array of strata, from what it was served."""
    return 2 * cell_of(probability) + decision


def count_strata(strata: Ints) -> Floats:
    return np.bincount(strata, minlength=2 * CELLS).reshape(CELLS, 2).astype(np.float64)


def has_enough_labels(cases: float, labels: float) -> bool:
    return labels >= min(_FEWEST_LABELS, cases / 2)


def weigh(
    cases: Floats, labels: Floats, usable: Sequence[bool] = (True, True), *, joining: bool = True
) -> Weights:
    """Takes the counts by stratum. A side that is not `usable` is known to lack labels by no accident.

    With `joining`, cells that lack labels by chance join their neighbours. Without, they are unchecked.
    """
    unchecked = np.zeros(cases.shape, np.bool_)
    if not cases[:, ~np.array(usable)].any() and _is_fair(cases, labels):
        return Weights(np.ones(cases.shape), unchecked, is_fair=True)
    per_label = np.zeros(cases.shape)
    for side in range(cases.shape[1]):
        covered, unchecked[:, side] = _covered_cases(cases[:, side], labels[:, side], joining)
        per_label[:, side] = covered / np.maximum(labels[:, side], 1)
    return Weights(per_label, unchecked)


def _is_fair(cases: Floats, labels: Floats) -> bool:
    """Whether one labelling rate explains each stratum, and all that lies below or above each."""
    if labels.sum() in (0, cases.sum()):
        return True
    rate = labels.sum() / cases.sum()
    trials, found = (
        np.concatenate([strata, strata.cumsum(), strata[::-1].cumsum()])
        for strata in (cases.T.ravel(), labels.T.ravel())
    )
    few, many = found < trials * rate, found > trials * rate
    so_few = betainc(trials[few] - found[few], found[few] + 1, 1 - rate)
    so_many = betainc(found[many], trials[many] - found[many] + 1, rate)
    return bool(np.append(so_few, so_many).min(initial=1.0) >= _SIGNIFICANCE)


def _covered_cases(cases: Floats, labels: Floats, joining: bool) -> tuple[Floats, Bools]:
    """Returns the cases that each cell's labels stand for on one side, and the cells that are left out."""
    covered, unchecked = np.where(labels > 0, cases, 0.0), np.zeros(len(cases), np.bool_)
    if not has_enough_labels(cases.sum(), labels.sum()):
        return np.zeros(len(cases)), cases > 0
    labelled, empty = np.flatnonzero(labels), np.flatnonzero((labels == 0) & (cases > 0))
    places = labelled.searchsorted(empty)
    for place in np.unique(places):
        run, neighbours = empty[places == place], labelled[max(place - 1, 0) : place + 1]
        size = cases[run].sum()
        rate = min(labels.sum() / cases.sum(), *(labels[neighbours] / cases[neighbours]))
        if joining and size * rate < _MISSED_LABELS and size <= cases.sum() / 2:
            np.add.at(covered, neighbours[np.abs(run[:, None] - neighbours).argmin(axis=1)], cases[run])
        else:
            unchecked[run] = True
    return covered, unchecked
