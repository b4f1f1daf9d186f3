"""Runs a program over rows. Importing this module imports numba and compiles, or reads numba's cache.

No function allocates, and none uses fast maths: a row's arithmetic is the same alone as in any batch.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from numba import float32, types, uint64

from calibrant.estimators.compiled.caching import entry_point
from calibrant.estimators.compiled.nodes import CHILD_BITS, SLOT_BITS
from calibrant.estimators.compiled.plan import Link, Op
from calibrant.estimators.compiled.program import COLUMN, MEMBER, STEP

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Walks, each of one row down one tree, that advance together so that their cache misses overlap. A large
# batch fills them with rows for one tree, which then stays in cache; a single row fills them with trees.
_LANE_BITS = 8
LANES = 1 << _LANE_BITS
BLOCK_ROWS = LANES // 2  # few enough that their slots stay in cache beside the trees
_SMALL_TREES_A_PASS = 32  # few enough to stay in the nearest cache while a block of rows meets them
_STRIDE = 4  # levels between two sweeps for finished walks
_CHILD_MASK = (1 << CHILD_BITS) - 1
_TURN_SHIFT = CHILD_BITS + SLOT_BITS
_SLOT_MASK = (1 << SLOT_BITS) - 1
_LARGEST_EXPONENT = 88.7  # XGBoost stops here, short of overflowing float32


# Counting references to the arrays at each call would cost more than the work, hence no runtime (_nrt).
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
# Called by hand because numba's own nogil option would compile everything a second time.
_release_gil = types.ExternalFunction("PyEval_SaveThread", types.intp())
_take_gil = types.ExternalFunction("PyEval_RestoreThread", types.void(types.intp))


def _inner(function: _Function) -> _Function:
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)  # type: ignore[no-any-return]


@_inner
def _count_below(numbers: Any, at: Any, end: Any, x: float) -> Any:
    """A binary search in numbers[at:end] whose only branch is its loop."""
    low, size = at, end - at
    while size > uint64(1):
        half = size >> uint64(1)
        low += half * uint64(numbers[low + half - uint64(1)] < x)
        size -= half
    return low - at + uint64(size > uint64(0) and numbers[low] < x)


@_inner
def _interpolate(numbers: Any, at: Any, end: Any, x: float) -> Any:
    knots = (end - at) >> uint64(1)
    above = at + _count_below(numbers, at, at + knots, x)
    below = above - uint64(1)
    if above == at:
        return numbers[at + knots] if x == x else x
    if above == at + knots:
        return numbers[end - uint64(1)]
    slope = (numbers[above + knots] - numbers[below + knots]) / (numbers[above] - numbers[below])
    return slope * (x - numbers[below]) + numbers[below + knots]


@_inner
def _find(numbers: Any, at: Any, end: Any, x: float) -> float:
    place = _count_below(numbers, at, end, x)
    if at + place < end and numbers[at + place] == x:
        return float(place)
    return float(end - at) + (1.0 if x == x else 0.0)


@_inner
def _compute(steps: Any, at: Any, end: Any, numbers: Any, x: Any) -> Any:  # noqa: C901 - one case an Op
    for i in range(at, end):
        step = steps[i]
        op, a = step.op, step.a
        if op == Op.LOOK_UP.value:
            x = numbers[step.table_at + uint64(x)]
        elif op == Op.TO_FLOAT32.value:
            x = float32(x)
        elif op == Op.ADD.value:
            x += a
        elif op == Op.MULTIPLY.value:
            x *= a
        elif op == Op.DIVIDE.value:
            x /= a
        elif op == Op.REPLACE.value:
            x = step.b if (x == a) | ((x != x) & (a != a)) else x
        elif op == Op.EQUALS.value:
            x = 1.0 if (x == a) | ((x != x) & (a != a)) else 0.0
        elif op == Op.CLIP.value:
            x = a if x < a else step.b if x > step.b else x
        elif op == Op.FIND.value:
            x = _find(numbers, step.table_at, step.table_end, x)
        elif op == Op.EXPIT.value:
            x = 1.0 / (1.0 + math.exp(-x))
        elif op == Op.LOG_ODDS.value:
            x = math.log(x + a) - math.log(1.0 - x + a)
        elif op == Op.REPLACE_SMALL.value:
            x = step.b if abs(x) <= a else x
        elif op == Op.EXPIT_FLOAT32.value:
            x = float32(1) / (float32(1) + math.exp(min(float32(-x), float32(_LARGEST_EXPONENT))))
        elif op == Op.FLOOR.value:
            x = np.floor(x)
        elif op == Op.TRUNCATE.value:
            x = np.trunc(x)
        else:
            x = _interpolate(numbers, step.table_at, step.table_end, x)
    return x


@_inner
def _read_columns(
    member: Any, columns: Any, steps: Any, numbers: Any, row: Any, slots: Any, totals: Any
) -> None:
    """Starts the row's totals. Then fills its slots for trees, or adds up its columns for a linear model."""
    for output in range(uint64(member.outputs)):
        totals[output] = numbers[member.starts_at + output]
    total = totals[0]
    slots[0] = 0
    slot = uint64(1)
    for i in range(member.columns_at, member.columns_end):
        column = columns[i]
        x = _compute(steps, column.steps_at, column.steps_end, numbers, row[column.feature])
        if member.runs:
            rank = _count_below(numbers, column.points_at, column.points_end, x)
            slots[slot] = rank
            slots[slot + uint64(1)] = rank if x == x else column.points_end - column.points_at
            slot += uint64(2)
        elif member.outputs == 1:
            total += column.weight * x
        elif x != 0:  # as most of a one-hot encoding is
            for output in range(uint64(member.outputs)):
                totals[output] += numbers[column.points_at + output] * x
    if member.outputs == 1:
        totals[0] = total


