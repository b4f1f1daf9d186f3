"""One writer at a time on a SQLite file, among threads and processes, through the end of its checkpoint.

SQLite frees its own lock before the checkpoint that follows a commit. Before 3.51.3, a write that overlaps
another connection's checkpoint can lose commits (https://sqlite.org/wal.html#walresetbug), and Python uses
whichever SQLite the system has.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import portalocker

from calibrant.errors import database_unavailable
from calibrant.storage.timeouts import Contended

POLL_SECONDS = 0.003
# Another worker's group of predictions takes about a millisecond, so the first tries come sooner.
_FIRST_PAUSE_SECONDS, _PAUSE_GROWTH = 0.0001, 1.15

_IF_FREE = portalocker.LOCK_EX | portalocker.LOCK_NB


class WriteLock:
    def __init__(self, database_file: Path) -> None:
        # A file of its own: closing any handle on the database would drop SQLite's locks on it.
        self._path = f"{database_file.resolve()}-lock"
        # It stays open, so that a server which has run out of file descriptors can still write.
        self._handle: int | None = None
        self._among_threads = threading.Lock()

    @contextmanager
    def hold(self, deadline: float) -> Iterator[None]:
        """Raises Contended if another writer still has it at the deadline, in `time.monotonic` seconds."""
        if not self._among_threads.acquire(timeout=max(deadline - time.monotonic(), 0)):
            raise Contended
        try:
            handle, pause = self._open(), _FIRST_PAUSE_SECONDS
            while not _try_lock(handle):
                if time.monotonic() > deadline:
                    raise Contended
                time.sleep(pause)
                pause = min(pause * _PAUSE_GROWTH, POLL_SECONDS)
            try:
                yield
            finally:
                portalocker.unlock(handle)
        finally:
            self._among_threads.release()

    def close(self) -> None:
        with self._among_threads:
            if self._handle is not None:
                os.close(self._handle)
                self._handle = None

    def _open(self) -> int:
        if self._handle is None:
            try:
                # Reading is enough to lock it, so one that root made does not shut the service out.
                self._handle = os.open(self._path, os.O_RDONLY | os.O_CREAT, 0o644)
            except OSError as error:
                raise database_unavailable(str(error)) from None
        return self._handle


def _try_lock(handle: int) -> bool:
    try:
        portalocker.lock(handle, _IF_FREE)
    except portalocker.AlreadyLocked:
        return False
    return True
