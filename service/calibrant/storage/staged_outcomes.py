"""Storing a large request of outcomes on SQLite, whose one writer predictions cannot wait for.

One commit stages the request's steps. From then on it is certain to be stored, in a short transaction for
each step. Meanwhile readers wait, and if the steps stop, as after a kill, a reader takes the rest itself.
So nobody sees part of a request.
"""

import logging
import shutil
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic_core import from_json, to_json
from sqlalchemy import delete, select

from calibrant.domain.model import Model
from calibrant.errors import Unavailable
from calibrant.schemas.outcomes import OutcomeCounts
from calibrant.storage import bulk, idempotency, registry
from calibrant.storage.database import Connection, Damaged, Database
from calibrant.storage.ledger import Held, Ledger, OutcomePlan
from calibrant.storage.outcome_steps import Observation, lock_cases, plan_step
from calibrant.storage.tables import staged_outcomes

_log = logging.getLogger(__name__)

_POLL_SECONDS, _STALLED_SECONDS = 0.01, 1
_ROOM_BYTES = 256 << 20
_FIRST = select(staged_outcomes).order_by(*staged_outcomes.primary_key).limit(1)


class _Step(NamedTuple):
    model_id: int
    received_at: int
    step: int
    key: str
    observations: str


class StagedOutcomes:
    """One process's dealings with the staged steps of a database."""

    def __init__(self, database: Database) -> None:
        self._database, self._unguarded = database, database.unguarded()
        self.turn = threading.RLock()  # held by the thread that takes steps, or watches another process do so
        self._seen: tuple[object, float] = (None, 0.0)  # the next step, and since when
        self._logged: object = None

    def has_room(self) -> bool:
        """Steps that a full disk stops keep readers out, so a disk that is nearly full gets none."""
        return shutil.disk_usage(Path(str(self._database.url.database)).resolve().parent).free > _ROOM_BYTES

    def stage(
        self,
        connection: Connection,
        model_id: int,
        key: str,
        received_at: int,
        steps: Sequence[Sequence[Observation]],
    ) -> None:
        """The steps add their counts to the reply that `key` has."""
        rows = [
            _Step(model_id, received_at, number, key, to_json(list(map(tuple, step))).decode())
            for number, step in enumerate(steps)
        ]
        bulk.insert_absent(connection, staged_outcomes, _Step._fields, rows)

    def finish(self, model: Model, key: str, held: dict[str, Held] | None = None) -> OutcomeCounts | None:
        """Takes a request's steps and returns its counts. `held` saves reading its cases again."""
        while True:
            with self._unguarded.read() as snapshot:
                row = snapshot.execute(_FIRST.filter_by(model_id=model.id, key=key)).first()
                if row is None:
                    found = idempotency.recall(snapshot, model.id, key)
                    return found and OutcomeCounts.model_validate_json(found[1])
            self._take(model, _Step(*row), held)

    def is_under_way(self, connection: Connection) -> bool:
        return connection.exec_driver_sql("SELECT 1 FROM staged_outcomes LIMIT 1").first() is not None

    def wait(self) -> bool:
        """Returns False if damage stops the steps, since it must not shut out other models and its repair."""
        with self.turn:
            while True:
                with self._unguarded.read() as snapshot:
                    if (row := snapshot.execute(_FIRST).first()) is None:
                        return True
                step = _Step(*row)
                if (place := step[:3]) != self._seen[0]:
                    self._seen = place, time.monotonic()
                if time.monotonic() - self._seen[1] < _STALLED_SECONDS:
                    time.sleep(_POLL_SECONDS)
                    continue
                try:
                    with self._unguarded.read() as snapshot:
                        models = [each for each in registry.list_models(snapshot) if each.id == step.model_id]
                    for model in models:  # none, if it was deleted a moment ago
                        self.finish(model, step.key)
                except Exception as error:
                    if isinstance(error, Unavailable) and not isinstance(error, Damaged):
                        raise
                    if place != self._logged:
                        self._logged = place
                        _log.exception("A request of outcomes is stored in part. Run: calibrant db check")
                    return False

    def _take(self, model: Model, step: _Step, held: dict[str, Held] | None) -> None:
        observations = list(map(Observation._make, from_json(step.observations)))

        def plan(connection: Connection, known: dict[str, Held] | None) -> tuple[OutcomePlan, OutcomeCounts]:
            cases = lock_cases(connection, model, observations) if known is None else known
            return plan_step(connection, model, observations, cases, step.received_at)

        with self._unguarded.read() as snapshot:
            prepared = [plan(snapshot, held)]

        def store(connection: Connection) -> None:
            if not connection.execute(delete(staged_outcomes).filter_by(**step._asdict())).rowcount:
                return  # another process was first
            changes, counts = prepared.pop() if prepared else plan(connection, None)  # afresh after a race
            Ledger(connection, model.id).set_outcomes(changes)
            if earlier := idempotency.recall(connection, model.id, step.key):
                counts += OutcomeCounts.model_validate_json(earlier[1])
                idempotency.change_reply(connection, model.id, step.key, counts.model_dump_json())

        self._database.write(store)
