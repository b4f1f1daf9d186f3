"""Packs trees into eight bytes a node, in a form that is walked without a branch.

A row's value in a column is first replaced by its rank among the column's split points. Each column has two
*slots* for that rank: a gap ranks lowest in the first and highest in the second, so a node sends gaps the
right way by the slot that it reads. Slot 0 always holds 0.

A node is `turn | slot | child`, and leads to node `child + turns[turn + rank]`. Splits on numbers all point
into one run of zeros and then ones in `turns`; a split on categories has its own answer for each code. A
leaf reads slot 0 and is its own child; its `turn` lies among the zeros, and is also its place in `leaves`.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from calibrant.domain.arrays import Floats, Ints
from calibrant.estimators.compiled.plan import NotCompilable, Trees

CHILD_BITS = 25
SLOT_BITS = 16
TURN_BITS = 22


class PackedTrees(NamedTuple):
    nodes: Ints
    leaves: Floats  # distinct values, or vectors end to end
    turns: NDArray[np.uint8]
    split_points: dict[int, Floats]  # of each column that is read, in the order of the slots


def pack_trees(trees: Trees) -> PackedTrees:
    splits = np.flatnonzero(~trees.is_leaf)
    split_points, slot, rank = _rank_splits(trees, splits)
    run = max(map(len, split_points.values()), default=1)
    turn = np.empty_like(rank)
    leaves, turn[trees.is_leaf] = np.unique(trees.value[trees.is_leaf], return_inverse=True)
    zeros = max(run, len(leaves))
    turns = bytearray(zeros) + b"\x01" * run
    turn[splits] = zeros - 1 - rank[splits]
    shared: dict[bytes, int] = {}
    for at, goes_right in trees.category_splits.items():
        answers = goes_right.tobytes() + bytes([not trees.gaps_go_left[at]])
        if answers not in shared:
            shared[answers] = len(turns)
            turns += answers
        turn[at] = shared[answers]
    if len(turn) >> CHILD_BITS or slot.max() >> SLOT_BITS or len(turns) >> TURN_BITS:
        raise NotCompilable("its trees are too large for the compiled form")
    place, child = _pair_siblings(trees, splits)
    nodes = np.empty_like(turn)
    nodes[place] = (turn << SLOT_BITS | slot) << CHILD_BITS | child
    if trees.vectors is not None:
        leaves = trees.vectors[leaves.astype(np.int64)].ravel()
    return PackedTrees(nodes, leaves, np.frombuffer(turns, np.uint8), split_points)


def _rank_splits(trees: Trees, splits: Ints) -> tuple[dict[int, Floats], Ints, Ints]:
    """Each column's split points; each node's slot; and the place of its threshold among those points."""
    split_points: dict[int, Floats] = {}
    slot, rank = np.zeros((2, len(trees.is_leaf)), np.int64)
    by_column = splits[np.argsort(trees.column[splits], kind="stable")]
    columns, starts = np.unique(trees.column[by_column], return_index=True)
    for column, at in zip(columns.tolist(), np.split(by_column, starts[1:]), strict=False):
        first_slot = 1 + 2 * len(split_points)
        if at[0] in trees.category_splits:
            split_points[column] = np.arange(len(trees.category_splits[at[0]]), dtype=np.float64)
            slot[at] = first_slot + 1
        else:
            split_points[column], rank[at] = np.unique(trees.threshold[at], return_inverse=True)
            slot[at] = first_slot + ~trees.gaps_go_left[at]
    return split_points, slot, rank


def _pair_siblings(trees: Trees, splits: Ints) -> tuple[Ints, Ints]:
    """Each node's new place, with every right child just after its left one; and its `child`."""
    tree = np.repeat(np.arange(len(trees.sizes)), trees.sizes)[splits]
    # Busy splits first: most rows then stay within a few cache lines of each tree.
    splits = splits[np.lexsort((-trees.visits[splits], tree))]
    root = trees.roots[tree]
    # Before a pair come two nodes for each earlier split, and the roots of this and the earlier trees.
    pair = 2 * np.arange(len(splits)) + tree + 1
    place = np.arange(len(trees.is_leaf))
    place[root + trees.left[splits]] = pair
    place[root + trees.right[splits]] = pair + 1
    child = place.copy()
    child[splits] = pair
    return place, child
