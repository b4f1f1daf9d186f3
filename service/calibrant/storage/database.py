"""Transactions on SQLite or PostgreSQL, with the database's failures turned into the service's errors."""

import random
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from sqlalchemy import Connection
from sqlalchemy import exc as sql_errors

from calibrant.errors import CalibrantError, NotFound, Unavailable, database_unavailable
from calibrant.storage.engines import parse_url, postgres_engine, sqlite_engine
from calibrant.storage.sqlite_turns import POLL_SECONDS, TurnNotGiven, Turns

__all__ = ["Connection", "Contended", "Damaged", "Database"]

T = TypeVar("T")

_PATIENCE_SECONDS = 30
_PAUSE_SECONDS = 3 * POLL_SECONDS
_CHECKPOINT_TRIES = 20
_SHARDS = 4
_RETRIED_STATES = ("40001", "40P01")  # serialization failure, deadlock
_FOREIGN_KEY_STATE = "23503"


class Contended(Exception):
    """Another writer made a row that this transaction found absent. `Database.write` starts again."""


class Damaged(Unavailable):
    """SQLite found its file malformed; `value` has its words."""


class Database:
    """Use `storage.schema.open_database`, which also checks the schema."""

    def __init__(self, url: str) -> None:
        self.url = parse_url(url)
        self.is_sqlite = self.url.drivername == "sqlite"
        if self.is_sqlite:
            self._writer = sqlite_engine(self.url, writer=True)
            self._reader = sqlite_engine(self.url, writer=False)
            self._turns = Turns(Path(str(self.url.database)))
        else:
            self._writer = postgres_engine(self.url)
            self._reader = self._writer.execution_options(isolation_level="REPEATABLE READ")
        # Replicas add to different rollup rows, or they would commit one at a time. SQLite does anyway.
        self.shard = 0 if self.is_sqlite else random.SystemRandom().randrange(_SHARDS)
        self.keeps_old_pages = False  # until `drop_old_pages` succeeds

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """One consistent snapshot."""
        try:
            with self._reader.connect() as connection:
                if self.is_sqlite:
                    connection.exec_driver_sql("BEGIN")
                yield connection
        except (sql_errors.DBAPIError, sql_errors.TimeoutError) as error:
            raise _explained(error) from None

    def write(self, work: Callable[[Connection], T]) -> T:
        """Runs `work` in a transaction and commits. It runs again after a race, so it must only do SQL."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                return self._write_sqlite(work, deadline) if self.is_sqlite else self._write_postgres(work)
            except (Contended, TurnNotGiven, sql_errors.DBAPIError, sql_errors.TimeoutError) as error:
                if not _worth_retrying(error):
                    raise _explained(error) from None
            if time.monotonic() > deadline:
                raise Unavailable("Other writers kept the database busy; try again.", code="database_busy")

    def _write_sqlite(self, work: Callable[[Connection], T], deadline: float) -> T:
        with self._turns.take(deadline), self._writer.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            return work(connection)

    def _write_postgres(self, work: Callable[[Connection], T]) -> T:
        with self._writer.begin() as connection:
            return work(connection)

    def let_others_write(self) -> None:
        """Call between the commits of a long job: writers to SQLite do not queue."""
        if self.is_sqlite:
            time.sleep(_PAUSE_SECONDS)

    def drop_old_pages(self, *, patient: bool = True) -> None:
        """SQLite keeps copies of erased rows until its log is emptied, which a long read can put off."""
        if self.is_sqlite:
            self.keeps_old_pages = True
            with (
                suppress(sql_errors.DBAPIError, TurnNotGiven),
                self._turns.take(time.monotonic() + _PATIENCE_SECONDS * patient),
                self._writer.connect() as connection,
            ):
                for _ in range(_CHECKPOINT_TRIES if patient else 1):
                    if not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                        self.keeps_old_pages = False
                        return

    def close(self) -> None:
        self._reader.dispose()
        self._writer.dispose()
        if self.is_sqlite:
            self._turns.close()


def _worth_retrying(error: Exception) -> bool:
    cause = getattr(error, "orig", None)
    if isinstance(cause, sqlite3.OperationalError):
        return cause.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
    return isinstance(error, Contended | TurnNotGiven) or getattr(cause, "sqlstate", None) in _RETRIED_STATES


def _explained(error: Exception) -> Exception:
    cause = getattr(error, "orig", error)
    if (
        getattr(cause, "sqlstate", None) == _FOREIGN_KEY_STATE
        or getattr(cause, "sqlite_errorcode", None) == sqlite3.SQLITE_CONSTRAINT_FOREIGNKEY
    ):
        return NotFound("The model has been deleted.", code="model_not_found")
    # Only the first line: PostgreSQL's further ones can quote a row.
    reason = str(cause).partition("\n")[0]
    if isinstance(error, sql_errors.IntegrityError | sql_errors.DataError | sql_errors.ProgrammingError):
        # The type alone goes in the detail: the reason can quote a value.
        return CalibrantError(f"The database refused a statement: {type(cause).__name__}.", value=reason)
    if getattr(cause, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_CORRUPT:
        return Damaged("The database file is damaged.", code="database_unavailable", value=reason)
    return database_unavailable(reason)
