"""A server's background work on `keep_cases`: removing old cases and keys a little at a time."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

from calibrant.domain.model import Policy
from calibrant.errors import NotFound
from calibrant.operations.maintenance.retention import expire_keys, remove_old_cases
from calibrant.storage import registry
from calibrant.storage.database import Database

PAUSE_SECONDS = 1
_TURN_SECONDS = 0.25  # a shutdown waits for the turn to end
_REST_SECONDS = 600
_NOTICE_SECONDS = 2  # by then every worker knows of a new policy, and so looks out for removed ids


class CaseKeeper:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._due: dict[tuple[int, Policy], float] = {}
        self._removals: deque[Iterator[object]] = deque()

    def take_turn(self) -> None:
        if not self._removals:
            self._start_those_due()
        deadline = time.monotonic() + _TURN_SECONDS
        while self._removals and time.monotonic() < deadline:
            steps = self._removals.popleft()  # one that fails starts again when it is next due
            with suppress(NotFound, StopIteration):
                next(steps)
                self._removals.append(steps)

    def _start_those_due(self) -> None:
        with self._database.read() as connection:
            models = [each for each in registry.list_models(connection) if each.policy.keep_cases]
        now, known, self._due = time.monotonic(), self._due, {}
        for model in models:
            due = known.get(key := (model.id, model.policy), now + _NOTICE_SECONDS)
            self._due[key] = due if now < due else now + _REST_SECONDS
            if now >= due:
                self._removals.append(remove_old_cases(self._database, model, patient=True))
                self._removals.append(expire_keys(self._database, model, model.policy.keep_cases or 0))
