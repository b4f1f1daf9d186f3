"""Recording outcomes, which may come early, late, twice or corrected."""

import uuid
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from calibrant.domain import times
from calibrant.domain.identity import digest_of
from calibrant.domain.model import Model
from calibrant.errors import Conflict, FieldProblem, InvalidInput, NotFound
from calibrant.schemas.outcomes import Outcome, OutcomeCounts
from calibrant.storage import idempotency
from calibrant.storage.database import Connection, Database
from calibrant.storage.ledger import Held, Ledger, OutcomePlan
from calibrant.storage.outcome_steps import Observation, into_steps, lock_cases, plan_step
from calibrant.storage.staged_outcomes import StagedOutcomes

__all__ = ["REQUEST_KEY_PREFIX", "Observation", "Recorded", "read_observations", "record_outcomes"]

# Marks the keys that `prune` expires. Those of files stay, so that importing one again changes nothing.
REQUEST_KEY_PREFIX = "http:"

# The time of receipt, and what each step changes.
_Plans = tuple[int, Iterable[tuple[OutcomePlan, OutcomeCounts]]]


class Recorded(NamedTuple):
    counts: OutcomeCounts
    replayed: bool  # the idempotency key was known: nothing changed, and the counts are the first reply's


def read_observations(model: Model, outcomes: Sequence[Outcome]) -> list[Observation]:
    """An error's `extra["item"]` is the index of the outcome at fault."""
    observations, classes = [], model.label_reader
    for index, outcome in enumerate(outcomes):
        label = None if outcome.label is None else classes.read(outcome.label)
        if label is None and (outcome.label is not None or outcome.treated is None):
            detail = f"The label must be {classes.accepted()}."
            problems = [FieldProblem("/label", detail)]
            raise InvalidInput(detail, errors=problems, value=outcome.label, extra={"item": index})
        observed_at = times.to_micros(outcome.observed_at) if outcome.observed_at else None
        observations.append(Observation(outcome.id, label, outcome.treated, observed_at))
    return observations


def record_outcomes(
    database: Database, model: Model, observations: Sequence[Observation], idempotency_key: str | None = None
) -> Recorded:
    """Stores all of them or none."""
    key, digest = idempotency_key, digest_of(observations) if idempotency_key else 0
    prepared: list[_Plans] = []
    if database.is_sqlite:
        # Predictions wait for SQLite's one writer, and most of the work can be done before its turn.
        with database.read() as snapshot:
            held, steps, received_at = _read(snapshot, model, observations)
            staged = (
                database.staged if len(steps) > 1 and database.staged and database.staged.has_room() else None
            )
            if not staged:
                prepared.append(
                    (received_at, [plan_step(snapshot, model, each, held, received_at) for each in steps])
                )
        if staged:
            return _record_staged(database, staged, model, key, digest, held, steps, received_at)

    def store(connection: Connection) -> Recorded:
        if key and (earlier := _replay(connection, model, key, digest)):
            return earlier
        ledger, counts = Ledger(connection, model.id), OutcomeCounts()
        # The plans are made afresh after a race.
        received_at, plans = prepared.pop() if prepared else _plan(connection, model, observations)
        for plan, more in plans:
            ledger.set_outcomes(plan)
            counts += more
        if key:
            idempotency.remember(connection, model.id, key, digest, counts.model_dump_json(), received_at)
        return Recorded(counts, replayed=False)

    return database.write(store, alone=database.is_sqlite)  # which waits for any request that is staged


def _read(
    connection: Connection, model: Model, observations: Sequence[Observation]
) -> tuple[dict[str, Held], list[list[Observation]], int]:
    """The time of receipt is read after the rows, so that the later of two racing requests has the later.

    By it, `undo` finds the reports and their idempotency key.
    """
    held = lock_cases(connection, model, observations)
    return held, into_steps(observations, held), times.now()


def _plan(connection: Connection, model: Model, observations: Sequence[Observation]) -> _Plans:
    held, steps, received_at = _read(connection, model, observations)
    return received_at, (plan_step(connection, model, step, held, received_at) for step in steps)


def _record_staged(
    database: Database,
    staged: StagedOutcomes,
    model: Model,
    key: str | None,
    digest: int,
    held: dict[str, Held],
    steps: list[list[Observation]],
    received_at: int,
) -> Recorded:
    name = key or REQUEST_KEY_PREFIX + uuid.uuid4().hex  # another process may have to add up the counts

    def stage(connection: Connection) -> Recorded | None:
        if earlier := _replay(connection, model, name, digest):
            return earlier
        idempotency.remember(
            connection, model.id, name, digest, OutcomeCounts().model_dump_json(), received_at
        )
        staged.stage(connection, model.id, name, received_at, steps)
        return None

    with staged.turn:
        if earlier := database.write(stage, alone=True):
            return earlier
        if (counts := staged.finish(model, name, held)) is None:
            raise NotFound("The model has been deleted.", code="model_not_found")
    return Recorded(counts, replayed=False)


def _replay(connection: Connection, model: Model, key: str, digest: int) -> Recorded | None:
    if (earlier := idempotency.recall(connection, model.id, key)) is None:
        return None
    if earlier[0] != digest:
        raise Conflict(
            "This Idempotency-Key was used for other outcomes. Use a new key for each request.",
            code="idempotency_conflict",
        )
    return Recorded(OutcomeCounts.model_validate_json(earlier[1]), replayed=True)
