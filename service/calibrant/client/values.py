"""Turns a caller's data into plain JSON values, without importing NumPy or pandas."""

import math
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any, Protocol, runtime_checkable

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_jsonable_python

from calibrant.errors import InvalidInput
from calibrant.values.ids import read_id

Record = Mapping[str, Any]


@runtime_checkable
class Frame(Protocol):
    """A pandas or Polars data frame, or a PyArrow table."""

    @property
    def columns(self) -> Any: ...


Rows = Frame | Iterable[Record | BaseModel]


def plain(value: Any) -> Any:
    """Returns the value in types that JSON has. NaN, NA and NaT become None."""
    kind = type(value)
    if value is None or kind in (str, int, bool):
        return value
    if isinstance(value, float):
        if math.isinf(value):
            raise InvalidInput("A number must be finite; send None or NaN for a missing value.")
        return None if math.isnan(value) else float(value)
    if is_gap(value):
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


def is_gap(value: Any) -> bool:
    return (
        value is None
        or type(value).__name__ in ("NAType", "NaTType")
        or (isinstance(value, float) and math.isnan(value))
    )


def plain_id(value: Any, float_bits: int = 64) -> str:
    """Returns an id as text, or raises ValueError with the rule that it breaks."""
    float_bits = {"float16": 16, "float32": 32}.get(type(value).__name__, float_bits)
    return read_id(value if isinstance(value, Decimal) else plain(value), float_bits)
