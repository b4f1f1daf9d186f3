"""Whole columns of ids."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from calibrant.datafiles.column import Column, as_bools
from calibrant.datafiles.formulas import ROUNDED_NUMBER
from calibrant.values.ids import FIRST_ROUNDED, ID_SEPARATOR, LOST_DIGITS, read_id, whole_digits

_LOST = f"is an id that {LOST_DIGITS}"


def refuse_rounded_floats(column: Column, stored: pa.Array) -> None:
    limit = float(FIRST_ROUNDED[stored.type.bit_width])
    column.refuse_any(as_bools(pc.greater_equal(pc.abs(stored.cast(pa.float64())), limit)), _LOST)


def refuse_totals_row(column: Column) -> None:
    """A spreadsheet's last row of sums would otherwise be scored and stored as one more case."""
    if column.cells[-1:].to_pylist() in (["Total"], ["TOTAL"], ["Totals"], ["Grand Total"]):
        column.refuse(len(column.rows) - 1, "is a row of totals, not a case; remove it")


def numbers_as_digits(column: Column, holds_whole_numbers: Callable[[], bool]) -> Column | None:
    """For ids that may have been written as numbers, such as 123.0. None if there is nothing to change."""
    if column.matches(r"-?[0-9]+[.,eE][0-9eE+-]+").any() and holds_whole_numbers():
        return column.with_cells(pa.array(column.read_each(whole_digits), pa.string()))
    column.refuse_any(column.matches(ROUNDED_NUMBER), _LOST)
    return None


def joined(parts: Sequence[Column]) -> Column:
    cells = pc.binary_join_element_wise(*(part.cells for part in parts), ID_SEPARATOR)
    return replace(parts[0], name=ID_SEPARATOR.join(part.name for part in parts), cells=cells)


def read_ids(column: Column) -> list[str]:
    ids: list[str] = column.cells.to_pylist()
    for index, text in enumerate(ids):
        try:
            read_id(text)
        except ValueError as broken:
            column.refuse(index, f"an id {broken}")
    return ids
