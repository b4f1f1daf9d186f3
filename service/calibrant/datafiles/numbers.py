"""Numbers as people write them: either decimal mark, thousands separators, accountants' negatives."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calibrant.datafiles.column import Column
from calibrant.datafiles.options import DecimalMark
from calibrant.domain.arrays import Bools, Floats
from calibrant.domain.features import LARGEST_NUMBER


def _pattern(mark: str, separator: str) -> str:
    western = rf"[1-9]\d{{0,2}}(?:[{separator} '\x{{2019}}]\d{{3}})+"
    indian = rf"[1-9]\d?(?:[{separator}]\d\d)+[{separator}]\d{{3}}"
    return rf"[+-]?(?:(?:\d+|{western}|{indian})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?"


_PATTERNS: dict[DecimalMark, str] = {"point": _pattern(".", ","), "comma": _pattern(",", ".")}
_PLAIN = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_NOT_A_NUMBER = "must be a number, with no unit or other text; leave the cell blank for a missing value"
_AMBIGUOUS = (
    "is ambiguous: its mark may be a decimal mark or separate thousands; pass --decimal point or comma"
)


def tidied(column: Column) -> Column:
    """Gap words blanked, and the spellings that need no decision made plain."""
    column = column.without_gap_words()
    if (column.matches(_PLAIN) | column.gaps).all():
        return column
    return column.with_cells(column.transformed(_with_plain_signs))


def _with_plain_signs(cells: pa.Array) -> pa.Array:
    cells = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "\N{MINUS SIGN}", "-")
    for negative in (r"^\(([\d.,' ]+)\)$", r"^([\d.,' ]+)-$"):
        cells = pc.replace_substring_regex(cells, negative, r"-\1")
    return cells


def look_like_numbers(tidy: Column) -> Bools:
    return tidy.matches(f"{_PATTERNS['point']}|{_PATTERNS['comma']}")


def has_marks(tidy: Column) -> Bools:
    return tidy.matches(".*[.,].*")


def decimal_mark_shown(tidy: Column) -> DecimalMark | None:
    """The mark of the first cell that can be read in one way only."""
    point, comma = tidy.matches(_PATTERNS["point"]), tidy.matches(_PATTERNS["comma"])
    telling = point != comma
    if not telling.any():
        return None
    return "point" if point[telling.argmax()] else "comma"


def read_numbers(tidy: Column, mark: DecimalMark | None) -> Floats:
    """NaN for a gap. With no mark known, only numbers that have none are taken."""
    cells = tidy.cells
    if mark is None:
        tidy.refuse_any(has_marks(tidy) & look_like_numbers(tidy), _AMBIGUOUS)
    if mark == "comma" or not (tidy.matches(_PLAIN) | tidy.gaps).all():
        unread = ~tidy.matches(_PATTERNS[mark or "point"]) & ~tidy.gaps
        if unread.any():
            tidy.refuse_any(unread & ~look_like_numbers(tidy), _NOT_A_NUMBER)
            tidy.refuse_any(unread, f"must have a decimal {mark}, like the rest of the column")
        separators = "[. '\u2019]" if mark == "comma" else "[, '\u2019]"
        cells = pc.replace_substring(pc.replace_substring_regex(cells, separators, ""), ",", ".")
    values = np.array(cells.cast(pa.float64()).to_numpy(zero_copy_only=False), dtype=np.float64)
    tidy.refuse_any(np.abs(values) > LARGEST_NUMBER, "must be a finite number within 3.4e38")
    return values
