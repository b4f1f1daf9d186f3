"""Working data kept on disk between two passes, so that memory does not depend on a file's size."""

import pickle
import tempfile
from collections.abc import Iterator, Sequence
from hashlib import blake2b
from typing import Generic, Self, TypeVar

import numpy as np

from calibrant.domain.arrays import Ints
from calibrant.errors import Unavailable

T = TypeVar("T")

# Big-endian, so that sorting the bytes sorts by id and then by row. At 128 bits, no two ids share a hash.
_ENTRY = np.dtype([("id", "V16"), ("row", ">u8"), ("input", ">i8")])
_ENTRIES_AT_ONCE = 65_536


class _ScratchFile:
    """It has no name, so only this process can reach it, and it goes however the process ends."""

    def __enter__(self) -> Self:
        self._file = tempfile.TemporaryFile(buffering=0)
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def _append(self, content: bytes) -> None:
        try:
            while content:
                content = content[self._file.write(content) :]
        except OSError as error:
            raise Unavailable(
                f"Cannot write to {tempfile.gettempdir()}: {error.strerror}. Make room, or set TMPDIR."
            ) from None


class Spool(_ScratchFile, Generic[T]):
    """Add every chunk, then read them back in order."""

    chunks = 0

    def add(self, chunk: T) -> None:
        self._append(pickle.dumps(chunk, pickle.HIGHEST_PROTOCOL))
        self.chunks += 1

    def __iter__(self) -> Iterator[T]:
        self._file.seek(0)
        with open(self._file.fileno(), "rb", closefd=False) as buffered:
            for _ in range(self.chunks):
                yield pickle.load(buffered)


class RepeatedIds(_ScratchFile):
    """Finds an id that a file gives to two different inputs."""

    def add(self, ids: Sequence[str], rows: Ints, input_digests: Sequence[int]) -> None:
        entries = np.empty(len(ids), _ENTRY)
        entries["id"] = [blake2b(text.encode(), digest_size=16).digest() for text in ids]
        entries["row"], entries["input"] = rows, input_digests
        self._append(entries.tobytes())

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
