"""The compiled scorer, which exists only once it has been seen to agree with scikit-learn."""

from typing import Any, Literal

import numpy as np

from calibrant.domain.arrays import Floats
from calibrant.domain.estimator import EstimatorSpec
from calibrant.domain.features import LARGEST_NUMBER, Feature, Row, Value
from calibrant.estimators.compiled.models import members_of
from calibrant.estimators.compiled.plan import Choice, Formula, Member, NotCompilable, Op, Step, Trees
from calibrant.estimators.compiled.program import assemble
from calibrant.estimators.compiled.transformers import Table
from calibrant.estimators.layout import Layout
from calibrant.estimators.library_scorer import LibraryScorer, unscorable
from calibrant.estimators.probes import UNSEEN, odd_values

TOLERANCE = 1e-9
# Taking the GIL back from a busy thread can cost 5 ms, so it is let go only for about a millisecond of work.
_NANOSECONDS_WORTH_RELEASING = 1e6
_NANOSECONDS_A_COLUMN = 10
_NANOSECONDS_A_LEVEL = 2
_CHECK_ROWS = 512
_SPLITS_A_MEMBER = 256
_ODD_SHARE = 0.1


class CompiledScorer:
    path: Literal["compiled", "scikit-learn"] = "compiled"
    reason = "Every step has a compiled form, and the result agreed with scikit-learn when it was loaded."

    def __init__(self, members: list[Member], features: tuple[Feature, ...]) -> None:
        from calibrant.estimators.compiled import kernel  # numba takes 100 MB that other paths do not need

        self._run, self._queues, self._block_rows = kernel.run, kernel.LANES, kernel.BLOCK_ROWS
        self._program = program = assemble(members)
        self._features = len(features)
        self._codes = [(i, _codes(f).get) for i, f in enumerate(features) if f.kind == "category"]
        trees = program.members["roots_end"] - program.members["roots_at"]
        columns = program.members["columns_end"] - program.members["columns_at"]
        self._slots_a_row = 1 + 2 * int(columns[trees > 0].max(initial=0))
        levels = trees.sum() * np.log2(1 + len(program.nodes) / max(trees.sum(), 1))
        cost = 1 + _NANOSECONDS_A_COLUMN * columns.sum() + _NANOSECONDS_A_LEVEL * levels
        self._rows_worth_releasing = int(_NANOSECONDS_WORTH_RELEASING / cost)

    def score(self, rows: list[Row]) -> Floats:
        count = len(rows)
        scores = np.zeros(count)
        if not count:
            return scores
        values: list[Value] = []
        for row in rows:
            coded = row.copy()
            for position, code_of in self._codes:
                coded[position] = code_of(coded[position], 0.0)
            values += coded
        if len(values) != count * self._features:  # the kernel does not check bounds
            raise ValueError("The rows were bound to another schema.")
        block = min(count, self._block_rows)
        if not self._run(
            *self._program,
            np.fromiter(values, np.float64, len(values)),  # None becomes NaN
            scores,
            np.empty(block),
            np.empty(block * self._slots_a_row, np.uint32),
            np.empty(3 * self._queues, np.int64),
            count >= self._rows_worth_releasing,
        ):
            raise unscorable()
        return scores


def _listed(feature: Feature) -> list[Value]:
    """The values that a category's codes stand for. Code 0 is also that of whatever is not listed."""
    odd = odd_values(feature)
    return [*sorted(odd, key=lambda value: value != UNSEEN), *feature.categories]


def _codes(feature: Feature) -> dict[Value, float]:
    return {value: float(code) for code, value in enumerate(_listed(feature))}


def _input_table(layout: Layout) -> Table:
    columns: list[Formula | Choice] = [Formula(0)] * layout.width  # what is dropped can be anything
    for index, column in enumerate(layout.columns):
        columns[column.position] = Formula(index)
        if column.feature.kind == "category":
            values = np.array([column.native(value) for value in _listed(column.feature)], dtype=object)
            columns[column.position] = Choice(Formula(index), values)
    return Table(columns)


def compile_scorer(estimator: Any, spec: EstimatorSpec, reference: LibraryScorer) -> CompiledScorer:
    """Raises NotCompilable for a step with no compiled form, or a score that differs from the reference."""
    members = members_of(estimator, _input_table(reference.layout), spec.response)
    if spec.positive_index == 0:
        complement = Step(Op.ADD, 1.0 if spec.response == "predict_proba" else 0.0)
        members = [member.then(Step(Op.MULTIPLY, -1.0), complement) for member in members]
    scorer = CompiledScorer(members, spec.schema.features)
    rows = _check_rows(spec, members)
    expected, scores = reference.score(rows), scorer.score(rows)
    if not np.allclose(scores, expected, rtol=1e-12, atol=TOLERANCE):
        difference = np.abs(scores - expected).max()
        raise NotCompilable(f"its compiled form differed from scikit-learn by {difference:.1e} in the check")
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
                points.setdefault(formula.feature, []).extend([point, *beside])
    return points
