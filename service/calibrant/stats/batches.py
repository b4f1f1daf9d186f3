"""Telling batches from a steady stream of predictions.

A batch may be sorted by label or score, and sent in many requests. A cut in time through it is then no fair
sample, so windows take it whole and splits divide it at random.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from calibrant.domain.arrays import Ints
from calibrant.domain.times import DAY, HOUR

LONGEST_BATCH = DAY  # predictions that go on for longer without a pause are a stream
_PAUSE = 2 * HOUR
# A batch inside a stream shows no pause, so a split mixes this much of the stream on each side of its cut.
_MIXED = 6 * HOUR


class Split(NamedTuple):
    """The rows `order[:cut]` come first. Those from `since` to `until`, inclusive, were divided at random."""

    order: Ints
    cut: int
    since: int
    until: int


def runs_of(times: Ints) -> tuple[Ints, Ints]:
    """For each of the ascending times, returns the first and the last of its run without a pause."""
    starts = np.flatnonzero(np.diff(times, prepend=times[:1] - 2 * _PAUSE) > _PAUSE)
    sizes = np.diff(starts, append=len(times))
    return np.repeat(times[starts], sizes), np.repeat(times[starts + sizes - 1], sizes)


def split_in_time(times: Ints, keys: Ints, find_cut: Callable[[Ints], int]) -> Split:
    """Splits rows with ascending times where `find_cut` says, which is given an order of the rows.

    Within a batch, rows are put in the order of their random `keys`.
    """
    first, last = runs_of(times)
    is_mixed = last - first <= LONGEST_BATCH
    block = np.where(is_mixed, first, times)
    while True:
        order = np.lexsort((keys, block))
        cut = find_cut(order)
        row = order[cut]
        if is_mixed[row]:
            return Split(order, cut, int(block[row]), int(times[block == block[row]][-1]))
        near = ~is_mixed & (first == first[row]) & (np.abs(times - times[row]) <= _MIXED)
        block[near], is_mixed[near] = times[near][0], True
