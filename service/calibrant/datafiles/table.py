"""Rows of a user's file. A cell gets its type when it is asked for, from what it is asked for as."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from difflib import get_close_matches

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from calibrant.datafiles import features, numbers
from calibrant.datafiles.column import Column, as_bools, as_text, trimmed
from calibrant.datafiles.conventions import Conventions
from calibrant.datafiles.dates import read_times
from calibrant.datafiles.formulas import ROUNDED_NUMBER, unguard
from calibrant.datafiles.labels import find_classes, read_flags, read_labels
from calibrant.datafiles.names import folded, name_key
from calibrant.datafiles.options import ReadOptions
from calibrant.datafiles.source import Batch, Source
from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.features import Feature, FeatureSchema
from calibrant.domain.model import Classes
from calibrant.domain.times import to_micros
from calibrant.errors import InvalidInput
from calibrant.schemas.base import MAX_CLOCK_LEAD, read_id

_MISSPELT = 0.9  # difflib's ratio: a letter dropped or added, but not `created` for `treated`
_MOST_COLUMNS_LISTED = 40


@dataclass(frozen=True)
class Table:
    """A file, or one chunk of it. Every method takes a column's name as the user typed it.

    A cell that cannot be read raises InvalidInput, which names its row and column and has the cell in
    `value`. A *typed frame* has float64 columns with NaN gaps for numbers, and object columns of str with
    None gaps for categories.
    """

    _batch: Batch
    _source: Source
    _options: ReadOptions
    _conventions: Conventions

    @property
    def columns(self) -> tuple[str, ...]:
        return self._source.columns

    @property
    def rows(self) -> Ints:
        """Each row's number as an editor or a spreadsheet shows it, for messages."""
        return self._batch.rows

    @property
    def progress(self) -> float:
        """The share of the file that has been read, from 0 to 1."""
        return self._batch.progress

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, keep: Bools) -> "Table":
        return replace(self, _batch=Batch(self._batch.cells.filter(keep), self.rows[keep], self.progress))

    def find_optional(self, name: str) -> str | None:
        """The file's spelling of a column: exact, or else ignoring case, padding and word breaks."""
        if name in self.columns:
            return name
        for key in (folded, name_key):
            found = [column for column in self.columns if key(column) == key(name)]
            if len(found) > 1:
                raise InvalidInput(f"Several columns could be {name!r}; rename all but one.", value=found)
            if found:
                return found[0]
        return None

    def find_unless_misspelt(self, name: str) -> str | None:
        """For an optional column whose silent absence would store a wrong fact."""
        found = self.find_optional(name)
        spellings = {name_key(column): column for column in self.columns}
        if found is None and (near := get_close_matches(name_key(name), spellings, 1, _MISSPELT)):
            raise InvalidInput(
                f"A column is nearly called {name!r}. Rename it to that, or to something else if it is not.",
                value=spellings[near[0]],
            )
        return found

    def find(self, name: str) -> str:
        found = self.find_optional(name)
        if found is None:
            more = ", ..." if len(self.columns) > _MOST_COLUMNS_LISTED else ""
            raise InvalidInput(
                f"There is no column {name!r}; the header row must name it.",
                value=", ".join(self.columns[:_MOST_COLUMNS_LISTED]) + more,
            )
        return found

    def column(self, name: str) -> Column:
        """Trimmed text, with the means to refuse a cell by a rule of the caller's."""
        column = self._as_written(name)
        cells = trimmed(column.cells)
        if self._source.separator is not None and pc.any(pc.starts_with(cells, "'")).as_py():
            cells = pa.array(column.with_cells(cells).read_each(unguard), pa.string())
        return column.with_cells(cells)

    def text(self, name: str) -> list[str | None]:
        """None for a blank. `NA` is text."""
        return list(self.column(name).cells.to_pylist())

    def ids(self, names: Sequence[str]) -> list[str]:
        """Exact text, several columns joined with a colon. A blank is refused."""
        parts = [self._id_part(name) for name in names]
        joined = pc.binary_join_element_wise(*(part.cells for part in parts), ":")
        ids: list[str] = joined.to_pylist()
        for index, text in enumerate(ids):
            try:
                read_id(text)
            except ValueError as broken:
                Column(":".join(part.name for part in parts), joined, self.rows).refuse(
                    index, f"an id {broken}"
                )
        return ids

    def numbers(self, name: str, *, required: bool = False) -> Floats:
        """NaN for a blank, NA, N/A, NaN, null and the like, unless values are `required`."""
        tidy = numbers.tidied(self.column(name))
        if required:
            tidy.require_values()
        marked = numbers.has_marks(tidy)
        if not marked.any() or not pa.types.is_string(self._stored_type(tidy.name)):
            return numbers.read_numbers(tidy, "point")
        mark = self._conventions.decimal_mark(tidy.name)
        if mark == "comma" and self._source.separator is None:
            # Here 1.234 may have been stored as a number, whose point never separates thousands.
            tidy.refuse_any(
                marked & ~tidy.matches(".*,.*"), "must have a decimal comma, like the rest of the column"
            )
        return numbers.read_numbers(tidy, mark)

    def optional_times(self, name: str, *, past: bool = False) -> list[int | None]:
        """Microseconds UTC, and None for a gap. `past` refuses times over 5 minutes ahead, as HTTP does."""
        column = self.column(name)
        times = read_times(column, self._options.zone(), lambda: self._conventions.date_order(column.name))
        if past:
            latest = to_micros(datetime.now(UTC) + MAX_CLOCK_LEAD)
            column.refuse_any(
                np.array([time is not None and time > latest for time in times], dtype=np.bool_),
                "is more than 5 minutes in the future; check the date and its time zone",
            )
        return times

    def times(self, name: str, *, past: bool = False) -> Ints:
        """As `optional_times`, but a gap is refused."""
        self.column(name).without_gap_words().require_values()
        return np.array(self.optional_times(name, past=past), dtype=np.int64)

    def classes(self, name: str, positive: str | None = None) -> tuple[Classes, Bools]:
        """A target's two classes, and which rows are positive. Gaps and third values are refused."""
        classes = find_classes(self.column(name), positive)
        return classes, self.labels(name, classes)

    def optional_labels(self, name: str, classes: Classes) -> list[bool | None]:
        return read_labels(self.column(name), classes)

    def labels(self, name: str, classes: Classes) -> Bools:
        """Which rows are positive, by a model's existing classes. A gap is refused."""
        labels = self.optional_labels(name, classes)
        gaps = np.array([label is None for label in labels], dtype=np.bool_)
        self.column(name).refuse_any(gaps, "a label is required; fill it in or remove the row")
        return np.array(labels, dtype=np.bool_)

    def flags(self, name: str) -> list[bool | None]:
        return read_flags(self.column(name))

    def infer_frame(self, names: Sequence[str]) -> pd.DataFrame:
        """A typed frame, named as the file spells its columns. Kinds are inferred, so not for a chunk."""
        return self._typed_frame({self.find(name): self._infer(name) for name in names})

    def frame(self, schema: FeatureSchema) -> pd.DataFrame:
        """A typed frame with the schema's names, order and spellings. Unseen categories are kept."""
        return self._typed_frame({feature.name: self._feature(feature) for feature in schema.features})

    def dataset_hash(self, names: Sequence[str] | None = None) -> str:
        """SHA-256 of the values, whatever the format, the order of columns and the spelling."""
        digest = hashlib.sha256()
        for name in sorted(self.columns if names is None else map(self.find, names), key=name_key):
            digest.update(f"{name_key(name)}\0".encode())
            digest.update(hashlib.sha256(self._canonical(name)).digest())
        return digest.hexdigest()

    def _stored_type(self, found: str) -> pa.DataType:
        stored = self._batch.cells[found].type
        return pa.string() if pa.types.is_large_string(stored) or pa.types.is_dictionary(stored) else stored

    def _as_written(self, name: str) -> Column:
        found = self.find(name)
        try:
            column = Column(found, as_text(self._batch.cells[found].combine_chunks()), self.rows)
        except pa.ArrowException:
            raise InvalidInput(
                f"Column {found!r} must hold text, numbers, booleans or times; convert it or leave it out."
            ) from None
        column.refuse_any(as_bools(pc.match_substring(column.cells, "\0")), "must not contain NUL")
        return column

    def _id_part(self, name: str) -> Column:
        written = self._as_written(name)
        if not self._source.exact_text or pa.types.is_floating(self._stored_type(written.name)):
            written.refuse_any(
                written.matches(ROUNDED_NUMBER),
                "is an id that was stored as a number and has lost digits; export the column again as text",
            )
        column = written if self._source.exact_text else self.column(name)
        column.require_values()
        return column

    def _infer(self, name: str) -> Floats | list[str | None]:
        column = self.column(name)
        if column.name not in map(self.find, self._options.categories) and features.holds_numbers(column):
            return self.numbers(name)
        return features.infer_categories(column)

    def _feature(self, feature: Feature) -> Floats | list[str | None]:
        if feature.kind == "number":
            return self.numbers(feature.name, required=not feature.accepts_gaps)
        column = self.column(feature.name)
        if not feature.accepts_gaps:
            column.require_values()
        return features.match_categories(column, feature)

    def _typed_frame(self, columns: dict[str, Floats | list[str | None]]) -> pd.DataFrame:
        series = {
            name: pd.Series(values, dtype=object if isinstance(values, list) else np.float64)
            for name, values in columns.items()
        }
        return pd.DataFrame(series, index=pd.RangeIndex(len(self)))

    def _canonical(self, name: str) -> bytes:
        """A column that no fit could use must still hash, so each reading gives way to the next."""
        with suppress(InvalidInput):
            if features.holds_numbers(self.column(name)):
                return np.nan_to_num(self.numbers(name) + 0.0, nan=np.inf).astype("<f8").tobytes()
        with suppress(InvalidInput):
            return repr(self.optional_times(name)).encode()
        with suppress(InvalidInput):
            return ascii(self.column(name).read_each(features.category_key)).encode()
        return ascii(self._batch.cells[name].to_pylist()).encode()
