"""One column's cells as text, and the errors that point at them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NoReturn, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calibrant.datafiles.source import Part
from calibrant.domain.arrays import Bools, Ints
from calibrant.errors import InvalidInput
from calibrant.values.ids import FIRST_ROUNDED
from calibrant.values.names import GAP_WORDS

T = TypeVar("T")

LARGEST_EXACT_INTEGER = FIRST_ROUNDED[64]


@dataclass(frozen=True)
class Column:
    name: str
    cells: pa.Array  # text, and null for a blank
    rows: Ints
    locate: Callable[[int], tuple[Part, int]] | None = None

    def refuse(self, index: int, rule: str) -> NoReturn:
        where = f"Row {self.rows[index]}"
        if self.locate:
            part, row = self.locate(self.rows[index])
            where = f"In {part.name}: Row {row}"
        raise InvalidInput(f"{where}, column {self.name!r}: {rule}.", value=self.cells[index].as_py())

    def refuse_any(self, broken: Bools, rule: str) -> None:
        if count := int(broken.sum()):
            self.refuse(
                int(broken.argmax()), rule if count == 1 else f"{rule} (and {count - 1:,} more like it)"
            )

    def require_values(self) -> None:
        self.refuse_any(self.gaps, "a value is required; fill it in or remove the row")

    @property
    def gaps(self) -> Bools:
        return as_bools(self.cells.is_null())

    def matches(self, pattern: str) -> Bools:
        return as_bools(self.transformed(lambda texts: pc.match_substring_regex(texts, f"^(?:{pattern})$")))

    def transformed(self, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
        """Most columns repeat a few texts, so only the distinct ones are worked on."""
        return change(self._distinct.dictionary).take(self._distinct.indices)

    def with_cells(self, cells: pa.Array) -> "Column":
        return replace(self, cells=cells)

    def without_gap_words(self) -> "Column":
        is_gap = pc.is_in(pc.ascii_lower(self.cells), pa.array(GAP_WORDS))
        return self.with_cells(pc.if_else(is_gap, None, self.cells)) if pc.any(is_gap).as_py() else self

    @cached_property
    def _distinct(self) -> pa.DictionaryArray:
        return self.cells.dictionary_encode()

    @cached_property
    def _encoded(self) -> tuple[list[str], Ints]:
        """The distinct texts in order of appearance, and each cell's place among them; a gap is one past."""
        texts = self._distinct.dictionary.to_pylist()
        return texts, self._distinct.indices.fill_null(len(texts)).to_numpy()

    def counts(self) -> dict[str, int]:
        texts, places = self._encoded
        return dict(zip(texts, np.bincount(places, minlength=len(texts)).tolist(), strict=False))

    def read_each(self, read: Callable[[str], T]) -> list[T | None]:
        """Calls `read` once for each distinct text. It raises ValueError with the rule that was broken."""
        texts, places = self._encoded
        values: list[T | None] = []
        for place, text in enumerate(texts):
            try:
                values.append(read(text))
            except ValueError as broken:
                self.refuse(int((places == place).argmax()), str(broken))
        values.append(None)
        return [values[place] for place in places.tolist()]


def as_bools(mask: pa.Array) -> Bools:
    return np.asarray(mask.fill_null(False).to_numpy(zero_copy_only=False), dtype=np.bool_)


def as_text(stored: pa.Array) -> pa.Array:
    """Typed values as the text that a clean CSV file would hold for them."""
    if pa.types.is_floating(stored.type):
        wide = stored.cast(pa.float64())
        whole = pc.and_(pc.equal(pc.floor(wide), wide), pc.less(pc.abs(wide), float(LARGEST_EXACT_INTEGER)))
        digits = pc.if_else(whole, wide, None).cast(pa.int64()).cast(pa.string())
        return pc.if_else(pc.is_nan(wide), None, pc.coalesce(digits, stored.cast(pa.string())))
    if pa.types.is_timestamp(stored.type):
        # As pandas saves them, since a date can be part of an id.
        text = stored.cast(pa.timestamp("us", stored.type.tz and "UTC"), safe=False).cast(pa.string())
        text = pc.replace_substring_regex(text, r"( 00:00:00)?\.000000$", "")
        return pc.replace_substring_regex(text, r"(\.000000)?Z$", "+00:00")
    if stored.type == pa.uuid():
        return pa.array([each and str(each) for each in stored.to_pylist()], pa.string())
    return stored.cast(pa.string())


def trimmed(text: pa.Array) -> pa.Array:
    cells = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.equal(cells, ""), None, cells)
