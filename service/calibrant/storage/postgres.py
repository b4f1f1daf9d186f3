"""PostgreSQL connections that give up on a hung server, and keep no state from one transaction to the next.

A pooler such as PgBouncer may run each transaction in another session. So every setting and lock here lasts
for one transaction, and travels with its BEGIN, which costs no further round trip.
"""

import math
import time
from collections.abc import Callable
from typing import Any, Self, TypeVar

import psycopg
from psycopg.abc import PQGen
from psycopg.pq import TransactionStatus
from psycopg.waiting import Ready
from sqlalchemy import URL, Engine, ExceptionContext, create_engine, event

from calibrant.storage.timeouts import Timeouts

T = TypeVar("T")

# Writers that overlap add to different rollup rows, or they would commit one at a time. Each takes the
# lowest free shard, so there are no more rows to read than there were writers at once.
_SHARDS = 16
_LOCK_SPACE = 0x43414C49  # any number that other users of advisory locks will not pick
_ALL_WRITERS = -1  # the lock that each writer shares; those from 0 up are the shards
_FREE_SHARD = " ".join(
    [
        "CASE",
        *(f"WHEN pg_try_advisory_xact_lock({_LOCK_SPACE}, {n}) THEN {n}" for n in range(_SHARDS)),
        f"ELSE mod(pg_backend_pid(), {_SHARDS}) END",
    ]
)
# PostgreSQL ends the transaction of a writer that froze or lost its network, and so frees its rows.
_ABANDONED_SECONDS = 30
_READ_ONLY_STATE = "25006"


def begin_read(timeouts: Timeouts) -> str:
    return _begin("REPEATABLE READ", lock_timeout=timeouts.lock, statement_timeout=timeouts.statement)


def begin_write(timeouts: Timeouts, *, alone: bool) -> str:
    """The statement returns the transaction's shard."""
    begin = _begin(
        "READ COMMITTED",
        # Other writers queue behind one that waits to be alone, so it steps aside before they time out.
        lock_timeout=timeouts.lock / 2 if alone else timeouts.lock,
        statement_timeout=timeouts.statement,
        idle_in_transaction_session_timeout=_ABANDONED_SECONDS,
    )
    lock = "pg_advisory_xact_lock" if alone else "pg_advisory_xact_lock_shared"
    return f"{begin}; SELECT {_FREE_SHARD} FROM {lock}({_LOCK_SPACE}, {_ALL_WRITERS})"


def _begin(isolation: str, **seconds: float | None) -> str:
    settings = (f"; SET LOCAL {name} = {limit * 1000:.0f}" for name, limit in seconds.items() if limit)
    return f"BEGIN ISOLATION LEVEL {isolation}{''.join(settings)}"


class _Silence(psycopg.OperationalError):
    """Ends a wait for a server that has hung."""


class _Watch:
    """Decides, for all of an engine's connections, when a wait has become a hang."""

    def __init__(self, timeouts: Timeouts) -> None:
        self._timeouts = timeouts
        self.answered_at = time.monotonic()  # on any connection
        self._begin_failed_at = -math.inf
        self.connect: Callable[[], psycopg.Connection[Any]]

    def check(self, waiting_since: float, *, in_transaction: bool, ending: bool) -> None:
        """A server asks something several times a second, which tells a slow statement from a hang."""
        now, answer, statement = time.monotonic(), self._timeouts.answer, self._timeouts.statement
        if now - waiting_since <= answer:
            return
        if not in_transaction:
            self._begin_failed_at = now
        elif statement is None:
            if now - self.answered_at < answer or self._answers_another_connection():
                return
        else:
            others_fare_well = now - self.answered_at < answer and self._begin_failed_at < waiting_since
            if others_fare_well and not ending and now - waiting_since <= statement + answer:
                return
        raise _Silence(f"PostgreSQL gave no answer for {answer:g} seconds or more")

    def _answers_another_connection(self) -> bool:
        """A command has no other traffic to go by, and its statements may take as long as they need."""
        try:
            self.connect().close()
        except (psycopg.errors.ConnectionTimeout, _Silence):
            return False
        except psycopg.OperationalError:
            pass  # a refusal, as for too many connections, is an answer too
        self.answered_at = time.monotonic()
        return True


class _WatchedConnection(psycopg.Connection[Any]):
    """libpq limits only connecting. TCP cannot notice a frozen server, whose kernel still acknowledges."""

    watch: _Watch
    _ending = False

    def commit(self) -> None:
        self._ending = True
        super().commit()

    def rollback(self) -> None:
        self._ending = True
        super().rollback()

    def wait(self, gen: PQGen[T], *args: Any, **kwargs: Any) -> T:
        try:
            return super().wait(self._watched(gen), *args, **kwargs)
        except _Silence:
            self.pgconn.finish()
            raise

    def _watched(self, steps: PQGen[T]) -> PQGen[T]:
        """psycopg resumes this whenever the socket is ready, and ten times a second while it is not."""
        in_transaction = self.pgconn.transaction_status != TransactionStatus.IDLE
        self._ending &= in_transaction
        waiting_since = time.monotonic()
        try:
            wanted = next(steps)
            while True:
                ready = yield wanted
                if ready:
                    waiting_since = time.monotonic()
                    if ready != Ready.W:
                        self.watch.answered_at = waiting_since
                else:
                    self.watch.check(waiting_since, in_transaction=in_transaction, ending=self._ending)
                wanted = steps.send(ready)
        except StopIteration as finished:
            result: T = finished.value
            return result


class _LastResultCursor(psycopg.Cursor[Any]):
    """Of several statements sent together, SQLAlchemy would see only the first one's result."""

    def execute(self, *args: Any, **kwargs: Any) -> Self:
        super().execute(*args, **kwargs)
        while self.nextset():
            pass
        return self


def postgres_engine(url: URL, timeouts: Timeouts) -> Engine:
    engine = create_engine(
        url,
        hide_parameters=True,
        isolation_level="AUTOCOMMIT",  # Database begins each transaction itself
        client_encoding="utf8",
        pool_size=6,
        max_overflow=6,
        pool_timeout=timeouts.lock,
    )
    watch = _Watch(timeouts)

    @event.listens_for(engine, "do_connect")
    def connect(_dialect: object, _record: object, args: Any, options: Any) -> _WatchedConnection:
        patient = options | {"connect_timeout": math.ceil(timeouts.answer)}
        watch.connect = lambda: connect(None, None, args, patient)
        connection = _WatchedConnection.connect(
            *args, **options, autocommit=True, cursor_factory=_LastResultCursor
        )
        connection.watch = watch
        # A prepared statement belongs to a session. A pooler gives itself away by making up a process id.
        if connection.execute("SELECT pg_backend_pid()").fetchone() != (connection.info.backend_pid,):
            connection.prepare_threshold = None
        return connection

    @event.listens_for(engine, "handle_error")
    def reconnect_if_read_only(context: ExceptionContext) -> None:
        """A session stays read-only after its database stops being so, and after a failover."""
        if getattr(context.original_exception, "sqlstate", None) == _READ_ONLY_STATE:
            context.is_disconnect = True

    return engine
