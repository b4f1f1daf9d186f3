"""Backing up a SQLite database while it is being served."""

import os
import tempfile
from pathlib import Path

from calibrant.errors import Conflict, InvalidInput
from calibrant.schemas.care import Backup
from calibrant.storage import sqlite_file
from calibrant.storage.database import Database


def back_up(database: Database, path: Path) -> Backup:
    """The file appears whole or not at all, readable by its owner alone."""
    if not database.is_sqlite:
        raise InvalidInput(
            "db backup copies SQLite. For PostgreSQL use pg_dump --format=custom, or its host's snapshots."
        )
    _require_free(path)
    try:
        descriptor, name = tempfile.mkstemp(prefix=".calibrant-", suffix=".part", dir=path.parent)
    except OSError as error:
        raise InvalidInput(f"Cannot write in {path.absolute().parent}: {error.strerror}.") from None
    unfinished = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            sqlite_file.copy_into(database, unfinished)
            os.fsync(file)
        _require_free(path)
        unfinished.rename(path)
    finally:
        unfinished.unlink(missing_ok=True)
    return Backup(path=str(path), bytes=path.stat().st_size)


def _require_free(path: Path) -> None:
    if os.path.lexists(path):
        raise Conflict("A backup never replaces anything. Name a file that does not exist.", value=str(path))
