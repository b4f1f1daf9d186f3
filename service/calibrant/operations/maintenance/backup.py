"""Backing up a SQLite database while it is being served."""

import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from calibrant.domain import times
from calibrant.errors import Conflict, InvalidInput
from calibrant.schemas.maintenance import Backup
from calibrant.storage import sqlite_file
from calibrant.storage.database import Database


def back_up(database: Database, destination: str) -> Backup:
    """The file appears whole or not at all, readable by its owner alone."""
    if not database.is_sqlite:
        raise InvalidInput(
            "db backup copies SQLite. For PostgreSQL use pg_dump --format=custom, or its host's snapshots."
        )
    path = Path(destination).expanduser()
    is_folder = os.path.basename(destination) in ("", ".") or path.is_dir()  # noqa: PTH119
    if is_folder:
        path /= f"calibrant-{times.to_datetime(times.now()):%Y%m%dT%H%M%SZ}.db"
    _require_free(path)
    try:
        if is_folder:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, name = tempfile.mkstemp(prefix=".calibrant-", suffix=".part", dir=path.parent)
    except OSError as error:
        raise InvalidInput(f"Cannot write in {path.absolute().parent}: {error.strerror}.") from None
    unfinished = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            sqlite_file.copy_into(database, unfinished)
            _flush_to_disk(file.fileno())
        _require_free(path)
        unfinished.rename(path)
    finally:
        unfinished.unlink(missing_ok=True)
    return Backup(path=str(path), bytes=path.stat().st_size)


def _flush_to_disk(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # there, fsync leaves the bytes in the drive's cache
        import fcntl

        with suppress(OSError):  # some file systems cannot do more
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def _require_free(path: Path) -> None:
    if os.path.lexists(path):
        raise Conflict("A backup never replaces anything. Name a file that does not exist.", value=str(path))
