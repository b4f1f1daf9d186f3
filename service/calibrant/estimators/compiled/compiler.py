"""Compiles an estimator, and checks the result against the estimator's own library."""

from typing import Any

import numpy as np

from calibrant.domain.estimator import EstimatorSpec
from calibrant.domain.features import LARGEST_NUMBER, Row, Value, odd_values
from calibrant.estimators.compiled.array_file import read_members, write_members
from calibrant.estimators.compiled.models import members_of
from calibrant.estimators.compiled.plan import (
    Choice,
    Formula,
    Member,
    NotCompilable,
    Op,
    Step,
    Trees,
    coded_values,
)
from calibrant.estimators.compiled.records import BadArrays
from calibrant.estimators.compiled.scorer import CompiledScorer
from calibrant.estimators.compiled.transformers import Table
from calibrant.estimators.layout import Layout
from calibrant.estimators.library_scorer import LibraryScorer

TOLERANCE = 1e-9
_FLOAT32_TOLERANCE = 5e-7  # a few steps of float32 below 1
_CHECK_ROWS = 512
_SPLITS_A_MEMBER = 256
_ODD_SHARE = 0.1


def _input_table(layout: Layout) -> Table:
    columns: list[Formula | Choice] = [Formula(0)] * layout.width  # what is dropped can be anything
    for index, column in enumerate(layout.columns):
        columns[column.position] = Formula(index)
        if column.feature.kind == "category":
            values = np.array([column.native(value) for value in coded_values(column.feature)], dtype=object)
            columns[column.position] = Choice(Formula(index), values)
    return Table(columns)


def compile_scorer(estimator: Any, spec: EstimatorSpec, reference: LibraryScorer) -> CompiledScorer:
    """Raises NotCompilable for a step with no compiled form, or a score that differs from the reference."""
    members = members_of(estimator, _input_table(reference.layout), spec.response)
    if spec.positive_index == 0 and members[0].outputs == 1:
        complement = Step(Op.ADD, 1.0 if spec.response == "predict_proba" else 0.0)
        members = [member.then(Step(Op.MULTIPLY, -1.0), complement) for member in members]
    arrays = write_members(members, spec)
    try:  # the check below is then of the very bytes that are stored
        scorer = CompiledScorer(read_members(arrays, spec), spec)
    except BadArrays as refusal:
        raise NotCompilable(f"its arrays could not be stored ({refusal.fault})") from None
    scorer.arrays = arrays
    rows = _check_rows(spec, members)
    expected, scores = reference.score(rows), scorer.score(rows)
    tolerance = _FLOAT32_TOLERANCE if any(member.in_float32 for member in members) else TOLERANCE
    if not np.allclose(scores, expected, rtol=1e-12, atol=tolerance):
        difference = np.abs(scores - expected).max()
        raise NotCompilable(f"its compiled form differed from the original by {difference:.1e} in the check")
    return scorer


def _check_rows(spec: EstimatorSpec, members: list[Member]) -> list[Row]:
    """Returns the probes, then mixtures of all categories, gaps, and numbers on and beside split points."""
    rng = np.random.default_rng(0)
    split_points = _split_points(members, rng)
    columns = []
    for position, feature in enumerate(spec.schema.features):
        usual: list[Value] = list(feature.categories)
        if feature.kind == "number":
            usual += split_points.get(position, [])
        usual = usual or [row[position] for row in spec.probe_rows]
        column = [usual[i % len(usual)] for i in rng.permutation(max(_CHECK_ROWS, len(usual)))[:_CHECK_ROWS]]
        if odd := odd_values(feature):
            for turn, row in enumerate(np.flatnonzero(rng.random(_CHECK_ROWS) < _ODD_SHARE)):
                column[row] = odd[turn % len(odd)]
        columns.append(column)
    return spec.probe_rows + list(map(list, zip(*columns, strict=True)))


def _split_points(members: list[Member], rng: np.random.Generator) -> dict[int, list[float]]:
    """Returns split points by feature. The roots are among them, because every row meets a root."""
    points: dict[int, list[float]] = {}
    for member in members:
        trees = member.body
        if not isinstance(trees, Trees):
            continue
        nodes = np.append(trees.roots[:_SPLITS_A_MEMBER], rng.choice(len(trees.is_leaf), _SPLITS_A_MEMBER))
        for node in nodes[~trees.is_leaf[nodes]]:
            formula = member.columns[trees.column[node]]
            point = formula.input_for(float(trees.threshold[node]))
            if abs(point) < LARGEST_NUMBER:
                beside = np.nextafter(point, [-np.inf, np.inf]).tolist()
                beside += np.nextafter(np.float32(point), np.array([-np.inf, np.inf], "f4")).tolist()
                points.setdefault(formula.feature, []).extend([point, *beside])
    return points
