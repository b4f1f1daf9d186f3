"""Scores rows with the kernel. It needs NumPy and numba, and none of the libraries that fit models."""

from functools import reduce
from itertools import repeat
from operator import iadd
from typing import Literal

import numpy as np

from calibrant.domain.arrays import Floats
from calibrant.domain.estimator import EstimatorSpec, unscorable
from calibrant.domain.features import Feature, Row, Value
from calibrant.estimators.compiled.plan import Member, coded_values
from calibrant.estimators.compiled.program import assemble
from calibrant.estimators.outputs import scores_of

# Taking the GIL back from a busy thread can cost 5 ms, so it is let go only for about a millisecond of work.
_NANOSECONDS_WORTH_RELEASING = 1e6
_NANOSECONDS_A_COLUMN = 10
_NANOSECONDS_A_LEVEL = 2


class CompiledScorer:
    path: Literal["compiled"] = "compiled"
    reason = "Every step has a compiled form, and the result agreed with the estimator's own library."
    arrays: bytes | None = None

    def __init__(self, members: list[Member], spec: EstimatorSpec) -> None:
        from calibrant.estimators.compiled import kernel  # numba takes 70 MB that other paths do not need

        self._run, self._queues, self._block_rows = kernel.run, kernel.LANES, kernel.BLOCK_ROWS
        self._program = program = assemble(members)
        features, self._outputs, self._wanted = spec.schema.features, members[0].outputs, spec.outputs
        self._features, self._response = len(features), spec.response
        self._codes = [(i, _codes(f).get) for i, f in enumerate(features) if f.kind == "category"]
        trees = (program.members["roots_end"] - program.members["roots_at"]) * program.members["runs"]
        columns = program.members["columns_end"] - program.members["columns_at"]
        self._slots_a_row = 1 + 2 * int(columns[trees > 0].max(initial=0))
        levels = trees.sum() * np.log2(1 + len(program.nodes) / max(trees.sum(), 1))
        cost = 1 + _NANOSECONDS_A_COLUMN * (columns.sum() + self._outputs) + _NANOSECONDS_A_LEVEL * levels
        self._rows_worth_releasing = int(_NANOSECONDS_WORTH_RELEASING / cost)

    def score(self, rows: list[Row]) -> Floats:
        count, outputs = len(rows), self._outputs
        if not count:
            return np.zeros((0, *np.shape(self._wanted)))
        scores = np.zeros(count * outputs)
        values: list[Value] = reduce(iadd, rows, [])
        if len(values) != count * self._features:  # the kernel does not check bounds
            raise ValueError("The rows were bound to another schema.")
        for position, code_of in self._codes:
            column = slice(position, None, self._features)
            values[column] = map(code_of, values[column], repeat(0.0))
        block = min(count, self._block_rows)
        if not self._run(
            *self._program,
            np.fromiter(values, np.float64, len(values)),  # None becomes NaN
            scores,
            np.empty(block * outputs),
            np.empty(block * self._slots_a_row, np.uint32),
            np.empty(3 * self._queues, np.int64),
            count >= self._rows_worth_releasing,
        ):
            raise unscorable()
        if outputs > 1:
            with np.errstate(all="ignore"):
                scores = scores_of(scores.reshape(count, outputs), self._response, self._wanted)
            if not np.isfinite(scores).all():
                raise unscorable()
        return scores


def _codes(feature: Feature) -> dict[Value, float]:
    return {value: float(code) for code, value in enumerate(coded_values(feature))}