@_inner
def _descend(nodes: Any, turns: Any, slots: Any, node: Any, slots_at: Any) -> Any:
    rank = slots[uint64(slots_at + (node >> CHILD_BITS & _SLOT_MASK))]
    return nodes[uint64((node & _CHILD_MASK) + turns[uint64((node >> _TURN_SHIFT) + rank)])]


@_inner
def _walk(nodes: Any, turns: Any, slots: Any, lanes: Any, count: Any) -> None:
    """Takes each lane from its root to its leaf. Those still walking are kept together at the front."""
    current, tags, reached = lanes, lanes[LANES:], lanes[2 * LANES :]
    while count:
        for _ in range(_STRIDE):
            for i in range(count):
                current[i] = _descend(nodes, turns, slots, current[i], tags[i] >> _LANE_BITS)
        walking = uint64(0)
        for i in range(count):
            node, tag = current[i], tags[i]
            reached[uint64(tag & LANES - 1)], current[walking], tags[walking] = node, node, tag
            walking += uint64(node >> CHILD_BITS & _SLOT_MASK != 0)
        count = walking


@_inner
def _walk_eight(nodes: Any, turns: Any, slots: Any, roots: Any, reached: Any) -> None:
    """Takes one row down eight trees, in registers."""
    a, b, c, d, e, f, g, h = roots[0], roots[1], roots[2], roots[3], roots[4], roots[5], roots[6], roots[7]
    while (a | b | c | d | e | f | g | h) >> CHILD_BITS & _SLOT_MASK:
        a, b = _descend(nodes, turns, slots, a, 0), _descend(nodes, turns, slots, b, 0)
        c, d = _descend(nodes, turns, slots, c, 0), _descend(nodes, turns, slots, d, 0)
        e, f = _descend(nodes, turns, slots, e, 0), _descend(nodes, turns, slots, f, 0)
        g, h = _descend(nodes, turns, slots, g, 0), _descend(nodes, turns, slots, h, 0)
    reached[0], reached[1], reached[2], reached[3] = a, b, c, d
    reached[4], reached[5], reached[6], reached[7] = e, f, g, h


@_inner
def _add_up(member: Any, leaves: Any, ends: Any, totals: Any, at: Any) -> None:
    """Adds in the order of the trees, as the libraries do: an isotonic step can hang on the last bit."""
    if member.leaf_size > 1:
        for node in ends:
            leaf = uint64((node >> _TURN_SHIFT) * member.leaf_size)
            for output in range(uint64(member.leaf_size)):
                totals[at + output] += leaves[leaf + output]
    elif member.in_float32:
        rounded = float32(totals[at])
        for node in ends:
            rounded += float32(leaves[uint64(node >> _TURN_SHIFT)])
        totals[at] = rounded
    else:
        total = totals[at]
        for node in ends:
            total += leaves[uint64(node >> _TURN_SHIFT)]
        totals[at] = total


