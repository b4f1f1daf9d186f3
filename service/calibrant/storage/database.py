"""Transactions on SQLite or PostgreSQL, with the database's failures turned into the service's errors."""

import copy
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self, TypeVar

from sqlalchemy import Connection
from sqlalchemy import exc as sql_errors

from calibrant.errors import CalibrantError, NotFound, Unavailable, database_unavailable
from calibrant.storage.engines import parse_url, sqlite_engine
from calibrant.storage.sqlite_lock import POLL_SECONDS, WriteLock
from calibrant.storage.timeouts import FOR_COMMANDS, CircuitBreaker, Contended, Timeouts

if TYPE_CHECKING:
    from calibrant.storage.staged_outcomes import StagedOutcomes

__all__ = ["Connection", "Contended", "Damaged", "Database", "WriteFailure", "shard_of"]

T = TypeVar("T")

_PAUSE_SECONDS = 3 * POLL_SECONDS
_CHECKPOINT_TRIES = 20
_SECONDS_IF_FREE = 0.2
_RETRIED_STATES = ("40001", "40P01")  # serialization failure, deadlock
_FOREIGN_KEY_STATE = "23503"
_LOCK_TIMEOUT_STATE = "55P03"


class Damaged(Unavailable):
    """SQLite found its file malformed; `value` has its words."""


class _MustWait(Exception):
    """Rolls back a write that would overlap a staged request of outcomes."""


class WriteFailure(NamedTuple):
    at: float  # in `time.monotonic` seconds
    detail: str
    cause: object


def shard_of(connection: Connection) -> int:
    """Which rows of sums this write transaction adds to. SQLite has one writer, and so one shard."""
    shard: int = connection.info.get("shard", 0)
    return shard


