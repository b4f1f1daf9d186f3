"""A number for each class of a case, kept as little-endian doubles in the order of the model's classes."""

from collections.abc import Sequence

import numpy as np

from calibrant.domain.arrays import Floats

_DOUBLE = np.dtype("<f8")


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
    return np.frombuffer(whole, _DOUBLE).reshape(len(held), size // _DOUBLE.itemsize)
