"""Checks stored or uploaded records. The kernel checks no bounds, so its every index is checked here.

Time and memory grow only with the size of the records, whatever they claim.
"""

import numpy as np

from calibrant.domain.arrays import Ints
from calibrant.domain.estimator import EstimatorSpec
from calibrant.domain.features import Feature
from calibrant.estimators.compiled.plan import Link, Op, coded_values
from calibrant.estimators.compiled.records import (
    CATEGORY_SPLIT,
    LEAF,
    NO_TABLE,
    NUMBER_SPLIT,
    Records,
    require,
)
from calibrant.values.labels import MAX_CLASSES

DEEPEST = 10_000
MOST_WORK = 1 << 21  # columns, steps and levels of trees for one row, which take some 10 ms
_WITH_TABLE = [Op.LOOK_UP, Op.FIND, Op.INTERPOLATE]
_MATCH_GAPS = [Op.REPLACE, Op.EQUALS]


def check_records(records: Records, spec: EstimatorSpec) -> None:
    """Raises BadArrays. Each check relies on those before it."""
    features = spec.schema.features
    _check_counts(records)
    _check_members(records, features)
    _check_steps(records)
    _check_tables(records)
    _check_look_ups(records, features)
    _check_splits(records)
    _check_classes(records, spec)
    work = len(records.columns) + len(records.steps) + _sum_of_depths(records) + _work_of_classes(records)
    require(work <= MOST_WORK, f"a row would take more than {MOST_WORK:,} steps")


def _starts(counts: np.ndarray) -> Ints:
    return np.cumsum(counts, dtype=np.int64) - counts.astype(np.int64)


def _check_counts(records: Records) -> None:
    members, nodes = records.members, records.nodes
    require(len(members), "they hold no model")
    codes = nodes["number"][nodes["kind"] == CATEGORY_SPLIT]
    require(np.isfinite(codes), "a category split has no whole number of codes")
    require(codes == np.floor(codes).clip(0, len(records.goes_right)), "a category split has too many codes")
    claimed = {
        "columns": members["columns"],
        "trees": members["trees"],
        "steps": np.append(members["steps"], records.columns["steps"]),
        "numbers": records.tables,
        "nodes": records.trees,
        "goes_right": codes,
        "vectors": records.classes["vectors"].astype(np.int64) * records.classes["count"],
    }
    for name, counts in claimed.items():
        require(counts.sum(dtype=np.int64) == len(getattr(records, name)), f"the {name} do not add up")
    require(records.trees > 0, "a tree is empty")


def _check_members(records: Records, features: tuple[Feature, ...]) -> None:
    members, columns = records.members, records.columns
    for flags in (members["in_float32"], records.nodes["gaps_go_left"], records.goes_right):
        require(flags <= 1, "a flag is neither 0 nor 1")
    for numbers in (members["start"], members["weight"], columns["weight"], records.vectors):
        require(np.isfinite(numbers), "a weight or a starting value is not finite")
    require(columns["feature"] < len(features), "a column reads a feature that the version does not have")


def _check_steps(records: Records) -> None:
    op, table, a, b = (records.steps[name] for name in ("op", "table", "a", "b"))
    require(op < len(Op), "a step has an unknown operation")
    in_range = (table >= 0) & (table < len(records.tables))
    require(np.where(np.isin(op, _WITH_TABLE), in_range, table == NO_TABLE), "a step has the wrong table")
    # NaN stands for a gap, which a step may look for or put in.
    require(np.isfinite(a) | (np.isnan(a) & np.isin(op, _MATCH_GAPS)), "a step's operand is not finite")
    require(~np.isinf(b), "a step's operand is not finite")


