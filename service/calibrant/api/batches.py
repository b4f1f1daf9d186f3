"""Reading the JSON of /predict and /predict/batch into columns, by the rules of their schemas."""

from contextlib import suppress
from types import NoneType
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec.structs import astuple
from pydantic import FailFast, TypeAdapter

from calibrant.api.problems import parse
from calibrant.operations.predictions.items import FIELDS, Items
from calibrant.schemas.base import MAX_ITEMS, ModelName, VersionNumber
from calibrant.schemas.predictions import BatchRequest, PredictItem, PredictRequest


class Batch(NamedTuple):
    model: str | None
    version: int | None
    items: Items


def _column_type(field: str) -> TypeAdapter[list[Any]]:
    cell: Any = PredictItem.model_fields[field].rebuild_annotation()
    return TypeAdapter(Annotated[list[cell], FailFast()], config=PredictItem.model_config)


_COLUMN_TYPES = {field: _column_type(field).validator for field in FIELDS}
_OBJECTS = {dict, NoneType}


def _shape(name: str, *fields: Any) -> Any:
    """It checks only which fields an object has. msgspec parses in little over half of pydantic's time."""
    typed = [(field, Any, None) if isinstance(field, str) else field for field in fields]
    return msgspec.defstruct(name, typed, forbid_unknown_fields=True)


_Item = _shape("Item", *FIELDS)
_ITEMS = ("items", Annotated[list[_Item], msgspec.Meta(max_length=MAX_ITEMS)])  # type: ignore[valid-type]
_SINGLE = msgspec.json.Decoder(_shape("Single", *FIELDS, "model", "version"))
_BATCH = msgspec.json.Decoder(_shape("Batch", _ITEMS, "model", "version"))
_CHOICE = TypeAdapter(tuple[ModelName | None, VersionNumber | None]).validator
_NOT_TAKEN = (msgspec.DecodeError, ValueError, RecursionError)  # pydantic's errors are ValueErrors


def valid_items(count: int, given: dict[str, list[Any]]) -> Items:
    """Takes a list of JSON's values for each field. Raises ValidationError where `PredictItem` would."""
    columns = {}
    for field, values in given.items():
        if count > 1 and type(values[0]) is str and values.count(values[0]) == count:
            values = _COLUMN_TYPES[field].validate_python(values[:1]) * count  # as with one time for all
        # Any object will do as features, and pydantic would copy each.
        elif field != "features" or not _OBJECTS.issuperset(map(type, values)):
            values = _COLUMN_TYPES[field].validate_python(values)
        if values.count(None) < count:
            columns[field] = values
    return Items(count, columns)


def as_batch(request: BatchRequest) -> Batch:
    return Batch(request.model, request.version, Items.of(request.items))


def read_json_batch(body: bytes) -> Batch:
    with suppress(*_NOT_TAKEN):
        given = _BATCH.decode(body)
        columns = zip(FIELDS, zip(*map(astuple, given.items), strict=True), strict=False)
        count = len(given.items)
        used = {field: list(column) for field, column in columns if column.count(None) < count}
        return _batch(given, valid_items(count, used))
    return as_batch(parse(BatchRequest, body))  # which words the refusal


def read_json_single(body: bytes) -> Batch:
    with suppress(*_NOT_TAKEN):
        given = _SINGLE.decode(body)
        values = zip(FIELDS, astuple(given), strict=False)
        return _batch(given, valid_items(1, {field: [value] for field, value in values if value is not None}))
    request = parse(PredictRequest, body)  # which words the refusal
    return Batch(request.model, request.version, Items.of([request]))


def _batch(given: Any, items: Items) -> Batch:
    model, version = _CHOICE.validate_python((given.model, given.version))
    return Batch(model, version, items)
