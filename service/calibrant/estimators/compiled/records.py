"""The stored form of a compiled estimator: arrays of records, as docs/arrays.md describes them.

It holds plain trees and not the kernel's packed nodes, so the kernel may change while stored versions stay.
"""

import hashlib
import struct
from typing import NamedTuple

import numpy as np

from calibrant.errors import InvalidInput

MAGIC = b"CALARRAY"
LEAF, NUMBER_SPLIT, CATEGORY_SPLIT = range(3)
NO_TABLE = -1

_HEADER = struct.Struct("<8sI32s")  # the magic, the format, and the SHA-256 of all that follows
# For each format, the estimator's key and the length of each array. Format 2 adds those of many classes.
_CONTENTS = {1: struct.Struct("<32s8I"), 2: struct.Struct("<32s10I")}
_FIRST_ARRAYS = 8


class Records(NamedTuple):
    """A count in a record claims that many of the next records of another array."""

    members: np.ndarray
    columns: np.ndarray
    steps: np.ndarray  # for each member, those of its columns and then its own
    tables: np.ndarray  # their sizes
    numbers: np.ndarray  # the tables, end to end
    trees: np.ndarray  # their sizes
    nodes: np.ndarray
    goes_right: np.ndarray  # for each category split, a flag for each code
    classes: np.ndarray  # a record for each member, or none if there are two classes
    vectors: (
        np.ndarray
    )  # of a number for each class: a member's start, then its columns' weights or its leaves


DTYPES: dict[str, np.dtype] = {
    "members": np.dtype(
        [("columns", "<u4"), ("trees", "<u4"), ("steps", "<u4"), ("in_float32", "u1"),
         ("start", "<f8"), ("weight", "<f8")]
    ),
    "columns": np.dtype([("feature", "<u4"), ("steps", "<u4"), ("weight", "<f8")]),
    "steps": np.dtype([("op", "u1"), ("table", "<i4"), ("a", "<f8"), ("b", "<f8")]),
    "tables": np.dtype("<u4"),
    "numbers": np.dtype("<f8"),
    "trees": np.dtype("<u4"),
    "nodes": np.dtype(
        [("kind", "u1"), ("gaps_go_left", "u1"), ("column", "<u4"), ("left", "<u4"), ("right", "<u4"),
         ("visits", "<u4"), ("number", "<f8")]
    ),
    "goes_right": np.dtype("u1"),
    "classes": np.dtype([("count", "u1"), ("link", "u1"), ("vectors", "<u4")]),
    "vectors": np.dtype("<f8"),
}  # fmt: skip
# The first three bound the seconds that a load takes; together all stay below a database's 1 GB a value.
MOST = {
    "members": 1 << 10,
    "columns": 1 << 18,
    "steps": 1 << 20,
    "tables": 1 << 18,
    "numbers": 1 << 22,
    "trees": 1 << 20,
    "nodes": 1 << 25,
    "goes_right": 1 << 25,
    "classes": 1 << 10,
    "vectors": 1 << 23,
}


class BadArrays(InvalidInput):
    code = "invalid_estimator"

    def __init__(self, fault: str) -> None:
        super().__init__(f"The estimator's arrays cannot be used: {fault}. Train or register it again.")
        self.fault = fault


def require(holds: object, fault: str) -> None:
    """Takes a truth value or an array of them."""
    if not np.all(holds):  # type: ignore[call-overload]
        raise BadArrays(fault)


def to_bytes(records: Records, key: str) -> bytes:
    """Two classes are written in format 1, which servers of every release read."""
    written, arrays = (2, records[:]) if len(records.classes) else (1, records[:_FIRST_ARRAYS])
    contents = _CONTENTS[written].pack(bytes.fromhex(key), *map(len, arrays))
    body = b"".join([contents, *map(np.ndarray.tobytes, arrays)])
    return _HEADER.pack(MAGIC, written, hashlib.sha256(body).digest()) + body


def from_bytes(blob: bytes, key: str) -> Records:
    """Returns views of `blob`, so no stated size is ever allocated. Their contents are still unchecked."""
    require(len(blob) >= _HEADER.size and blob.startswith(MAGIC), "they do not begin with Calibrant's header")
    _, found, checksum = _HEADER.unpack_from(blob)
    require(found in _CONTENTS, f"they are in format {found}, and this release reads formats 1 and 2")
    at = _HEADER.size + _CONTENTS[found].size
    require(len(blob) >= at, "their header is cut off")
    own_key, *lengths = _CONTENTS[found].unpack_from(blob, _HEADER.size)
    sizes = dict.fromkeys(Records._fields, 0) | dict(zip(Records._fields, lengths, strict=False))
    for name, size in sizes.items():
        require(size <= MOST[name], f"they have more than {MOST[name]:,} {name}")
    whole = at + sum(size * DTYPES[name].itemsize for name, size in sizes.items())
    require(len(blob) == whole, "their length is not the one that they state")
    require(hashlib.sha256(memoryview(blob)[_HEADER.size :]).digest() == checksum, "their checksum is wrong")
    require(own_key.hex() == key, "they were made for another estimator or other features")
    arrays = []
    for name, size in sizes.items():
        arrays.append(np.frombuffer(blob, DTYPES[name], size, at))
        at += arrays[-1].nbytes
    return Records(*arrays)