def _check_tables(records: Records) -> None:
    require(~np.isinf(records.numbers), "a table holds an infinite number")
    starts = _starts(records.tables)
    for op in (Op.FIND, Op.INTERPOLATE):
        for index in np.unique(records.steps["table"][records.steps["op"] == op]).tolist():
            keys = table = records.numbers[starts[index] :][: records.tables[index]]
            if op is Op.INTERPOLATE:
                require(len(table) and len(table) % 2 == 0, "a curve does not have a value for each knot")
                keys = table[: len(table) // 2]
            require(np.isfinite(table).all() and (keys[:-1] <= keys[1:]).all(), "a table is not in order")


def _check_look_ups(records: Records, features: tuple[Feature, ...]) -> None:
    """A look-up uses its input as an index, so that must be a category's code or a place that FIND gave."""
    members, columns, steps = records.members, records.columns, records.steps
    sizes = np.append(records.tables, 0).astype(np.int64)[steps["table"]]  # NO_TABLE picks the 0
    reach = np.full(len(steps), np.inf)  # how many values each step's input may have
    reach[1:] = np.where(steps["op"] == Op.FIND, sizes + 2, np.inf)[:-1]
    # Each column's steps are one run, and so are a member's own, which follow its last column's.
    codes = np.array([len(coded_values(f)) if f.kind == "category" else 0 for f in features])
    inputs = np.where(codes > 0, codes, np.inf)[columns["feature"]]
    ends = np.cumsum(members["columns"], dtype=np.int64)
    runs, inputs = np.insert(columns["steps"], ends, members["steps"]), np.insert(inputs, ends, np.inf)
    reach[_starts(runs)[runs > 0]] = inputs[runs > 0]
    require((reach <= sizes)[steps["op"] == Op.LOOK_UP], "a look-up may read past its table")


def _check_splits(records: Records) -> None:
    members, nodes = records.members, records.nodes
    kind, number = nodes["kind"], nodes["number"]
    require(kind <= CATEGORY_SPLIT, "a node is of an unknown kind")
    # Histogram boosting parts gaps from all numbers by an infinite threshold.
    require(
        np.where(kind == LEAF, np.isfinite(number), ~np.isnan(number)), "a leaf or a threshold is no number"
    )
    splits = kind != LEAF
    owner = np.repeat(np.repeat(np.arange(len(members)), members["trees"]), records.trees)[splits]
    column = nodes["column"][splits]
    require(column < members["columns"][owner], "a node reads a column that its model does not have")
    column = column + _starts(members["columns"])[owner]
    codes = np.where(kind == NUMBER_SPLIT, -1, number)[splits]
    codes_by_column = np.empty(len(records.columns))
    codes_by_column[column] = codes
    require(codes_by_column[column] == codes, "the splits of a column disagree about its categories")


def _check_classes(records: Records, spec: EstimatorSpec) -> None:
    members, classes, nodes = records.members, records.classes, records.nodes
    count = int(classes["count"][0]) if len(classes) else 2
    fits = len(spec.class_order) == count > 2 if spec.class_order else spec.positive_index < count
    require(fits, "they have other classes than the version")
    if not len(classes):
        return
    require(len(classes) == len(members) and (classes["count"] == count).all(), "the models' classes differ")
    require(2 < count <= MAX_CLASSES, f"they do not have from 3 to {MAX_CLASSES} classes")
    require(classes["link"] < len(Link), "a model has an unknown link")
    rows = classes["vectors"].astype(np.int64) - 1  # besides the start
    is_linear = members["trees"] == 0
    require(np.where(is_linear, rows == members["columns"], rows >= 0), "a model lacks some of its vectors")
    require((rows > 0) | (members["trees"] % count == 0), "the classes have unequal numbers of trees")
    rows = np.repeat(np.repeat(rows, members["trees"]), records.trees)
    has_vector = (nodes["kind"] == LEAF) & (rows > 0)
    row = nodes["number"][has_vector]
    require(row == np.floor(row).clip(0, rows[has_vector] - 1), "a leaf's vector does not exist")


def _work_of_classes(records: Records) -> int:
    """Each vector that is added, and each of a member's own steps, is repeated for every class."""
    members, classes = records.members[: len(records.classes)], records.classes
    added = np.where(members["trees"] > 0, members["trees"], members["columns"]) * (classes["vectors"] > 1)
    return int(((1 + added.astype(np.int64) + members["steps"]) * classes["count"]).sum())


def _sum_of_depths(records: Records) -> int:
    """Checks that the nodes form trees: each is reached from its root, by exactly one way."""
    nodes, roots = records.nodes, _starts(records.trees)
    splits = nodes["kind"] != LEAF
    tree = np.repeat(np.arange(len(roots)), records.trees)[splits]
    parents = np.zeros(len(nodes), np.int64)
    parents[roots] = 1
    for side in ("left", "right"):
        require(nodes[side][splits] < records.trees[tree], "a node's child lies outside its tree")
        parents += np.bincount(roots[tree] + nodes[side][splits], minlength=len(nodes))
    require(parents == 1, "a node has no parent, or several")
    depths, reached = np.zeros(len(roots), np.int64), 0
    level, tree = roots, np.arange(len(roots))
    for depth in range(1, DEEPEST + 1):
        reached += len(level)
        depths[tree] = depth
        level, tree = level[splits[level]], tree[splits[level]]
        if not len(level):
            break
        level = np.concatenate([roots[tree] + nodes[side][level] for side in ("left", "right")])
        tree = np.tile(tree, 2)
    require(reached == len(nodes), f"a tree has a cycle, or more than {DEEPEST:,} levels")
    return int(depths.sum())
