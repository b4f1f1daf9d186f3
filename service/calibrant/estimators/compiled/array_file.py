"""Turns members into the bytes that a version stores, and those bytes into members again."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from calibrant.domain.arrays import Floats
from calibrant.domain.estimator import EstimatorSpec
from calibrant.estimators.compiled import records
from calibrant.estimators.compiled.plan import Formula, Link, Member, Op, Step, Trees
from calibrant.estimators.compiled.records import (
    CATEGORY_SPLIT,
    DTYPES,
    LEAF,
    NO_TABLE,
    NUMBER_SPLIT,
    Records,
)
from calibrant.estimators.compiled.soundness import check_records


def write_members(members: list[Member], spec: EstimatorSpec) -> bytes:
    heads, columns, steps = [], [], []
    vectors = [_vectors(member) for member in members if member.outputs > 1]
    for member in members:
        body, has_vectors = member.body, member.outputs > 1
        trees = len(body.sizes) if isinstance(body, Trees) else 0
        weights = np.zeros(len(member.columns)) if isinstance(body, Trees) or has_vectors else body
        start = 0.0 if has_vectors else member.start
        heads.append((len(weights), trees, len(member.steps), member.in_float32, start, member.weight))
        columns += [(f.feature, len(f.steps), w) for f, w in zip(member.columns, weights, strict=True)]
        steps += [*(step for formula in member.columns for step in formula.steps), *member.steps]
    tables = {id(step.table): step.table for step in steps if step.table is not None}
    places = {key: place for place, key in enumerate(tables)}
    forests = [member.body for member in members if isinstance(member.body, Trees)]
    parts: dict[str, list[object]] = {
        "members": [heads],
        "columns": [columns],
        "steps": [[(step.op, places.get(id(step.table), NO_TABLE), step.a, step.b) for step in steps]],
        "tables": [[len(table) for table in tables.values()]],
        "numbers": list(tables.values()),
        "trees": [forest.sizes for forest in forests],
        "nodes": [_node_records(forest) for forest in forests],
        "goes_right": [each.category_splits[at] for each in forests for at in sorted(each.category_splits)],
        "classes": [[(m.outputs, m.link, len(own)) for m, own in zip(members, vectors, strict=False)]],
        "vectors": [own.ravel() for own in vectors],
    }
    joined = {
        name: np.concatenate([np.asarray(part, dtype) for part in parts[name] or [[]]])
        for name, dtype in DTYPES.items()
    }
    return records.to_bytes(Records(**joined), spec.arrays_key)


def _vectors(member: Member) -> Floats:
    rest = member.body.vectors if isinstance(member.body, Trees) else member.body
    return np.vstack([member.start] if rest is None else [member.start, rest])


def _node_records(trees: Trees) -> np.ndarray:
    nodes = np.zeros(len(trees.is_leaf), DTYPES["nodes"])
    nodes["kind"] = np.where(trees.is_leaf, LEAF, NUMBER_SPLIT)
    nodes["number"] = np.where(trees.is_leaf, trees.value, trees.threshold)
    for name in ("gaps_go_left", "column", "left", "right", "visits"):
        nodes[name] = np.where(trees.is_leaf, 0, getattr(trees, name)).clip(max=np.iinfo(np.uint32).max)
    by_category = list(trees.category_splits)
    nodes["kind"][by_category] = CATEGORY_SPLIT
    nodes["number"][by_category] = list(map(len, trees.category_splits.values()))
    return nodes


def read_members(blob: bytes, spec: EstimatorSpec) -> list[Member]:
    """Returns members that the kernel can run safely on rows of the spec's schema, or raises BadArrays."""
    found = records.from_bytes(blob, spec.arrays_key)
    with np.errstate(invalid="ignore"):  # comparing a signalling NaN would print a warning
        check_records(found, spec)
    tables = np.split(found.numbers, np.cumsum(found.tables)[:-1])
    steps = (
        Step(Op(op), a, b, None if table == NO_TABLE else tables[table])
        for op, table, a, b in found.steps.tolist()
    )
    take_columns, take_sizes = _Cursor(found.columns), _Cursor(found.trees)
    take_nodes, take_flags = _Cursor(found.nodes), _Cursor(found.goes_right.view(np.bool_))
    members = []
    for width, trees, own_steps, in_float32, start, weight in found.members.tolist():
        columns = take_columns(width)
        formulas = [Formula(feature, _next(steps, count)) for feature, count, _ in columns.tolist()]
        body: Trees | Floats = columns["weight"]
        if trees:
            sizes = take_sizes(trees).astype(np.int64)
            body = _trees(sizes, take_nodes(int(sizes.sum())), take_flags)
        members.append(Member(formulas, body, start, _next(steps, own_steps), weight, bool(in_float32)))
    take_vectors = _Cursor(found.vectors)
    for at, (classes, link, count) in enumerate(found.classes.tolist()):
        vectors = take_vectors(count * classes).reshape(count, classes)
        body = members[at].body
        body = (
            replace(body, vectors=vectors[1:] if count > 1 else None)
            if isinstance(body, Trees)
            else vectors[1:]
        )
        members[at] = replace(members[at], body=body, start=vectors[0], link=Link(link))
    return members


class _Cursor:
    """Hands out an array a run at a time."""

    def __init__(self, array: np.ndarray) -> None:
        self._rest = array

    def __call__(self, count: int) -> np.ndarray:
        taken, self._rest = self._rest[:count], self._rest[count:]
        return taken


def _next(steps: Iterator[Step], count: int) -> tuple[Step, ...]:
    return tuple(islice(steps, count))


def _trees(sizes: np.ndarray, nodes: np.ndarray, take_flags: _Cursor) -> Trees:
    number = nodes["number"]
    by_category = np.flatnonzero(nodes["kind"] == CATEGORY_SPLIT).tolist()
    return Trees(
        sizes=sizes,
        is_leaf=nodes["kind"] == LEAF,
        left=nodes["left"],
        right=nodes["right"],
        column=nodes["column"],
        threshold=number,
        gaps_go_left=nodes["gaps_go_left"] == 1,
        value=number,
        visits=nodes["visits"].astype(np.int64),
        category_splits={at: take_flags(int(number[at])) for at in by_category},
    )
