"""Scores a row from a version's arrays as docs/arrays.md tells another program to, with none of Calibrant."""

import struct
from itertools import islice, zip_longest

import numpy as np

LAYOUTS = ["<IIIBdd", "<IId", "<Bidd", "<I", "<d", "<I", "<BBIIIId", "<B", "<BBI", "<d"]
FLOAT32 = np.float32


def read_arrays(blob):
    count = {1: 8, 2: 10}[blob[8]]
    arrays, at = [], 76 + 4 * count
    for layout, length in zip_longest(LAYOUTS, struct.unpack_from(f"<{count}I", blob, 76), fillvalue=0):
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
    members, columns, steps, sizes, numbers, trees, nodes, goes_right, classes, vectors = map(iter, arrays)
    tables = [[number for (number,) in islice(numbers, size)] for (size,) in sizes]

    def through(taken, x):
        for op, table, a, b in taken:
            x = apply(op, tables[table] if table >= 0 else [], a, b, np.float64(x))
        return x

    result = 0.0
    for width, tree_count, step_count, in_float32, start, weight in members:
        own = list(islice(columns, width))
        inputs = [through(islice(steps, count), as_number(features[i], row[i])) for i, count, _ in own]
        outputs, link, count = next(classes, (1, 0, 0))
        rows = np.reshape(list(islice(vectors, count * outputs)), (count, outputs))
        totals, *rows = rows if count else np.array([[start]])
        for place, (size,) in enumerate(islice(trees, tree_count)):
            tree = list(islice(nodes, size))
            flags = {at: list(islice(goes_right, int(n[-1]))) for at, n in enumerate(tree) if n[0] == 2}
            leaf, run = leaf_of(tree, flags, inputs), place * outputs // tree_count
            if rows:
                totals += rows[int(leaf)]
            else:
                totals[run] = FLOAT32(totals[run]) + FLOAT32(leaf) if in_float32 else totals[run] + leaf
        if not tree_count:
            weights = rows if count else [column[2] for column in own]
            totals = sum((each * x for each, x in zip(weights, inputs, strict=True)), totals)
        own_steps = list(islice(steps, step_count))
        totals = np.array([through(own_steps, total) for total in totals])
        if link == 2:
            totals = np.exp(totals - totals.max())
        if link:
            totals = totals / totals.sum() if totals.sum() else np.full(outputs, 1 / outputs)
        result += weight * totals
    return result if len(result) > 1 else result[0]
