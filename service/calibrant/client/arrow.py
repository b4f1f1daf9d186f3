"""Writes a frame's rows as an Arrow stream, with a library that the caller has already loaded."""

import io
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from calibrant.client.frames import FrameReader

# For each field of the items: the frame's column, or for an object, the column under each key.
Fields = Mapping[str, str | Mapping[str, str]]
Texts = Mapping[str, Sequence[str | None]]
# Takes the first row and the number of rows, and further fields that hold text.
Writer = Callable[[int, int, Texts], bytes]


def arrow_writer(frame: FrameReader, fields: Fields) -> Writer | None:
    """Returns None unless the library is there, and each column is of numbers, text or booleans."""
    names = {
        name for each in fields.values() for name in ([each] if isinstance(each, str) else each.values())
    }
    if not names or not all(fields.values()):  # not every library has a struct of no columns
        return None
    if frame.library == "polars":
        return _polars_writer(sys.modules["polars"], frame, fields, names)
    # pandas loads PyArrow if it is installed.
    if frame.library in ("pandas", "pyarrow") and (pa := sys.modules.get("pyarrow")):
        return _pyarrow_writer(pa, frame, fields, names)
    return None


def _pyarrow_writer(pa: Any, frame: FrameReader, fields: Fields, names: Collection[str]) -> Writer | None:
    columns, kinds = {}, {}
    for name in names:
        column = frame.column(name)
        try:
            columns[name] = column if frame.library == "pyarrow" else pa.chunked_array(pa.array(column))
        except (pa.ArrowException, TypeError, ValueError, OverflowError):  # as for mixed types
            return None
        kind = columns[name].type
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        is_text = kind in (pa.string(), pa.large_string())
        is_plain = pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64(), pa.bool_(), pa.null())
        # PyArrow would give one type to the numbers among a column's objects, and so write 3 as 3.0.
        if not is_text and (not is_plain or str(getattr(column, "dtype", "")) == "object"):
            return None
        kinds[name] = kind

    def write(start: int, count: int, texts: Texts) -> bytes:
        part = {name: columns[name].slice(start, count).cast(kinds[name]).combine_chunks() for name in names}
        arrays = {name: pa.array(values, pa.string()) for name, values in texts.items()}
        for field, source in fields.items():
            if isinstance(source, str):
                arrays[field] = part[source]
            else:
                arrays[field] = pa.StructArray.from_arrays(
                    [part[each] for each in source.values()], [*source]
                )
        batch, sink = pa.record_batch(arrays), io.BytesIO()
        with pa.ipc.new_stream(sink, batch.schema) as stream:
            stream.write_batch(batch)
        return sink.getvalue()

    return write


def _polars_writer(pl: Any, frame: FrameReader, fields: Fields, names: Collection[str]) -> Writer | None:
    columns = {name: frame.column(name) for name in names}
    integers = [getattr(pl, f"{sign}Int{bits}") for sign in ("", "U") for bits in (8, 16, 32, 64)]
    texts = (pl.String, pl.Categorical, pl.Enum)
    plain = (*integers, *texts, pl.Float32, pl.Float64, pl.Boolean, pl.Null)
    if not all(column.dtype in plain for column in columns.values()):
        return None
    columns = {name: each.cast(pl.String) if each.dtype in texts else each for name, each in columns.items()}

    def write(start: int, count: int, texts: Texts) -> bytes:
        part = {name: column.slice(start, count) for name, column in columns.items()}
        series = {name: pl.Series(values, dtype=pl.String) for name, values in texts.items()}
        for field, source in fields.items():
            if isinstance(source, str):
                series[field] = part[source]
            else:
                series[field] = pl.DataFrame({key: part[each] for key, each in source.items()}).to_struct()
        sink = io.BytesIO()
        # The oldest layout of text holds only these rows' bytes.
        pl.DataFrame(series).rechunk().write_ipc_stream(sink, compat_level=pl.CompatLevel.oldest())
        return sink.getvalue()

    return write