@_inner
def _add_leaves(
    member: Any, run: int, numbers: Any, nodes: Any, turns: Any, slots: Any, width: int, lanes: Any,
    totals: Any, rows: int,
) -> None:  # fmt: skip
    """Adds one run of the member's trees to the totals of each row."""
    trees, outputs = member.roots_end - member.roots_at, member.outputs
    padded = nodes[member.roots_at + uint64(run) * (trees + uint64(7) & ~uint64(7)) :]
    roots, leaves = padded[:trees], numbers[member.leaves_at :]
    nodes, turns = nodes[member.nodes_at :], turns[member.turns_at :]
    if member.has_small_trees:
        for first in range(0, len(roots), _SMALL_TREES_A_PASS):
            group = roots[first : first + _SMALL_TREES_A_PASS]
            for row in range(rows):
                for at in range(0, len(group), 8):
                    _walk_eight(nodes, turns, slots[row * width :], padded[first + at :], lanes[at:])
                _add_up(member, leaves, lanes[: len(group)], totals, uint64(row * outputs + run))
        return
    current, tags, reached = lanes, lanes[LANES:], lanes[2 * LANES :]
    for first in range(0, len(roots), LANES // rows):
        group = roots[first : first + LANES // rows]
        lane = 0
        for row in range(rows):
            for root in group:
                # A tag holds where the row's slots start, and the lane's first position.
                current[uint64(lane)], tags[uint64(lane)] = root, row * width << _LANE_BITS | lane
                lane += 1
        _walk(nodes, turns, slots, lanes, uint64(lane))
        for row in range(rows):
            ends = reached[row * len(group) : (row + 1) * len(group)]
            _add_up(member, leaves, ends, totals, uint64(row * outputs + run))


@_inner
def _link(link: Any, totals: Any) -> None:
    if link == Link.SOFTMAX.value:
        highest = totals[0]
        for total in totals:
            highest = max(highest, total)
        for i in range(len(totals)):
            totals[i] = math.exp(totals[i] - highest)
    whole = 0.0
    for total in totals:
        whole += total
    for i in range(len(totals)):
        totals[i] = totals[i] / whole if whole != 0 else 1 / len(totals)


def _run(
    members: Any, columns: Any, steps: Any, numbers: Any, nodes: Any, turns: Any,
    values: Any, scores: Any, totals: Any, slots: Any, lanes: Any, without_gil: bool,
) -> bool:  # fmt: skip
    """Adds each row's outputs to `scores`, and says whether all are finite.

    `values` and `scores` hold the rows end to end. `totals`, `slots` and `lanes` are scratch, for a block.
    """
    thread = _release_gil() if without_gil else 0
    outputs = members[0].outputs
    rows, block = len(scores) // outputs, len(totals) // outputs
    features, width = len(values) // rows, len(slots) // block
    for m in range(len(members)):
        member = members[m]
        for first in range(0, rows, block):
            count = min(block, rows - first)
            for i in range(count):
                row = values[(first + i) * features :]
                _read_columns(member, columns, steps, numbers, row, slots[i * width :], totals[i * outputs :])
            for run in range(member.runs):
                _add_leaves(member, run, numbers, nodes, turns, slots, width, lanes, totals, count)
            for i in range(uint64(count * outputs)):
                totals[i] = _compute(steps, member.steps_at, member.steps_end, numbers, totals[i])
            if member.link != Link.NONE.value:
                for at in range(0, count * outputs, outputs):
                    _link(member.link, totals[at : at + outputs])
            for i in range(uint64(count * outputs)):
                scores[uint64(first * outputs) + i] += member.weight * totals[i]
    finite = True
    for score in scores:
        finite &= math.isfinite(score)
    if without_gil:
        _take_gil(thread)
    return finite


def _compiled_run() -> Callable[..., bool]:
    """The bare entry point: numba's dispatch on argument types would take longer than scoring a row."""
    program = (MEMBER, COLUMN, STEP, "f8", "i8", "u1")
    buffers = ("f8", "f8", "f8", "u4", "i8")
    signature = (*(numba.from_dtype(np.dtype(each))[::1] for each in program + buffers), types.boolean)
    run: Callable[..., bool] = entry_point(_run, signature, **_OPTIONS)
    return run


run = _compiled_run()
