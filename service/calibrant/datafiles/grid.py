"""Finds the table in rows of cells, as delimited text and worksheets hold them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile, islice

import numpy as np
import pyarrow as pa

from calibrant.datafiles.source import BATCH_CELLS, Batch, batch_rows
from calibrant.errors import InvalidInput, TooLarge
from calibrant.values.names import name_key

Record = tuple[int, list[str]]  # a row's number, and its cells

SAMPLE_ROWS = 60  # room for any title block, and for enough rows below it to show the table's width
MAX_COLUMNS = 16_384  # as in Excel


@dataclass(frozen=True)
class Header:
    row: int
    cells: list[str]
    matches: int  # how many of the expected names it has
    below: list[list[str]]  # the rest of the sample


def filled_records(rows: Iterable[list[str]]) -> Iterator[Record]:
    return ((number, cells) for number, cells in enumerate(rows, 1) if "".join(cells).strip())


def find_header(sample: Sequence[Record], expect: Sequence[str]) -> Header:
    """The first row that has the most of the expected names and is as wide as the table."""
    wanted = {name_key(name) for name in expect}
    filled = [[cell for cell in cells if cell.strip()] for _, cells in sample]
    widest = max(map(len, filled))
    usual_length = Counter(len(cells) for _, cells in reversed(sample)).most_common(1)[0][0]
    # A title block has one or two cells a row. Below the first full row, an expected name is only a value.
    full = (place for place, cells in enumerate(filled) if len(set(cells)) == widest > 2)
    candidates = range(next(full, len(sample) - 1) + 1)
    matches = [len(wanted.intersection(map(name_key, filled[place][:MAX_COLUMNS]))) for place in candidates]

    def fitness(place: int) -> tuple[int, bool, bool]:
        is_filled = len(filled[place]) >= min(widest, max(2, widest - 1))
        return matches[place], is_filled, len(sample[place][1]) >= usual_length - 1

    best = max(candidates, key=fitness)
    return Header(*sample[best], matches[best], [cells for _, cells in sample[best + 1 :]])


class Grid:
    """The columns under a header. `even` says that every row must spell out all its cells."""

    def __init__(self, header: Header, *, even: bool, most_batch_rows: int = BATCH_CELLS) -> None:
        if len(header.cells) > MAX_COLUMNS:
            raise TooLarge(f"A table may have at most {MAX_COLUMNS:,} columns.")
        self._header_row = header.row
        self._names = _name_columns(header)
        self._width = max(self._names) + 1
        self._batch_rows = min(batch_rows(self._width), most_batch_rows)
        self._unnamed = [place for place in range(self._width) if place not in self._names]
        # A trailing separator is a habit of a whole file. On one row alone, it means that cells shifted.
        self._lengths = {self._width, len(header.cells), *map(len, header.below[:1])} if even else None
        self.columns = tuple(self._names.values())

    def batches(self, records: Iterator[Record], progress: Callable[[], float]) -> Iterator[Batch]:
        width, data = self._width, dropwhile(lambda record: record[0] <= self._header_row, records)
        while True:
            # One flat list: keeping a list for each row would set the garbage collector off all the time.
            numbers: list[int] = []
            flat: list[str] = []
            for number, cells in islice(data, self._batch_rows):
                numbers.append(number)
                flat += cells if len(cells) == width and not self._unnamed else self._fitted(number, cells)
            if not numbers:
                return
            columns = {name: pa.array(flat[place::width], pa.string()) for place, name in self._names.items()}
            yield Batch(pa.table(columns), np.array(numbers, dtype=np.int64), progress())

    def _fitted(self, number: int, cells: list[str]) -> list[str]:
        fitted = cells[: self._width] + [""] * (self._width - len(cells))
        uneven = self._lengths is not None and (len(cells) < self._width or len(cells) not in self._lengths)
        if uneven or "".join(cells[self._width :]).strip():
            raise InvalidInput(
                f"Row {number} has {_count(len(cells), 'cell')}, but the header in row {self._header_row} "
                f"names {_count(self._width, 'column')}. Complete or remove the row, and put quotes around a "
                "value that holds the separator.",
                value=" | ".join(cells[:MAX_COLUMNS])[:200],
            )
        for place in self._unnamed:
            if fitted[place].strip():
                raise InvalidInput(
                    f"Row {number} has a value in column {place + 1}, which has no name in the header.",
                    value=fitted[place],
                )
        return fitted


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def _name_columns(header: Header) -> dict[int, str]:
    """Returns the names by position. An unnamed column, such as a pandas index, stays if it holds values."""
    places: dict[str, int] = {}
    for place, cell in enumerate(header.cells):
        name = cell.strip()
        if not name and any(cells[place].strip() for cells in header.below if place < len(cells)):
            name = f"column {place + 1}"
        if name and places.setdefault(name, place) != place:
            raise InvalidInput(
                f"Columns {places[name] + 1} and {place + 1} have the same name in row {header.row}, which "
                "must be the header; rename or remove one.",
                value=name,
            )
    return {place: name for name, place in places.items()}
