"""A number for each class of a case, kept as doubles in the order of the model's classes.

They are big-endian, so that a database orders the bytes of probabilities as it would the numbers.
"""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from sqlalchemy import ColumnElement, Dialect, LargeBinary, TypeDecorator, func

from calibrant.domain.arrays import Floats

_DOUBLE = np.dtype(">f8")


def pack(table: Floats) -> list[bytes]:
    """Returns a vector for each row."""
    whole = np.ascontiguousarray(table, _DOUBLE)
    packed: list[bytes] = whole.view(f"V{whole.shape[1] * _DOUBLE.itemsize}").ravel().tolist()
    return packed


def unpack(vectors: Sequence[bytes | None], classes: int | None = None) -> Floats:
    """Returns a row for each vector, with NaN for the classes that its version did not have."""
    held = [each or b"" for each in vectors]
    size = max(map(len, held), default=0) if classes is None else classes * _DOUBLE.itemsize
    padding = np.full(size // _DOUBLE.itemsize, np.nan, _DOUBLE).tobytes()
    whole = b"".join(each if len(each) == size else (each + padding)[:size] for each in held)
    return np.frombuffer(whole, _DOUBLE).reshape(len(held), size // _DOUBLE.itemsize).astype(np.float64)


def by_name(names: Sequence[str], vector: bytes) -> dict[str, float]:
    """A model may have more names than the case's version had."""
    return dict(zip(names, np.frombuffer(vector, _DOUBLE).tolist(), strict=False))


class _Element(TypeDecorator[float]):
    impl = LargeBinary
    cache_ok = True

    def process_bind_param(self, value: float | None, dialect: Dialect) -> bytes | None:
        return None if value is None else struct.pack(">d", value)

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> float | None:
        return struct.unpack(">d", value)[0] if value else None


def element(vector: ColumnElement[Any], index: int) -> ColumnElement[float]:
    """SQL can compare it and order by it, but not add it up."""
    return func.substr(vector, index * _DOUBLE.itemsize + 1, _DOUBLE.itemsize, type_=_Element())


def has_element(vector: ColumnElement[Any], index: int) -> ColumnElement[bool]:
    return func.length(vector) > index * _DOUBLE.itemsize
