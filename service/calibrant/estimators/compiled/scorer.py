"""The compiled scorer, which exists only once it has been seen to agree with scikit-learn."""

from typing import Any, Literal

import numpy as np

from calibrant.domain.arrays import Floats
from calibrant.domain.estimator import EstimatorSpec
from calibrant.domain.features import Feature, Row, Value
from calibrant.estimators.compiled.check_rows import check_rows
from calibrant.estimators.compiled.models import members_of
from calibrant.estimators.compiled.plan import Choice, Formula, Member, NotCompilable, Op, Step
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
    rows = check_rows(spec, members)
    expected, scores = reference.score(rows), scorer.score(rows)
    if not np.allclose(scores, expected, rtol=1e-12, atol=TOLERANCE):
        difference = np.abs(scores - expected).max()
        raise NotCompilable(f"its compiled form differed from scikit-learn by {difference:.1e} in the check")
    return scorer
