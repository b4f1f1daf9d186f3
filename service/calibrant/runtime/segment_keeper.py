"""A server's background work on segments: reviewing who has the places, and backfilling newcomers."""

import time

from calibrant.operations.maintenance.segments import backfill_some, forget_all_unused, review_places
from calibrant.storage import registry, segments, tagged_cases
from calibrant.storage.database import Database

_BACKFILL_SECONDS = 0.5  # of each turn; a shutdown waits for the turn to end
_REST_FACTOR = 50  # a review is followed by a rest this many times as long, so it hardly slows serving
_LONGEST_REST_SECONDS = 3600


class SegmentKeeper:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._started = False
        self._reviewed: object = None  # what the database held at the last review
        self._rest_until = 0.0

    def run_once(self) -> None:
        if not self._started:
            self._started = True
            with self._database.read() as connection:
                models = registry.list_models(connection)
            for model in models:
                forget_all_unused(self._database, model.id)
        with self._database.read() as connection:
            crowded = segments.crowded_models(connection)
            held = [len(segments.monitored(connection, model_id)) for model_id in crowded]
            state = (tagged_cases.newest_seq(connection), held)
        started = time.monotonic()
        if state != self._reviewed and started >= self._rest_until:
            try:
                for model_id in crowded:
                    review_places(self._database, model_id)
                self._reviewed = state
            finally:
                now = time.monotonic()
                self._rest_until = now + min(_REST_FACTOR * (now - started), _LONGEST_REST_SECONDS)
        deadline = time.monotonic() + _BACKFILL_SECONDS
        for model_id in crowded:
            while backfill_some(self._database, model_id) and time.monotonic() < deadline:
                pass