class Database:
    """Use `storage.schema.open_database`, which also checks the schema."""

    def __init__(self, url: str, timeouts: Timeouts = FOR_COMMANDS) -> None:
        self.url = parse_url(url)
        self.is_sqlite = self.url.drivername == "sqlite"
        if self.is_sqlite:
            self._writer = sqlite_engine(self.url, writer=True)
            self._reader = sqlite_engine(self.url, writer=False)
            self._write_lock = WriteLock(Path(str(self.url.database)))
            self._begin_read = "BEGIN"
        else:
            from calibrant.storage import postgres  # psycopg is slow to import

            self._writer = self._reader = postgres.postgres_engine(self.url, timeouts)
            self._begin_read = postgres.begin_read(timeouts)
            self._begin_write = postgres.begin_write(timeouts, alone=False)
            self._begin_alone = postgres.begin_write(timeouts, alone=True)
        self._timeouts = timeouts
        self.breaker = CircuitBreaker(timeouts)
        self._failures: list[WriteFailure] = []  # a list, so that an unguarded view shares it
        self._kept_writer: list[Connection] = []  # on SQLite, between writes; a view shares this too
        self.keeps_old_pages = False  # until `drop_old_pages` succeeds
        self.staged: StagedOutcomes | None = None  # on SQLite, once the schema is known to be current

    @property
    def write_failure(self) -> WriteFailure | None:
        """The latest that was the database's fault."""
        return self._failures[0] if self._failures else None

    def unguarded(self) -> Self:
        """Returns a view that never waits for staged outcomes, for serving, which reads no labels."""
        view = copy.copy(self)
        view.staged = None
        return view

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Yields a connection whose queries all see one snapshot, with no request stored in part."""
        self.breaker.check()
        started, staged = time.monotonic(), self.staged
        try:
            while True:
                with self._reader.connect() as connection:
                    connection.exec_driver_sql(self._begin_read)
                    self.breaker.answered_at = time.monotonic()
                    if not (staged and staged.is_under_way(connection)):
                        yield connection
                        return
                staged = staged if staged.wait() else None
        except (sql_errors.DBAPIError, sql_errors.TimeoutError) as error:
            raise self._failure(error, started) from None

    def write(self, work: Callable[[Connection], T], *, alone: bool = False) -> T:
        """Runs `work` in a transaction and commits. It runs again after a race, so it must only do SQL.

        With `alone`, no other write overlaps it, nor does a staged request of outcomes. Keep such work short.
        """
        self.breaker.check()
        started, staged = time.monotonic(), self.staged if alone else None
        while True:
            deadline = started + self._timeouts.answer
            try:
                if self.is_sqlite:
                    return self._write_sqlite(work, deadline, staged)
                return self._write_postgres(work, alone=alone)
            except _MustWait:
                staged = staged if staged and staged.wait() else None
                started = time.monotonic()
            except (Contended, sql_errors.DBAPIError, sql_errors.TimeoutError) as error:
                again = _lost_a_race(error) or (alone and _state(error) == _LOCK_TIMEOUT_STATE)
                if not again or time.monotonic() > deadline:
                    raise self._failure(error, started, writing=True) from None

    def write_if_free(self, work: Callable[[Connection], object]) -> bool:
        """For what only saves later work. Returns False where `write` would wait for a locked SQLite."""
        if not self.is_sqlite:
            self.write(work)
            return True
        deadline = time.monotonic() + _SECONDS_IF_FREE
        while time.monotonic() < deadline:
            try:
                self._write_sqlite(work, deadline, None)
            except (Contended, sql_errors.DBAPIError) as error:
                if not _lost_a_race(error):
                    break
            else:
                return True
        return False

    def _write_sqlite(
        self, work: Callable[[Connection], T], deadline: float, staged: "StagedOutcomes | None"
    ) -> T:
        with self._sqlite_writer(deadline) as connection, connection.begin():
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            if staged and staged.is_under_way(connection):
                raise _MustWait
            return work(connection)

    @contextmanager
    def _sqlite_writer(self, deadline: float) -> Iterator[Connection]:
        """Holds the write lock. The connection is kept, as the pool costs a tenth of a small write."""
        with self._write_lock.hold(deadline):
            connection = self._kept_writer.pop() if self._kept_writer else self._writer.connect()
            try:
                yield connection
            except BaseException:
                connection.close()
                raise
            self._kept_writer.append(connection)

    def _write_postgres(self, work: Callable[[Connection], T], *, alone: bool) -> T:
        with self._writer.begin() as connection:
            begin = self._begin_alone if alone else self._begin_write
            connection.info["shard"] = connection.exec_driver_sql(begin).scalar_one()
            return work(connection)

    def _failure(self, error: Exception, started: float, *, writing: bool = False) -> Exception:
        failure = _explained(error)
        if isinstance(failure, Unavailable):
            self.breaker.note(failure, started)
            if writing:
                self._failures[:] = [WriteFailure(time.monotonic(), failure.detail, failure.value)]
        return failure

    def let_others_write(self) -> None:
        """Call between the commits of a long job: writers to SQLite do not queue."""
        if self.is_sqlite:
            time.sleep(_PAUSE_SECONDS)

    def drop_old_pages(self, *, patient: bool = True) -> None:
        """SQLite keeps copies of erased rows until its log is emptied, which a long read can put off."""
        if self.is_sqlite:
            self.keeps_old_pages = True
            with (
                suppress(sql_errors.DBAPIError, Contended),
                self._sqlite_writer(time.monotonic() + self._timeouts.answer * patient) as connection,
                connection.begin(),  # SQLAlchemy's own; SQLite is in no transaction
            ):
                for _ in range(_CHECKPOINT_TRIES if patient else 1):
                    if not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                        self.keeps_old_pages = False
                        return

    def close(self) -> None:
        with suppress(IndexError):
            self._kept_writer.pop().close()
        self._reader.dispose()
        self._writer.dispose()
        if self.is_sqlite:
            self._write_lock.close()


def _state(error: Exception) -> str | None:
    """PostgreSQL's code for the error."""
    return getattr(getattr(error, "orig", None), "sqlstate", None)


def _lost_a_race(error: Exception) -> bool:
    cause = getattr(error, "orig", None)
    if isinstance(cause, sqlite3.OperationalError):
        return getattr(cause, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
    return isinstance(error, Contended) or _state(error) in _RETRIED_STATES


def _explained(error: Exception) -> Exception:
    if _lost_a_race(error):
        return Unavailable("Other writers kept the database busy; try again.", code="database_busy")
    cause = getattr(error, "orig", error)
    if (
        _state(error) == _FOREIGN_KEY_STATE
        or getattr(cause, "sqlite_errorcode", None) == sqlite3.SQLITE_CONSTRAINT_FOREIGNKEY
    ):
        return NotFound("The model has been deleted.", code="model_not_found")
    # Only the first line: PostgreSQL's further ones can quote a row.
    reason = str(cause).partition("\n")[0]
    if _state(error) == _LOCK_TIMEOUT_STATE:
        return database_unavailable("another transaction holds a lock; pg_stat_activity shows which")
    if isinstance(error, sql_errors.IntegrityError | sql_errors.DataError | sql_errors.ProgrammingError):
        # The type alone goes in the detail: the reason can quote a value.
        return CalibrantError(f"The database refused a statement: {type(cause).__name__}.", value=reason)
    if getattr(cause, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_CORRUPT:
        return Damaged("The database file is damaged.", code="database_unavailable", value=reason)
    return database_unavailable(reason)
