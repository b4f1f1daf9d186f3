"""Scores a row from a version's arrays as docs/arrays.md tells another program to, with none of Calibrant."""

import struct
from itertools import islice

import numpy as np

LAYOUTS = ["<IIIBdd", "<IId", "<Bidd", "<I", "<d", "<I", "<BBIIIId", "<B"]
FLOAT32 = np.float32


def read_arrays(blob):
    arrays, at = [], 108
    for layout, length in zip(LAYOUTS, struct.unpack_from("<8I", blob, 76), strict=True):
        end = at + length * struct.calcsize(layout)
        arrays.append(list(struct.iter_unpack(layout, blob[at:end])))
        at = end
    return arrays


def as_number(feature, value):
    if feature.kind == "number":
        return np.nan if value is None else value
    first = feature.accepts_unseen + feature.accepts_gaps
    if value in feature.categories:
        return first + feature.categories.index(value)
    return first - 1 if value is None and feature.accepts_gaps else 0


def apply(op, table, a, b, x):
    same = x == a or (np.isnan(x) and np.isnan(a))
    half = len(table) // 2
    operations = [
        lambda: x + a,
        lambda: x * a,
        lambda: x / a,
        lambda: a if x < a else b if x > b else x,
        lambda: b if same else x,
        lambda: same,
        lambda: table[int(x)],
        lambda: table.index(x) if x in table else len(table) + (not np.isnan(x)),
        lambda: FLOAT32(x),
        lambda: 1 / (1 + np.exp(-x)),
        lambda: np.log(x + a) - np.log(1 - x + a),
        lambda: x if np.isnan(x) else np.interp(x, table[:half], table[half:]),
        lambda: FLOAT32(1) / (FLOAT32(1) + np.exp(min(FLOAT32(-x), FLOAT32(88.7)))),
        lambda: b if abs(x) <= a else x,
        lambda: np.floor(x),
        lambda: np.trunc(x),
    ]
    return np.float64(operations[op]())


def leaf_of(tree, flags, inputs):
    at = 0
    while True:
        kind, gaps_go_left, column, left, right, _, number = tree[at]
        if kind == 0:
            return number
        x = inputs[column]
        if kind == 1:
            goes_left = gaps_go_left if np.isnan(x) else x <= number
        else:
            goes_left = not flags[at][int(max(np.ceil(x), 0))][0] if x <= number - 1 else gaps_go_left
        at = left if goes_left else right


@np.errstate(all="ignore")
def score(arrays, features, row):
    members, columns, steps, sizes, numbers, trees, nodes, goes_right = map(iter, arrays)
    tables = [[number for (number,) in islice(numbers, size)] for (size,) in sizes]

    def through(count, x):
        for op, table, a, b in islice(steps, count):
            x = apply(op, tables[table] if table >= 0 else [], a, b, np.float64(x))
        return x

    result = 0.0
    for width, tree_count, step_count, in_float32, total, weight in members:
        own = list(islice(columns, width))
        inputs = [through(count, as_number(features[i], row[i])) for i, count, _ in own]
        for (size,) in islice(trees, tree_count):
            tree = list(islice(nodes, size))
            flags = {at: list(islice(goes_right, int(n[-1]))) for at, n in enumerate(tree) if n[0] == 2}
            leaf = leaf_of(tree, flags, inputs)
            total = float(FLOAT32(total) + FLOAT32(leaf)) if in_float32 else total + leaf
        if not tree_count:
            total = sum((column[2] * x for column, x in zip(own, inputs, strict=True)), total)
        result += weight * through(step_count, total)
    return result
