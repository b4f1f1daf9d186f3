"""Whole columns of numbers: either decimal mark, thousands separators, accountants' negatives."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calibrant.datafiles.column import Column
from calibrant.domain.arrays import Bools, Floats
from calibrant.domain.features import LARGEST_NUMBER
from calibrant.values.numbers import DIGIT_SPACERS, NUMBER_PATTERNS, PERCENT, PLAIN_SIGNS, DecimalMark

_PLAIN = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_NOT_A_NUMBER = "must be a number, with no unit or other text"
_AMBIGUOUS = (
    "is ambiguous: its mark may be a decimal mark or separate thousands; pass `decimal` point or comma"
)


def tidied(column: Column) -> Column:
    """Gap words blanked, and the spellings that need no decision made plain."""
    column = column.without_gap_words()
    if (column.matches(_PLAIN) | column.gaps).all():
        return column
    return column.with_cells(column.transformed(_with_plain_signs))


def _with_plain_signs(cells: pa.Array) -> pa.Array:
    cells = pc.utf8_normalize(cells, "NFKC")
    for pattern, replacement in PLAIN_SIGNS:
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def without_percent_signs(tidy: Column) -> Column:
    """Use it only for scores: a feature's 12.5% could have been 12.5 or 0.125 when its model was fitted."""
    if not pc.any(pc.ends_with(tidy.cells, "%")).as_py():
        return tidy
    return tidy.with_cells(pc.replace_substring_regex(tidy.cells, *PERCENT))


def look_like_numbers(tidy: Column) -> Bools:
    return tidy.matches(f"{NUMBER_PATTERNS['point']}|{NUMBER_PATTERNS['comma']}")


def has_marks(tidy: Column) -> Bools:
    return tidy.matches(".*[.,].*")


def decimal_mark_shown(tidy: Column) -> DecimalMark | None:
    """The mark of the first cell that can be read in one way only."""
    point, comma = tidy.matches(NUMBER_PATTERNS["point"]), tidy.matches(NUMBER_PATTERNS["comma"])
    telling = point != comma
    if not telling.any():
        return None
    return "point" if point[telling.argmax()] else "comma"


def read_numbers(tidy: Column, mark: DecimalMark | None, *, required: bool) -> Floats:
    """A gap becomes NaN. If the decimal mark is unknown, a number with a point or a comma is refused."""
    cells = tidy.cells
    if mark is None:
        tidy.refuse_any(has_marks(tidy) & look_like_numbers(tidy), _AMBIGUOUS)
    if mark == "comma" or not (tidy.matches(_PLAIN) | tidy.gaps).all():
        unread = ~tidy.matches(NUMBER_PATTERNS[mark or "point"]) & ~tidy.gaps
        if unread.any():
            advice = "" if required else "; leave the cell blank for a missing value"
            tidy.refuse_any(unread & ~look_like_numbers(tidy), _NOT_A_NUMBER + advice)
            tidy.refuse_any(unread, f"must have a decimal {mark}, like the rest of the column")
        separators = f"[{'.' if mark == 'comma' else ','}{DIGIT_SPACERS}]"
        cells = pc.replace_substring(pc.replace_substring_regex(cells, separators, ""), ",", ".")
    values = np.array(cells.cast(pa.float64()).to_numpy(zero_copy_only=False), dtype=np.float64)
    tidy.refuse_any(np.abs(values) > LARGEST_NUMBER, "must be a finite number within 3.4e38")
    return values
