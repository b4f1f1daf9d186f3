"""Callers' data as plain JSON values. Frames and NumPy values are known by their methods alone."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Protocol, runtime_checkable

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_jsonable_python

from calibrant.errors import InvalidInput

Record = Mapping[str, Any]

_LARGEST_EXACT_FLOAT = 2**53


@runtime_checkable
class Frame(Protocol):
    """A pandas or Polars data frame, or a PyArrow table."""

    @property
    def columns(self) -> Any: ...


Rows = Frame | Iterable[Record | BaseModel]


def plain(value: Any) -> Any:
    """NaN, NA and NaT become None."""
    kind = type(value)
    if value is None or kind in (str, int, bool):
        return value
    if isinstance(value, float):
        if math.isinf(value):
            raise InvalidInput("A number must be finite; send None or NaN for a missing value.")
        return None if math.isnan(value) else float(value)
    if kind.__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, BaseModel):
        return plain(value.model_dump(exclude_unset=True))
    if hasattr(value, "items"):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    return _plain_object(value)


def _plain_object(value: Any) -> Any:
    kind = type(value).__name__
    if kind == "datetime64":
        value = value.astype("datetime64[us]")  # any finer, and it would come out as an integer
    if hasattr(value, "tolist") and type(converted := value.tolist()) is not type(value):
        return plain(converted)
    try:
        return to_jsonable_python(value)
    except PydanticSerializationError:
        raise InvalidInput(
            f"A value of type {kind} cannot be sent; convert it to text or a number."
        ) from None


def exact_id(value: Any) -> Any:
    """A column of integers turns into floats when it meets a gap."""
    if isinstance(value, float) and value.is_integer() and abs(value) < _LARGEST_EXACT_FLOAT:
        return int(value)
    return value


def _id_part(value: Any) -> Any:
    """A time is spelt as it is read from a file."""
    if not isinstance(value, datetime) or plain(value) is None:
        return value
    if value.tzinfo is not None:
        return value.astimezone(UTC).isoformat(" ")
    return value.isoformat(" ").removesuffix(" 00:00:00")


def frame_records(frame: Any, id_columns: Sequence[str]) -> Iterator[dict[str, Any]]:
    records: Iterable[Record]
    if hasattr(frame, "itertuples"):
        names = list(frame.columns)
        if len(set(names)) < len(names):
            raise InvalidInput("Two columns have the same name; rename or drop one.")
        records = (dict(zip(names, row, strict=True)) for row in frame.itertuples(index=False, name=None))
    elif hasattr(frame, "iter_rows"):
        records = frame.iter_rows(named=True)
    else:
        records = (record for batch in frame.to_batches() for record in batch.to_pylist())
    for record in records:
        yield plain({**record, **{name: _id_part(record[name]) for name in id_columns if name in record}})


def required(record: Record, column: str) -> Any:
    if column not in record:
        raise InvalidInput(f"The frame has no column {column!r}.", value=list(record))
    return record[column]


def joined_id(record: Record, columns: Sequence[str]) -> str:
    """As the command line joins them."""
    parts = [exact_id(required(record, column)) for column in columns]
    if not all(type(part) in (str, int) for part in parts):
        raise InvalidInput("Every row needs an id that is text or an integer.", value=parts)
    return ":".join(map(str, parts))
