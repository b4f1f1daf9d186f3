"""Batches and their answers as Arrow streams. Only a worker that meets one imports this, and PyArrow.

Nothing here calls `pa.array` or `pyarrow.compute`, which would load pandas or 20 MB of kernels.
"""

import math
import struct
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import ValidationError
from pydantic_core import to_json

from calibrant.api.batches import valid_items
from calibrant.api.bodies import MAX_ITEM_VALUES, MAX_VALUES, too_many_items
from calibrant.api.problems import parse
from calibrant.domain.times import to_micros
from calibrant.errors import InvalidInput, TooLarge
from calibrant.operations.predictions.answers import Answer
from calibrant.operations.predictions.items import FIELDS, Items
from calibrant.schemas.base import MAX_BODY_BYTES, MAX_ITEMS
from calibrant.schemas.predictions import BatchRequest
from calibrant.values.ids import LOST_DIGITS

_AS_THEY_ARE = (
    *(pa.types.is_null, pa.types.is_boolean, pa.types.is_integer),
    *(pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view),
)
_CONVERTED = (pa.types.is_floating, pa.types.is_decimal, pa.types.is_timestamp, pa.types.is_date)
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_MOST_DECIMAL_DIGITS = 76  # in Arrow's widest type
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Places of fields in Arrow's Message.fbs.
_HEADER_OF_MESSAGE, _DATA_OF_DICTIONARY, _COMPRESSION_OF_BATCH = 2, 1, 3

_WARNING = pa.struct(dict.fromkeys(("code", "detail", "feature"), pa.string()))
_ALWAYS = {
    **dict.fromkeys(("id", "model"), pa.string()),
    "version": pa.int32(),
    **dict.fromkeys(("probability", "threshold"), pa.float64()),
    "decision": pa.bool_(),
    "predicted_at": pa.timestamp("us", "UTC"),
    "warnings": pa.list_(_WARNING),
}
_IF_USED = {
    "class": pa.string(),
    "probabilities": None,  # a struct of the classes
    "holdout": pa.bool_(),
    "expected_loss": pa.float64(),
    "review": pa.bool_(),
    "review_threshold": pa.float64(),
}

pa.set_memory_pool(pa.system_memory_pool())  # its own allocator would hold on to 8 MB


def read_items(body: bytes) -> Items:
    """Each column is a field of the items, and a struct stands for an object."""
    count, budget, source = 0, _Budget(), pa.BufferReader(body)
    try:
        if any(map(_is_compressed, pa.ipc.MessageReader.open_stream(source))):
            raise InvalidInput("Arrow's own compression is not read; send none, or gzip the whole body.")
        if source.tell() < len(body):
            raise InvalidInput(
                "The body goes on after its stream ends; send one stream.", code="invalid_arrow"
            )
        stream = pa.ipc.open_stream(body, options=pa.ipc.IpcReadOptions(use_threads=False))
        _check_schema(stream.schema)
        given: dict[str, list[Any]] = {name: [] for name in stream.schema.names}
        for batch in stream:
            if (count := count + batch.num_rows) > MAX_ITEMS:
                raise too_many_items()
            batch.validate()
            for column, array in zip(given.values(), batch.columns, strict=True):
                column += _values(array, budget)
    except (pa.ArrowException, OSError, UnicodeDecodeError):
        detail = "The body is not a whole Arrow IPC stream. Write it as a stream, not as a file."
        raise InvalidInput(detail, code="invalid_arrow") from None
    except OverflowError:
        raise InvalidInput("A date or time lies outside the years 1 to 9999; check its unit.") from None
    if "segments" in given:  # a struct has every tag in every row
        given["segments"] = [_without_nulls(tags) for tags in given["segments"]]
    with suppress(ValidationError):
        return valid_items(count, given)
    rows = [dict(zip(given, row, strict=True)) for row in zip(*given.values(), strict=True)]
    return Items.of(parse(BatchRequest, to_json({"items": rows})).items)  # which words the refusal


