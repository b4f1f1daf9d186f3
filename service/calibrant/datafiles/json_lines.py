"""JSON objects: one a line, or all in one array."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from calibrant.datafiles.grid import MAX_COLUMNS
from calibrant.datafiles.source import Batch, Content, OpenContent, Source, batch_rows
from calibrant.datafiles.text import read_lines
from calibrant.errors import InvalidInput, TooLarge

Records = Iterator[tuple[int, dict[str, Any]]]


class _Number(str):
    """A number stays as it was written, so that a long id keeps its digits."""


_DECODER = json.JSONDecoder(
    parse_int=_Number, parse_float=_Number, parse_constant=lambda c: None if c == "NaN" else c
)


def open_json_lines(open_content: OpenContent, encoding: str, *, array: bool) -> Source:
    records_of = _records_in_array if array else _records_in_lines
    # A key may first appear on the last line, and every chunk must have the same columns.
    keys: dict[str, Any] = {}
    with open_content() as content:
        for _, record in records_of(content, encoding):
            keys.update(record)
            if len(keys) > MAX_COLUMNS:
                raise TooLarge(f"A table may have at most {MAX_COLUMNS:,} columns.")

    def batches(_: Sequence[str]) -> Iterator[Batch]:
        with open_content() as content:
            records = records_of(content, encoding)
            while batch := list(islice(records, batch_rows(len(keys)))):
                cells = {
                    key: pa.array([_text(row.get(key)) for _, row in batch], pa.string()) for key in keys
                }
                yield Batch(pa.table(cells), np.array([number for number, _ in batch]), content.progress())

    numbers = frozenset(key for key, last in keys.items() if isinstance(last, _Number))
    return Source(tuple(keys), batches, exact_text=True, number_columns=numbers)


def _records_in_lines(content: Content, encoding: str) -> Records:
    for number, line in enumerate(read_lines(content.stream, encoding), 1):
        if line.strip():
            record = _decoded(line)
            if not isinstance(record, dict):
                raise InvalidInput(f"Line {number} must be one whole JSON object.", value=line.strip()[:200])
            yield number, record


def _records_in_array(content: Content, encoding: str) -> Records:
    """Unlike lines, an array is held in memory whole."""
    try:
        records = _decoded(content.stream.read().decode(encoding).removeprefix("\ufeff"))
    except UnicodeError:
        records = None
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise InvalidInput(
            f"The file must be one whole JSON array of objects, in {encoding}; export it again."
        )
    return enumerate(records, 1)


def _decoded(text: str) -> object:
    """Returns None if the text is not JSON."""
    try:
        value = _DECODER.decode(text)
        if "\\u" in text:
            json.dumps(value, ensure_ascii=False).encode()  # fails on half a surrogate pair
    except (ValueError, RecursionError):
        return None
    return value


def _text(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value)
