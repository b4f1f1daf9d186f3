"""Reading a JSON body of /predict/batch into columns, by the rules of `BatchRequest`."""

from types import NoneType
from typing import Annotated, Any, NamedTuple

from pydantic import FailFast, TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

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
        document = from_json(body)
    except ValueError:
        return None
    rows = document.get("items") if isinstance(document, dict) else None
    if not isinstance(rows, list) or len(rows) > MAX_ITEMS or set(map(type, rows)) != {dict}:
        return None
    fields = set[str]().union(*rows)
    if not fields.issubset(FIELDS):
        return None
    items = valid_items(len(rows), {field: [row.get(field) for row in rows] for field in fields})
    if items is None:
        return None
    return as_batch(parse(BatchRequest, to_json(document | {"items": []})))._replace(items=items)
