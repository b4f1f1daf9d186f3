"""Reading a JSON body of /predict/batch into columns, by the rules of `BatchRequest`."""

from types import NoneType
from typing import Annotated, Any, NamedTuple

import msgspec
from pydantic import FailFast, TypeAdapter, ValidationError
from pydantic_core import to_json

from calibrant.api.problems import parse
from calibrant.operations.predictions.items import FIELDS, Items
from calibrant.schemas.base import MAX_ITEMS
from calibrant.schemas.predictions import BatchRequest, PredictItem


class Batch(NamedTuple):
    model: str | None
    version: int | None
    items: Items


def _column_type(field: str) -> TypeAdapter[list[Any]]:
    cell: Any = PredictItem.model_fields[field].rebuild_annotation()
    return TypeAdapter(Annotated[list[cell], FailFast()], config=PredictItem.model_config)


_COLUMN_TYPES = {field: _column_type(field) for field in FIELDS}
# These check only the shape of a body. msgspec parses in little over half of pydantic's time.
_Item: Any = msgspec.defstruct("_Item", [(name, Any, None) for name in FIELDS], forbid_unknown_fields=True)


class _Body(msgspec.Struct, forbid_unknown_fields=True):
    items: Annotated[list[_Item], msgspec.Meta(max_length=MAX_ITEMS)]
    model: Any = None
    version: Any = None


_DECODER = msgspec.json.Decoder(_Body)


def valid_items(count: int, given: dict[str, list[Any]]) -> Items | None:
    """Takes a list of JSON's values for each field. Returns None if `PredictItem` would refuse an item."""
    columns = {}
    for field, values in given.items():
        # Any object will do as features, and pydantic would copy each.
        if field != "features" or not set(map(type, values)) <= {dict, NoneType}:
            # A batch often has one time for all, and reading a time is slow.
            alike = count if count and type(values[0]) is str and values.count(values[0]) == count else 0
            try:
                values = _COLUMN_TYPES[field].validate_python(values[:1] if alike else values) * (alike or 1)
            except ValidationError:
                return None
        if values.count(None) < count:
            columns[field] = values
    return Items(count, columns)


def as_batch(request: BatchRequest) -> Batch:
    return Batch(request.model, request.version, Items.of(request.items))


def read_json_batch(body: bytes) -> Batch:
    """Only a body at fault is read item by item, for the words of its refusal."""
    return _by_column(body) or as_batch(parse(BatchRequest, body))


def _by_column(body: bytes) -> Batch | None:
    try:
        document = _DECODER.decode(body)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None
    rows = document.items
    columns = zip(FIELDS, zip(*map(msgspec.structs.astuple, rows), strict=True), strict=False)
    given = {field: list(column) for field, column in columns if column.count(None) < len(rows)}
    if (items := valid_items(len(rows), given)) is None:
        return None
    named = parse(BatchRequest, to_json({"model": document.model, "version": document.version, "items": []}))
    return Batch(named.model, named.version, items)
