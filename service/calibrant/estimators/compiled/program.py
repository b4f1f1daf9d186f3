"""Lays members out end to end in the few arrays that the kernel takes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from calibrant.domain.arrays import Floats, Ints
from calibrant.estimators.compiled.nodes import pack_trees
from calibrant.estimators.compiled.plan import Formula, Member, Step, Trees

# Small trees are walked eight at a time. In larger ones depths differ more, and cache misses take the time.
_NODES_OF_SMALL_TREE = 512

# Fields that end in _at and _end bound a run of another array. They are unsigned because numba tests every
# signed index for a negative value.
STEP = np.dtype([("op", "u8"), ("a", "f8"), ("b", "f8"), ("table_at", "u8"), ("table_end", "u8")])
COLUMN = np.dtype(
    [(name, "u8") for name in ("feature", "steps_at", "steps_end", "points_at", "points_end")]
    + [("weight", "f8")]
)
MEMBER = np.dtype(
    [(name, "u8") for name in ("columns_at", "columns_end", "steps_at", "steps_end", "roots_at", "roots_end")]
    + [("nodes_at", "u8"), ("leaves_at", "u8"), ("turns_at", "u8"), ("has_small_trees", "u8")]
    # The trees come in `runs`, each for `leaf_size` of the outputs. The roots above are the first run's.
    + [("runs", "i8"), ("leaf_size", "i8"), ("outputs", "i8"), ("link", "u8")]
    + [("in_float32", "u8"), ("starts_at", "u8"), ("weight", "f8")]
)


class Program(NamedTuple):
    members: NDArray[np.void]
    columns: NDArray[np.void]
    steps: NDArray[np.void]
    numbers: Floats  # steps' tables, split points, leaves, starts, and the weights of many classes
    nodes: Ints  # for each member, a copy of each run's roots, padded to a multiple of eight, then its nodes
    turns: NDArray[np.uint8]


class _Shelf:
    """Arrays that will be joined into one."""

    def __init__(self, dtype: np.dtype | type) -> None:
        self._parts = [np.empty(0, dtype)]
        self.size = 0

    def add(self, values: object) -> tuple[int, int]:
        self._parts.append(np.asarray(values, self._parts[0].dtype))
        start, self.size = self.size, self.size + len(self._parts[-1])
        return start, self.size

    def joined(self) -> np.ndarray:
        return np.concatenate(self._parts)


class _Assembler:
    def __init__(self) -> None:
        self.members, self.columns, self.steps = _Shelf(MEMBER), _Shelf(COLUMN), _Shelf(STEP)
        self.numbers, self.nodes, self.turns = _Shelf(np.float64), _Shelf(np.int64), _Shelf(np.uint8)
        self._tables: dict[int, tuple[int, int]] = {}  # the columns of a one-hot encoding share theirs

    def add_member(self, member: Member) -> None:
        if isinstance(member.body, Trees):
            packed = pack_trees(member.body)
            columns = [self._column(member.columns[i], at, 0.0) for i, at in packed.split_points.items()]
            leaf_size = 1 if member.body.vectors is None else member.outputs
            roots = packed.nodes[member.body.roots].reshape(member.outputs // leaf_size, -1)
            roots_at, _ = self.nodes.add(np.pad(roots, ((0, 0), (0, -roots.shape[1] % 8)), "edge").ravel())
            body = (
                roots_at,
                roots_at + roots.shape[1],
                self.nodes.add(packed.nodes)[0],
                self.numbers.add(packed.leaves)[0],
                self.turns.add(packed.turns)[0],
                len(packed.nodes) <= _NODES_OF_SMALL_TREE * roots.size,
                len(roots),
                leaf_size,
            )
        else:
            # A linear model has no split points, so the weights of many classes take their place.
            columns = [
                self._column(formula, *((weight, 0.0) if member.outputs > 1 else ((), weight)))
                for formula, weight in zip(member.columns, member.body, strict=True)
            ]
            body = (0, 0, 0, 0, 0, False, 0, 0)
        head = (*self.columns.add(columns), *self._steps(member.steps), *body, member.outputs, member.link)
        starts_at, _ = self.numbers.add(np.ravel(member.start))
        self.members.add([(*head, member.in_float32, starts_at, member.weight)])

    def _column(self, formula: Formula, split_points: object, weight: float) -> tuple[float, ...]:
        return (formula.feature, *self._steps(formula.steps), *self.numbers.add(split_points), weight)

    def _steps(self, steps: tuple[Step, ...]) -> tuple[int, int]:
        return self.steps.add([(step.op, step.a, step.b, *self._table(step.table)) for step in steps])

    def _table(self, table: Floats | None) -> tuple[int, int]:
        if id(table) not in self._tables:
            self._tables[id(table)] = self.numbers.add(() if table is None else table)
        return self._tables[id(table)]


def assemble(members: list[Member]) -> Program:
    assembler = _Assembler()
    for member in members:
        assembler.add_member(member)
    return Program(*(getattr(assembler, name).joined() for name in Program._fields))
