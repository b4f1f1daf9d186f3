"""Streamed CSV and Parquet files, which appear whole or not at all."""

import io
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Literal

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from calibrant.datafiles.formulas import guard
from calibrant.errors import InvalidInput

Kind = Literal["text", "integer", "number", "boolean", "time"]  # a time is microseconds UTC, or a datetime
WriteRows = Callable[[Sequence[Sequence[object]]], None]

_TYPES = {
    "text": pa.string(),
    "integer": pa.int64(),
    "number": pa.float64(),
    "boolean": pa.bool_(),
    "time": pa.timestamp("us", "UTC"),
}
_SUFFIXES = (".csv", ".csv.gz", ".parquet")


def check_destination(path: Path) -> None:
    """Refuses a path that `write_table` would refuse. Call it before long work."""
    if not path.name.lower().endswith(_SUFFIXES):
        raise InvalidInput(f"`out` must end in one of {', '.join(_SUFFIXES)}.", value=str(path))
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise InvalidInput("`out` must name a file in a folder that exists.", value=str(path))


@contextmanager
def write_table(path: Path, columns: Mapping[str, Kind]) -> Iterator[WriteRows]:
    """Gives a function that appends rows, with None for a gap. The format follows the name's ending."""
    check_destination(path)
    schema, name = _schema(columns), path.name.lower()
    with _replacing(path) as file:
        if name.endswith(".parquet"):
            with pq.ParquetWriter(file, schema) as writer:
                yield lambda rows: writer.write_table(_table(rows, schema))
        else:
            with (
                pa.output_stream(file, "gzip" if name.endswith(".gz") else None) as stream,
                pyarrow.csv.CSVWriter(stream, _for_csv(schema.empty_table()).schema) as writer,
            ):
                yield lambda rows: writer.write_table(_for_csv(_table(rows, schema)))


def csv_bytes(columns: Mapping[str, Kind], rows: Sequence[Sequence[object]]) -> bytes:
    """Returns a small table as `write_table` would write it."""
    file = io.BytesIO()
    pyarrow.csv.write_csv(_for_csv(_table(rows, _schema(columns))), file)
    return file.getvalue()


def _schema(columns: Mapping[str, Kind]) -> pa.Schema:
    return pa.schema({name: _TYPES[kind] for name, kind in columns.items()})


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    unfinished = path.with_name(f".calibrant-{os.urandom(6).hex()}.part")
    try:
        try:
            with unfinished.open("xb") as file:
                if path.exists():
                    shutil.copymode(path, unfinished)  # a private file stays private
                yield file
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)
    except OSError as error:
        raise InvalidInput(f"Cannot write {path}: {error.strerror or error}.") from None


def _table(rows: Sequence[Sequence[object]], schema: pa.Schema) -> pa.Table:
    columns = zip(*rows, strict=True) if rows else [()] * len(schema)
    arrays = [pa.array(values, field.type) for values, field in zip(columns, schema, strict=True)]
    return pa.table(arrays, schema=schema)


def _for_csv(table: pa.Table) -> pa.Table:
    return pa.table([_cells(column) for column in table.columns], names=list(map(guard, table.column_names)))


def _cells(column: pa.ChunkedArray) -> pa.Array:
    if pa.types.is_timestamp(column.type):
        return pc.replace_substring(column.cast(pa.string()), " ", "T")
    if pa.types.is_string(column.type):
        encoded = column.combine_chunks().dictionary_encode()
        return pa.array(map(guard, encoded.dictionary.to_pylist()), pa.string()).take(encoded.indices)
    return column
