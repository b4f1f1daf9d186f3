"""How long to wait for the database, and what to do with the queue that forms behind a wait that failed."""

import threading
import time
from typing import NamedTuple

from calibrant.errors import Unavailable


class Contended(Exception):
    """Another writer held the lock or made the row first. `Database.write` retries until its deadline."""


class Timeouts(NamedTuple):
    """All are in seconds."""

    lock: float  # for a lock that another PostgreSQL transaction holds
    answer: float  # for a database that says nothing, or for SQLite's write lock
    statement: float | None  # for one statement on a PostgreSQL that answers other connections meanwhile
    cooldown: float  # after any of these has run out, further transactions fail at once for this long


# A request gets its 503 within 15 seconds. A contested row can cost two waits for a lock, one after another.
FOR_SERVERS = Timeouts(lock=6, answer=10, statement=60, cooldown=1)
# A migration or a check of every case takes as long as it takes.
FOR_COMMANDS = Timeouts(lock=30, answer=30, statement=None, cooldown=0)


class CircuitBreaker:
    """Fails the requests queued behind a timeout at once, or each would wait its own turn to time out.

    A silent database stops every thread. While it answers others, a timeout stops only the thread that met
    it, and so only that thread's queue.
    """

    def __init__(self, timeouts: Timeouts) -> None:
        self._cooldown = timeouts.cooldown
        self._slow = timeouts.lock / 3  # a failure that took this long was a timeout; a refusal is quick
        self.answered_at = time.monotonic()  # when a read last began
        self._open: dict[int | None, tuple[float, str, str, object]] = {}  # by thread; None is all of them

    def note(self, error: Unavailable, started: float) -> None:
        now = time.monotonic()
        if now - started > self._slow:
            key = None if now - self.answered_at > self._slow else threading.get_ident()
            still_open = {other: entry for other, entry in self._open.items() if entry[0] > now}
            self._open = still_open | {key: (now + self._cooldown, error.detail, error.code, error.value)}

    def check(self) -> None:
        for key, (until, detail, code, cause) in self._open.items():
            if until > time.monotonic() and key in (None, threading.get_ident()):
                raise Unavailable(detail, code=code, value=cause)
