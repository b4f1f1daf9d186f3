"""Rows of a user's file. A cell gets its type when it is asked for, from what it is asked for as."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from calibrant.datafiles import features, ids, numbers
from calibrant.datafiles.column import LARGEST_EXACT_INTEGER, Column, as_bools, as_text, trimmed
from calibrant.datafiles.conventions import Conventions
from calibrant.datafiles.dates import read_times
from calibrant.datafiles.digest import DatasetDigest, Reading
from calibrant.datafiles.formulas import unguard
from calibrant.datafiles.labels import find_classes, read_labels
from calibrant.datafiles.options import ReadOptions
from calibrant.datafiles.source import Batch, Part, Source
from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.features import Feature, FeatureSchema
from calibrant.domain.times import to_micros
from calibrant.errors import InvalidInput
from calibrant.schemas.base import MAX_CLOCK_LEAD
from calibrant.values.labels import Classes, read_flag
from calibrant.values.names import Columns
from calibrant.values.times import EARLIEST, LATEST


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

    def origins(self) -> list[tuple[Part | None, int]]:
        """Each row's file, where there are several, and its number in that file."""
        locate = self._source.locate
        return [locate(row) if locate else (None, row) for row in self.rows.tolist()]

    def where(self, keep: Bools) -> "Table":
        return replace(self, _batch=Batch(self._batch.cells.filter(keep), self.rows[keep], self.progress))

    def take(self, places: Ints) -> "Table":
        """The rows at these positions, which may repeat."""
        return replace(self, _batch=Batch(self._batch.cells.take(places), self.rows[places], self.progress))

    @property
    def header(self) -> Columns:
        return self._source.header

    def find_optional(self, name: str) -> str | None:
        return self.header.find_optional(name)

    def find(self, name: str) -> str:
        return self.header.find(name)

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
        """Exact text or a whole number's digits, several columns joined with a colon. A blank is refused."""
        parts = [self._id_part(name) for name in names]
        if not self._source.exact_text and len(parts) == 1:
            ids.refuse_totals_row(parts[0])
        return ids.read_ids(ids.joined(parts))

    def ids_as_written(self, names: Sequence[str]) -> list[str]:
        """As `ids`, but 123.0 stays as it is. A case may be stored under that very text."""
        return list(ids.joined([self._id_text(name) for name in names]).cells.to_pylist())

    def numbers(self, name: str, *, required: bool = False) -> Floats:
        """NaN for a blank, NA, N/A, NaN, null and the like, unless values are `required`."""
        if (stored := self._stored_numbers(name)) is not None and not (required and np.isnan(stored).any()):
            return stored
        return self._read_numbers(numbers.tidied(self.column(name)), required)

    def scores(self, name: str, *, required: bool = False) -> Floats:
        """As `numbers`, and 84.02% is 0.8402."""
        if not pa.types.is_string(self._stored_type(self.find(name))):
            return self.numbers(name, required=required)
        return self._read_numbers(numbers.without_percent_signs(numbers.tidied(self.column(name))), required)

    def optional_times(self, name: str, *, past: bool = False) -> list[int | None]:
        """Microseconds UTC, and None for a gap. `past` refuses times over 5 minutes ahead, as HTTP does."""
        if not past and (stored := self._stored_times(name)) is not None:
            return list(stored.tolist())
        column = self.column(name)
        zone = UTC if column.name in self._source.utc_columns else self._options.zone()
        times = read_times(column, zone, lambda: self._conventions.date_order(column.name))
        if past:
            latest = to_micros(datetime.now(UTC) + MAX_CLOCK_LEAD)
            column.refuse_any(
                np.array([time is not None and time > latest for time in times], dtype=np.bool_),
                "is more than 5 minutes in the future; check the date and its time zone",
            )
        return times

    def times(self, name: str, *, past: bool = False) -> Ints:
        """As `optional_times`, but a gap is refused."""
        if not past and (stored := self._stored_times(name)) is not None:
            return stored
        self.column(name).without_gap_words().require_values()
        return np.array(self.optional_times(name, past=past), dtype=np.int64)

    def classes(self, name: str, positive: str | None = None) -> Classes:
        """A target's two classes. Gaps and third values are refused."""
        return find_classes(self.column(name), positive)

    def optional_labels(self, name: str, classes: Classes) -> list[bool | None]:
        return read_labels(self.column(name), classes)

    def labels(self, name: str, classes: Classes) -> Bools:
        """Which rows are positive, by a model's existing classes. A gap is refused."""
        labels = self.optional_labels(name, classes)
        gaps = np.array([label is None for label in labels], dtype=np.bool_)
        self.column(name).refuse_any(gaps, "a label is required; fill it in or remove the row")
        return np.array(labels, dtype=np.bool_)

    def flags(self, name: str) -> list[bool | None]:
        return self.column(name).without_gap_words().read_each(read_flag)

    def infer_frame(self, names: Sequence[str]) -> pd.DataFrame:
        """A typed frame, named as the file spells its columns. Kinds are inferred, so not for a chunk."""
        return self._typed_frame({self.find(name): self._infer(name) for name in names})

    def frame(self, schema: FeatureSchema) -> pd.DataFrame:
        """A typed frame with the schema's names, order and spellings. Unseen categories are kept."""
        return self._typed_frame({feature.name: self._feature(feature) for feature in schema.features})

    def dataset_hash(self, names: Sequence[str] | None = None) -> str:
        digest = DatasetDigest[Table](self.columns if names is None else map(self.find, names), None)
        digest.add(self)
        return digest.hexdigest()

    def canonical(self, name: str, reading: Reading, is_chunk: bool) -> bytes:
        """Returns what the dataset hash takes of a column, or raises InvalidInput for an unfit reading."""
        if reading == Reading.NUMBERS:
            if (values := self._stored_numbers(name)) is None and self._may_hold_numbers(name, is_chunk):
                values = self.numbers(name)
            if values is None:
                raise InvalidInput(f"Column {name!r} does not hold numbers.")
            return np.nan_to_num(values + 0.0, nan=np.inf).astype("<f8").tobytes()
        if reading == Reading.TIMES:
            return repr(self.optional_times(name))[1:-1].encode()
        if reading == Reading.CATEGORIES:
            return ascii(self.column(name).read_each(features.category_key))[1:-1].encode()
        return ascii(self._batch.cells[name].to_pylist())[1:-1].encode()

    def chunks(self, rows: int) -> Iterator["Table"]:
        for start in range(0, len(self), rows):
            batch = Batch(self._batch.cells.slice(start, rows), self.rows[start:][:rows], self.progress)
            yield replace(self, _batch=batch)

    def _may_hold_numbers(self, name: str, is_chunk: bool) -> bool:
        if self._stored_times(name) is not None:
            return False
        column = self.column(name)
        # A chunk of gap words leaves the matter to the rest of its file.
        return (is_chunk and bool(column.without_gap_words().gaps.all())) or features.holds_numbers(column)

    def _stored_numbers(self, name: str) -> Floats | None:
        """Numbers that are stored as such need not go through text, unless one must be refused."""
        stored = self._batch.cells[self.find(name)]
        if pa.types.is_float32(stored.type):
            stored = as_text(stored.combine_chunks())  # 0.2 stays 0.2, where widening would add digits
        elif not (pa.types.is_float64(stored.type) or pa.types.is_integer(stored.type)):
            return None
        values = np.array(stored.cast(pa.float64(), safe=False), np.float64)
        return None if (np.abs(values) >= LARGEST_EXACT_INTEGER).any() else values

    def _stored_times(self, name: str) -> Ints | None:
        """Likewise for dates and times that have no gap and need no time zone."""
        stored = self._batch.cells[self.find(name)]
        zone = getattr(stored.type, "tz", None)
        is_time = pa.types.is_timestamp(stored.type) or pa.types.is_date(stored.type)
        if not is_time or stored.null_count or not (zone or self._options.zone() is UTC):
            return None
        times = np.array(stored.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64()), np.int64)
        return times if ((times >= to_micros(EARLIEST)) & (times <= to_micros(LATEST))).all() else None

    def _stored_type(self, found: str) -> pa.DataType:
        stored = self._batch.cells[found].type
        return pa.string() if pa.types.is_large_string(stored) or pa.types.is_dictionary(stored) else stored

    def _as_written(self, name: str) -> Column:
        found = self.find(name)
        try:
            cells = as_text(self._batch.cells[found].combine_chunks())
        except pa.ArrowException:
            raise InvalidInput(
                f"Column {found!r} must hold text, numbers, booleans or times; convert it or leave it out."
            ) from None
        column = Column(found, cells, self.rows, self._source.locate)
        column.refuse_any(as_bools(pc.match_substring(column.cells, "\0")), "must not contain NUL")
        return column

    def _id_text(self, name: str) -> Column:
        column = self._as_written(name) if self._source.exact_text else self.column(name)
        column.require_values()
        return column

    def _id_part(self, name: str) -> Column:
        column = self._id_text(name)
        found, kind = column.name, self._stored_type(column.name)
        if pa.types.is_floating(kind):
            ids.refuse_rounded_floats(column, self._batch.cells[found].combine_chunks())
        elif not self._source.exact_text or pa.types.is_decimal(kind) or found in self._source.number_columns:
            # Before any guarding apostrophe is removed, since that marks a cell as text.
            written = column.with_cells(trimmed(self._as_written(found).cells))
            return (
                ids.numbers_as_digits(written, lambda: self._conventions.holds_whole_numbers(found)) or column
            )
        return column

    def _read_numbers(self, tidy: Column, required: bool) -> Floats:
        if required:
            tidy.require_values()
        marked = numbers.has_marks(tidy)
        if not marked.any() or not pa.types.is_string(self._stored_type(tidy.name)):
            return numbers.read_numbers(tidy, "point", required=required)
        mark = self._conventions.decimal_mark(tidy.name)
        if mark == "comma" and self._source.separator is None:
            # Here 1.234 may have been stored as a number, whose point never separates thousands.
            tidy.refuse_any(
                marked & ~tidy.matches(".*,.*"), "must have a decimal comma, like the rest of the column"
            )
        return numbers.read_numbers(tidy, mark, required=required)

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
