"""Working data kept on disk between two passes, so that memory does not depend on a file's size."""

import pickle
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from hashlib import blake2b
from typing import IO, Generic, TypeVar

import numpy as np

from calibrant.domain.arrays import Ints
from calibrant.errors import Unavailable

T = TypeVar("T")

# Big-endian, so that sorting the bytes sorts by id and then by row. At 128 bits, no two ids share a hash.
_ENTRY = np.dtype([("id", "V16"), ("row", ">u8"), ("input", ">i8")])
_ENTRIES_AT_ONCE = 65_536


@contextmanager
def scratch_file() -> Iterator[IO[bytes]]:
    """It has no name, so only this process can reach it, and it goes however the process ends."""
    with tempfile.TemporaryFile(buffering=0) as file:
        yield file


def _append(file: IO[bytes], content: bytes) -> None:
    try:
        while content:
            content = content[file.write(content) :]
    except OSError as error:
        raise Unavailable(
            f"Cannot write to {tempfile.gettempdir()}: {error.strerror}. Make room, or set TMPDIR."
        ) from None


class Spool(Generic[T]):
    """Add every chunk, then read them back in order."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._chunks = 0

    def add(self, chunk: T) -> None:
        _append(self._file, pickle.dumps(chunk, pickle.HIGHEST_PROTOCOL))
        self._chunks += 1

    def __len__(self) -> int:
        return self._chunks

    def __iter__(self) -> Iterator[T]:
        self._file.seek(0)
        with open(self._file.fileno(), "rb", closefd=False) as buffered:
            for _ in range(self._chunks):
                yield pickle.load(buffered)


class RepeatedIds:
    """Finds an id that a file gives to two different inputs."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def add(self, ids: Sequence[str], rows: Ints, input_digests: Sequence[int]) -> None:
        entries = np.empty(len(ids), _ENTRY)
        entries["id"] = [blake2b(text.encode(), digest_size=16).digest() for text in ids]
        entries["row"], entries["input"] = rows, input_digests
        _append(self._file, entries.tobytes())

    def conflicting_rows(self) -> tuple[int, int] | None:
        if self._file.tell() == 0:
            return None
        entries = np.memmap(self._file, _ENTRY, "r+")
        entries.view(f"S{_ENTRY.itemsize}").sort()
        for start in range(0, len(entries), _ENTRIES_AT_ONCE):
            part = entries[start : start + _ENTRIES_AT_ONCE + 1]
            clash = (part["id"][1:] == part["id"][:-1]) & (part["input"][1:] != part["input"][:-1])
            if clash.any():
                first, second = part["row"][clash.argmax() :][:2].tolist()
                return first, second
        return None
