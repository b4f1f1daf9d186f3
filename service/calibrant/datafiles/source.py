"""What the reader of each format hands over."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, NamedTuple

import pyarrow as pa

from calibrant.domain.arrays import Ints
from calibrant.values.names import Columns

# Cells are Python objects only for the length of one batch, so this bounds a reader's memory.
BATCH_CELLS = 200_000


class Content(NamedTuple):
    """Decompressed bytes, and the share of the file that has been read so far."""

    stream: IO[bytes]
    progress: Callable[[], float]


OpenContent = Callable[[], AbstractContextManager[Content]]


class Part(NamedTuple):
    """One file of a folder or a glob."""

    path: Path
    name: str  # its path below the folder
    partition: tuple[tuple[str, str | None], ...] = ()  # from the key=value folders in that path


class Batch(NamedTuple):
    cells: pa.Table
    rows: Ints  # as the user's editor or spreadsheet numbers them
    progress: float


@dataclass(frozen=True)
class Source:
    columns: tuple[str, ...]
    # Each call starts again from the first row. It gives at least the columns that it is asked for.
    batches: Callable[[Sequence[str]], Iterator[Batch]]
    separator: str | None = None  # None where numbers are stored as numbers
    exact_text: bool = False  # written by a program, so padding in an id is part of the id
    number_columns: frozenset[str] = frozenset()  # stored as numbers, though handed over as text
    utc_columns: frozenset[str] = frozenset()  # their times are in UTC, though their type does not say so
    locate: Callable[[int], tuple[Part, int]] | None = None  # a row's file, if several, and its number there

    @cached_property
    def header(self) -> Columns:
        return Columns(self.columns)


def batch_rows(width: int) -> int:
    return max(1, BATCH_CELLS // max(width, 10))