def _without_nulls(tags: object) -> object:
    return {key: tag for key, tag in tags.items() if tag is not None} if isinstance(tags, dict) else tags


def _is_compressed(message: pa.ipc.Message) -> bool:
    """PyArrow would allocate whatever size a compressed buffer claims, and has no way to ask first."""
    if message.type not in ("record batch", "dictionary"):
        return False
    flat = message.metadata.to_pybytes()  # a FlatBuffer, which PyArrow has verified

    def follow(table: int, field: int) -> int:
        """Returns where the table in that field starts, or 0 if it is absent."""
        layout = table - struct.unpack_from("<i", flat, table)[0]
        if not table or 4 + 2 * field >= struct.unpack_from("<H", flat, layout)[0]:
            return 0
        offset: int = struct.unpack_from("<H", flat, layout + 4 + 2 * field)[0]
        return offset and table + offset + struct.unpack_from("<I", flat, table + offset)[0]

    batch = follow(struct.unpack_from("<I", flat)[0], _HEADER_OF_MESSAGE)
    if message.type == "dictionary":
        batch = follow(batch, _DATA_OF_DICTIONARY)
    return follow(batch, _COMPRESSION_OF_BATCH) > 0 or b"ARROW:experimental_compression" in flat


def _check_schema(schema: pa.Schema) -> None:
    _check_names(schema.names)
    for field in schema:
        if field.name not in FIELDS:
            raise InvalidInput(
                f"The column {field.name[:64]!r} is not one of {', '.join(FIELDS)}. "
                "Put the features in one column, as a struct."
            )
        members = list(field.type) if pa.types.is_struct(field.type) else [field]
        _check_names([member.name for member in members])
        for member in members:
            kind = member.type.value_type if pa.types.is_dictionary(member.type) else member.type
            if not any(test(kind) for test in _AS_THEY_ARE + _CONVERTED):
                raise InvalidInput(
                    f"The column {member.name[:64]!r} must hold numbers, text, booleans, dates or times."
                )
            if pa.types.is_decimal(kind) and abs(kind.scale) > _MOST_DECIMAL_DIGITS:
                raise InvalidInput(
                    f"The column {member.name[:64]!r} has too large a scale; cast it to float."
                )
            if field.name == "id" and kind in (pa.float16(), pa.float32()):
                raise InvalidInput(f"The id {LOST_DIGITS}.")


def _check_names(names: list[str]) -> None:
    if len(names) > MAX_ITEM_VALUES:
        raise TooLarge(f"An item may hold {MAX_ITEM_VALUES:,} values; leave out the unused ones.")
    if len(set(names)) < len(names):
        raise InvalidInput("Two columns have the same name; rename or drop one.")


class _Budget:
    """A small stream can stand for many values or much text, so JSON's limits apply to what it unpacks to."""

    values, text = MAX_VALUES, MAX_BODY_BYTES

    def spend(self, values: int = 0, text: int = 0) -> None:
        self.values, self.text = self.values - values, self.text - text
        if self.values < 0 or self.text < 0:
            limits = f"{MAX_VALUES:,} values and {MAX_BODY_BYTES >> 20} MB of text"
            raise TooLarge(f"This request may hold {limits}; send fewer at a time.")


def _values(array: pa.Array, budget: _Budget) -> list[Any]:
    """Returns what JSON would hold for each row."""
    kind, count = array.type, len(array)
    budget.spend(values=count)
    if pa.types.is_struct(kind):
        return _objects(array, budget)
    if pa.types.is_dictionary(kind):
        entries = dict(enumerate(_values(array.dictionary, budget)))
        array.validate(full=True)
        values = list(map(entries.get, array.indices.to_pylist()))
        budget.spend(text=sum([len(each) for each in values if type(each) is str]))
        return values
    if pa.types.is_string_view(kind) and count:  # each view starts with its length, and they may overlap
        budget.spend(text=int(np.frombuffer(array.buffers()[1], np.uint32, 4 * count)[::4].sum()))
    elif pa.types.is_string(kind) or pa.types.is_large_string(kind):
        budget.spend(text=len(array.buffers()[2] or b""))
    array.validate(full=True)
    return _plain(array)


