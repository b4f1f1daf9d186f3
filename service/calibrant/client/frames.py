"""Reads a caller's data frame by the same rules as a file, without importing the frame's library."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, tzinfo
from functools import cache
from typing import Any, TypeVar

from calibrant.client.values import is_gap, plain, plain_id
from calibrant.errors import InvalidInput
from calibrant.values.ids import ID_SEPARATOR, time_as_id
from calibrant.values.labels import read_flag
from calibrant.values.names import GAP_WORDS, Columns
from calibrant.values.times import DateOrder, date_order_in, read_time

T = TypeVar("T")

# The names of narrow floats in pandas, Polars and Arrow. Their values come out widened, and look exact.
_FLOAT_BITS = {"float16": 16, "halffloat": 16, "float32": 32, "float": 32}


class FrameReader:
    """Its methods take a column's name as `header` finds it. Messages count rows from 0, as frames do."""

    def __init__(self, frame: Any) -> None:
        labels = frame.column_names if _is_arrow(frame) else frame.columns
        self._frame, self._labels = frame, {str(label): label for label in labels}
        if len(self._labels) < len(labels):
            raise InvalidInput("Two columns have the same name; rename or drop one.")
        self.header = Columns(self._labels)
        self.library = type(frame).__module__.partition(".")[0]

    def __len__(self) -> int:
        return len(self._frame)

    def column(self, name: str) -> Any:
        return self._frame[self._labels[name]]

    def values(self, name: str) -> list[Any]:
        return self._read(name, plain)

    def ids(self, names: Sequence[str]) -> list[str]:
        return [ID_SEPARATOR.join(parts) for parts in zip(*map(self._id_part, names), strict=True)]

    def flags(self, name: str) -> list[bool | None]:
        return self._read(name, lambda value: None if _is_blank(value) else read_flag(plain(value)))

    def times(self, name: str, zone: tzinfo, order: DateOrder | None) -> list[datetime | None]:
        column_order = cache(lambda: order or date_order_in(self._cells(name)))

        def read(value: Any) -> datetime | None:
            if _is_blank(value):
                return None
            return read_time(plain(value), zone, column_order)

        return self._read(name, read)

    def records(self, columns: Mapping[str, str]) -> Iterator[dict[str, Any]]:
        """Yields one row at a time, since all rows as dicts could take far more memory than the frame."""
        frame = self._frame
        rows: Iterable[Sequence[Any]]
        if _is_arrow(frame):
            rows = (list(record.values()) for batch in frame.to_batches(1000) for record in batch.to_pylist())
        else:
            rows = (
                frame.iter_rows() if hasattr(frame, "iter_rows") else frame.itertuples(index=False, name=None)
            )
        places = {key: self.header.names.index(name) for key, name in columns.items()}
        if not places:  # a frame with no columns may yield no rows
            return ({} for _ in range(len(self)))
        return ({key: plain(row[place]) for key, place in places.items()} for row in rows)

    def _id_part(self, name: str) -> list[str]:
        column = self.column(name)
        kind = str(column.type if _is_arrow(self._frame) else column.dtype)
        bits = _FLOAT_BITS.get(kind.lower().removesuffix("[pyarrow]"), 64)

        def read(value: Any) -> str:
            if is_gap(value):
                raise ValueError("an id is required; fill it in or remove the row")
            try:
                return time_as_id(value) if isinstance(value, datetime) else plain_id(value, bits)
            except ValueError as broken:
                raise ValueError(f"the id {broken}") from None

        return self._read(name, read)

    def _cells(self, name: str) -> list[Any]:
        column = self.column(name)
        return list(column.to_pylist() if _is_arrow(self._frame) else column.to_list())

    def _read(self, name: str, read: Callable[[Any], T]) -> list[T]:
        values = []
        for row, cell in enumerate(self._cells(name)):
            try:
                values.append(read(cell))
            except ValueError as broken:
                raise InvalidInput(f"Row {row}, column {name!r}: {broken}.", value=cell) from None
        return values


def _is_arrow(frame: Any) -> bool:
    return hasattr(type(frame), "to_batches")


def _is_blank(value: Any) -> bool:
    return is_gap(value) or (isinstance(value, str) and value.strip().lower() in ("", *GAP_WORDS))
