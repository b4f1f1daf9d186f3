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
    + [("in_float32", "u8"), ("start", "f8"), ("weight", "f8")]
)


class Program(NamedTuple):
    members: NDArray[np.void]
    columns: NDArray[np.void]
    steps: NDArray[np.void]
    numbers: Floats  # steps' tables, split points and leaves
    nodes: Ints  # for each member, a copy of its roots, padded to a multiple of eight, and then all its nodes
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
            roots = packed.nodes[member.body.roots]
            roots_at, _ = self.nodes.add(np.pad(roots, (0, -len(roots) % 8), "edge"))
            body = (
                roots_at,
                roots_at + len(roots),
                self.nodes.add(packed.nodes)[0],
                self.numbers.add(packed.leaves)[0],
                self.turns.add(packed.turns)[0],
                len(packed.nodes) <= _NODES_OF_SMALL_TREE * len(roots),
            )
        else:
            columns = [self._column(f, (), w) for f, w in zip(member.columns, member.body, strict=True)]
            body = (0, 0, 0, 0, 0, False)
        runs = (*self.columns.add(columns), *self._steps(member.steps), *body)
        self.members.add([(*runs, member.in_float32, member.start, member.weight)])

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