def _objects(array: pa.StructArray, budget: _Budget) -> list[Any]:
    names, count = [member.name for member in array.type], len(array)
    budget.spend(text=count * sum(map(len, names)))
    members = [_values(array.field(index), budget) for index in range(len(names))]
    rows = zip(*members, strict=True) if names else repeat((), count)
    objects = list(map(dict, map(zip, repeat(names), rows)))
    if not array.null_count:
        return objects
    present = pa.Array.from_buffers(pa.bool_(), count, [None, array.buffers()[0]]).to_pylist()
    return [each if is_present else None for each, is_present in zip(objects, present, strict=True)]


def _plain(array: pa.Array) -> list[Any]:
    kind = array.type
    if pa.types.is_timestamp(kind):
        micros = (
            each and each * _NANOSECONDS[kind.unit] // 1000 for each in array.view(pa.int64()).to_pylist()
        )
        zone = "Z" if kind.tz else ""
        moments = (None if each is None else _EPOCH + timedelta(microseconds=each) for each in micros)
        return [each and each.isoformat().replace("+00:00", zone) for each in moments]
    values: list[Any] = array.to_pylist()
    if pa.types.is_floating(kind) and math.isnan(sum(filter(None, values))):
        return [each if each == each else None for each in values]  # as in a frame, NaN is a gap
    if pa.types.is_decimal(kind):
        return [None if each is None else float(each) if each != int(each) else int(each) for each in values]
    if pa.types.is_date(kind):
        return [each and each.isoformat() for each in values]
    return values


def write_answers(answers: list[Answer]) -> bytes:
    """There is a column for each field of the JSON reply."""
    used = set[str]().union(*answers)
    kinds = _ALWAYS | {name: kind for name, kind in _IF_USED.items() if name in used}
    if "probabilities" in kinds:
        classes = max((each["probabilities"] for each in answers), key=len)
        kinds["probabilities"] = pa.struct(dict.fromkeys(classes, pa.float64()))
    batch = pa.RecordBatch.from_struct_array(_array(answers, pa.struct(kinds)))
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as stream:
        stream.write_batch(batch)
    return bytes(sink.getvalue())


def _array(values: list[Any], kind: pa.DataType) -> pa.Array:
    present, children = None, None
    if pa.types.is_struct(kind):
        children = [_array([each.get(name) for each in values], kind.field(name).type) for name in kind.names]
        return pa.StructArray.from_arrays(children, fields=list(kind))
    if None in values:
        present = pa.py_buffer(np.packbits([each is not None for each in values], bitorder="little"))
    data: list[Any]
    if pa.types.is_list(kind):
        data = [_offsets(values)]
        children = [_array([each for group in values for each in group], kind.value_type)]
    elif pa.types.is_string(kind):
        texts = [each.encode() if each else b"" for each in values]
        data = [_offsets(texts), b"".join(texts)]
    elif pa.types.is_boolean(kind):
        data = [np.packbits(np.array(values, bool), bitorder="little")]
    elif pa.types.is_timestamp(kind):
        micros = {each: to_micros(each) for each in set(values)}
        data = [np.array(list(map(micros.get, values)), np.int64)]
    else:
        data = [np.array(values, np.int32 if pa.types.is_integer(kind) else np.float64)]
    return pa.Array.from_buffers(kind, len(values), [present, *map(pa.py_buffer, data)], children=children)


def _offsets(values: list[Any]) -> np.ndarray:
    return np.array([0, *map(len, values)]).cumsum(dtype=np.int32)
