"""The dataset hash: SHA-256 of the values, whatever the format, the order of columns and the spelling."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum
from itertools import chain, islice
from typing import Generic, Protocol, TypeVar

from calibrant.errors import InvalidInput
from calibrant.values.names import name_key


class Reading(IntEnum):
    """A column that no fit could use must still hash, so each reading gives way to the next."""

    NUMBERS = 0  # hashed as 8 bytes each, and the others as a Python list
    TIMES = 1
    CATEGORIES = 2
    STORED = 3


class _Chunk(Protocol):
    def canonical(self, name: str, reading: Reading, is_chunk: bool) -> bytes: ...


Chunk = TypeVar("Chunk", bound=_Chunk)


class DatasetDigest(Generic[Chunk]):
    """Takes a file chunk by chunk. `read` starts the chunks again, for a reading that fails late.

    It is None where the first chunk is the whole table.
    """

    def __init__(self, names: Iterable[str], read: Callable[[], Iterator[Chunk]] | None) -> None:
        self._read, self._chunks = read, 0
        self._columns = {name: (Reading.NUMBERS, hashlib.sha256()) for name in sorted(names, key=name_key)}

    def add(self, chunk: Chunk) -> Chunk:
        for name in self._columns:
            self._add(name, [chunk], self._chunks, chunk)
        self._chunks += 1
        return chunk

    def _add(self, name: str, chunks: Iterable[Chunk], start: int, last: Chunk) -> None:
        reading, digest = self._columns[name]
        try:
            for place, chunk in enumerate(chunks, start):
                digest.update((b", " if place else b"[") if reading else b"")
                digest.update(chunk.canonical(name, reading, self._read is not None))
        except InvalidInput:
            self._columns[name] = Reading(reading + 1), hashlib.sha256()
            earlier = islice(self._read(), self._chunks) if self._read and self._chunks else ()
            self._add(name, chain(earlier, [last]), 0, last)

    def hexdigest(self) -> str:
        whole = hashlib.sha256()
        for name, (reading, unfinished) in self._columns.items():
            digest = unfinished.copy()
            digest.update(b"]" if reading else b"")
            whole.update(f"{name_key(name)}\0".encode() + digest.digest())
        return whole.hexdigest()
