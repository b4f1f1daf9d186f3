"""A server's background work on inputs: keeping their daily summaries up to date."""

import time
from contextlib import suppress

from calibrant.errors import NotFound
from calibrant.operations.monitoring.inputs import summarise_all_inputs
from calibrant.storage import registry
from calibrant.storage.database import Database

_DAYS_A_TURN = 20  # a shutdown waits for the turn to end
# A turn is followed by a rest this many times as long, so it hardly slows serving; less while it catches up.
_REST_FACTOR, _REST_FACTOR_WHEN_BEHIND = 50, 10
_COST_OF_WAITING = 0.1  # beside working, since most of it is for the interpreter, which serving then has
_SHORTEST_REST_SECONDS, _LONGEST_REST_SECONDS = 2, 600


class InputKeeper:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._rest_until = 0.0

    def take_turn(self) -> None:
        if time.monotonic() < self._rest_until:
            return
        started, worked, finished = time.monotonic(), time.thread_time(), True
        try:
            with self._database.read() as connection:
                models = registry.list_models(connection)
            for model in models:
                with suppress(NotFound):  # deleted a moment ago
                    finished &= summarise_all_inputs(self._database, model, _DAYS_A_TURN)
        finally:
            cost = max(time.thread_time() - worked, (time.monotonic() - started) * _COST_OF_WAITING)
            rest = cost * (_REST_FACTOR if finished else _REST_FACTOR_WHEN_BEHIND)
            self._rest_until = time.monotonic() + min(
                max(rest, _SHORTEST_REST_SECONDS), _LONGEST_REST_SECONDS
            )
