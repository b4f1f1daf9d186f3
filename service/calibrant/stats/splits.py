"""Which rows go together in a fold, and which are held out to evaluate a fit."""

from dataclasses import dataclass

import numpy as np

from calibrant.domain.arrays import Bools, Ints

FOLDS = 5
# Rows of one time stay together. If that puts the newest share outside this range, time cannot split them.
_USABLE_SHARE = (0.02, 0.67)


@dataclass(frozen=True)
class Holdout:
    rows: Bools
    is_newest: bool


def deal_folds(labels: Bools | Ints, groups: Ints | None, seed: int) -> Ints:
    """Deals groups, numbered from 0, in order of their positives, which spreads both classes however few.

    With many classes, a label is a class's index, and that order spreads them too.
    """
    group = np.arange(len(labels)) if groups is None else groups
    sizes, positives = np.bincount(group), np.bincount(group, weights=labels)
    order = np.lexsort((np.random.default_rng(seed).random(len(sizes)), -sizes, -positives))
    # Back and forth, so that the first fold does not get the largest group of every round.
    rounds, seats = np.divmod(np.argsort(order), FOLDS)
    folds: Ints = np.where(rounds % 2, FOLDS - 1 - seats, seats)[group]
    return folds


def hold_out(labels: Bools | Ints, times: Ints | None, groups: Ints | None, seed: int) -> Holdout | None:
    """Picks about a fifth of the rows in whole groups, the newest if there are times.

    Returns None if the rest would not have two classes.
    """
    choices = [Holdout(deal_folds(labels, groups, seed) == 0, is_newest=False)]
    if times is not None and (newest := _newest(times, groups)) is not None:
        choices.insert(0, Holdout(newest, is_newest=True))
    return next((each for each in choices if len(np.unique(labels[~each.rows])) > 1), None)


def _newest(times: Ints, groups: Ints | None) -> Bools | None:
    if groups is not None:  # a group is as new as its first row
        first = np.full(groups.max() + 1, times.max())
        np.minimum.at(first, groups, times)
        times = first[groups]
    starts, counts = np.unique(times, return_counts=True)
    shares = counts[::-1].cumsum()[::-1] / len(times)
    best = np.abs(shares - 1 / FOLDS).argmin()
    return times >= starts[best] if _USABLE_SHARE[0] <= shares[best] <= _USABLE_SHARE[1] else None
