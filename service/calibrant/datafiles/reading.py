"""The one way in for users' files and `text/csv` bodies. The format is told from the content.

A path may also be a folder or a glob, whose files are read as one table.

`expect` names the columns that the caller will ask for. They help to find the separator and the header, and
need not all be there.
"""

import gzip
import io
import re
import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, cast

import numpy as np
import pyarrow as pa

from calibrant.datafiles.column import as_text
from calibrant.datafiles.conventions import Conventions
from calibrant.datafiles.delimited import Delimited
from calibrant.datafiles.json_lines import open_json_lines
from calibrant.datafiles.options import ReadOptions
from calibrant.datafiles.parquet import open_parquet
from calibrant.datafiles.parts import find_parts, join_parts
from calibrant.datafiles.source import Batch, Content, Source
from calibrant.datafiles.table import Table
from calibrant.datafiles.text import find_encoding
from calibrant.errors import InputWarning, InvalidInput, TooLarge

__all__ = ["ReadOptions", "read_table", "stream_csv_body", "stream_table"]

_GZIP, _PARQUET, _ZIP, _OLD_EXCEL = b"\x1f\x8b", b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
# Blank rows do not count as rows, but each takes time to skip.
_MOST_LINES_A_ROW = 10
# An empty cell is one byte to send and several to hold.
_MOST_BODY_COLUMNS = 500
_BODY_CHUNK_ROWS = 1000


def read_table(path: Path, options: ReadOptions | None = None, expect: Sequence[str] = ()) -> Table:
    """The whole file, which must have a row."""
    options = options or ReadOptions()
    source = _open_source(path, options, expect)
    batches = list(source.batches(source.columns))
    if not batches:
        raise InvalidInput(f"{path.name} has a header but no rows.")
    cells = pa.table({name: _concatenated(name, batches) for name in source.columns})
    whole = Batch(cells, np.concatenate([batch.rows for batch in batches]), 1.0)
    return Table(whole, source, options, Conventions(source, options, lambda: iter(batches)))


def _concatenated(name: str, batches: Sequence[Batch]) -> pa.ChunkedArray:
    """A column whose type differs between the files of a folder becomes text, which can hold them all."""
    chunks = [chunk for batch in batches for chunk in batch.cells[name].chunks]
    if len({chunk.type for chunk in chunks}) == 1:
        return pa.chunked_array(chunks)
    try:
        return pa.chunked_array(map(as_text, chunks))
    except pa.ArrowException:
        # Lists and the like have no text. They are refused only if the column is used.
        return pa.chunked_array([pa.nulls(sum(map(len, chunks)), pa.list_(pa.string()))])


def stream_table(
    path: Path,
    options: ReadOptions | None = None,
    expect: Sequence[str] = (),
    chunk_rows: int = 20_000,
    *,
    only_expected: bool = False,
) -> Iterator[Table]:
    """Chunks of at most `chunk_rows`, in constant memory. A file with no rows gives one empty chunk.

    With `only_expected`, a format that can skip the other columns does, so they must not be asked for.
    """
    options = options or ReadOptions()
    source = _open_source(path, options, expect)
    wanted = source.columns
    if only_expected and source.exact_text:
        wanted = tuple({found for name in expect if (found := source.header.find_optional(name))}) or wanted
    return _chunks(source, wanted, options, chunk_rows)


def stream_csv_body(
    body: bytes, expect: Sequence[str], max_rows: int, encoding: str | None = None
) -> Iterator[Table]:
    """In small chunks, so that a fault near the start is found before the rest is read."""

    @contextmanager
    def open_content() -> Iterator[Content]:
        yield Content(io.BytesIO(body), lambda: 1.0)

    too_large = TooLarge(f"A request may hold at most {max_rows:,} rows; send the rest in another.")
    lines = max(body.count(b"\n"), body.count(b"\r"))
    if lines > _MOST_LINES_A_ROW * (max_rows + 1):
        raise too_large
    file = Delimited(open_content, encoding or find_encoding(io.BytesIO(body)), expect)
    source = file.source(_BODY_CHUNK_ROWS)
    if len(source.columns) > _MOST_BODY_COLUMNS:
        raise TooLarge(
            f"A request may hold at most {_MOST_BODY_COLUMNS:,} columns; leave out the unused ones."
        )
    if lines > max_rows and file.has_more_rows_than(max_rows):
        raise too_large
    return _chunks(source, source.columns, ReadOptions(), _BODY_CHUNK_ROWS)


def _chunks(source: Source, wanted: Sequence[str], options: ReadOptions, chunk_rows: int) -> Iterator[Table]:
    batches = source.batches(wanted)
    first = next(batches, None) or _no_rows(source)
    # Most conventions show in the first batch, so the file is rarely opened again for them.
    conventions = Conventions(
        source, options, lambda: chain([first], islice(source.batches(wanted), 1, None))
    )
    for batch in chain([first], batches):
        table = Table(batch, source, options, conventions)
        yield from table.chunks(chunk_rows) if len(table) else [table]


def _no_rows(source: Source) -> Batch:
    cells = pa.table({name: pa.array([], pa.string()) for name in source.columns})
    return Batch(cells, np.empty(0, dtype=np.int64), 1.0)


def _open_source(path: Path, options: ReadOptions, expect: Sequence[str]) -> Source:
    parts = find_parts(path)
    open_format = partial(_open_format, options=options, expect=expect)
    return open_format(path) if parts[0].path == path else join_parts(parts, open_format)


def _open_format(path: Path, options: ReadOptions, expect: Sequence[str]) -> Source:
    open_content = partial(_open_file, path)
    with open_content() as content:
        signature = content.stream.read(4)
    if signature == _PARQUET:
        return open_parquet(open_content)
    if signature == _ZIP:
        from calibrant.datafiles.workbook import open_workbook

        return open_workbook(open_content, expect, options.sheet)
    if signature == _OLD_EXCEL:
        raise InvalidInput(f"{path.name} is an xls or a password-protected workbook; save it as plain xlsx.")
    with open_content() as content:
        encoding = options.encoding or find_encoding(content.stream)
        content.stream.seek(0)
        start = content.stream.read(4096).decode(encoding, "ignore").lstrip("\ufeff \t\r\n")
    if options.encoding is None and encoding not in ("utf-8", "utf-16"):
        message = f"Read {path.name} as {encoding}. If it is in another encoding, name that with `encoding`."
        warnings.warn(message, InputWarning, stacklevel=1)
    named_json = {".jsonl", ".ndjson"}.intersection(map(str.lower, path.suffixes[-2:]))
    array = re.match(r"\[\s*\{", start) is not None
    if array or start.startswith("{") or (start and named_json):
        return open_json_lines(open_content, encoding, array=array)
    return Delimited(open_content, encoding, expect).source()


@contextmanager
def _open_file(path: Path) -> Iterator[Content]:
    try:
        if path.exists() and not path.is_file():
            raise InvalidInput(f"{path} must be a file, not a pipe, since it is read more than once.")
        size = max(path.stat().st_size, 1)
        with path.open("rb") as file:
            stream = cast(IO[bytes], gzip.GzipFile(fileobj=file)) if file.peek(2)[:2] == _GZIP else file
            yield Content(stream, lambda: 1.0 if file.closed else file.tell() / size)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InvalidInput(
            f"{path.name} is a gzip file that is damaged or cut short; copy it again."
        ) from None
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}.") from None
