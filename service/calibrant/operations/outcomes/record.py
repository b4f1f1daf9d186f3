"""Recording outcomes, which may come early, late, twice or corrected."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from calibrant.domain import times
from calibrant.domain.identity import digest_of
from calibrant.domain.model import Model
from calibrant.domain.outcome import Label, Report, add_report
from calibrant.errors import Conflict, FieldProblem, InvalidInput
from calibrant.schemas.outcomes import Outcome, OutcomeCounts
from calibrant.storage import idempotency, removed_ids
from calibrant.storage.database import Connection, Database
from calibrant.storage.ledger import Ledger, OutcomePlan, Settled, history_from

# Marks the keys that `prune` expires. Those of files stay, so that importing one again changes nothing.
REQUEST_KEY_PREFIX = "http:"


class Observation(NamedTuple):
    """It has a label, a treatment mark or both. No time means the time of receipt."""

    id: str
    label: Label | None
    treated: bool | None = None
    observed_at: int | None = None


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
    digest = digest_of(observations) if idempotency_key else 0
    prepared = []
    if database.is_sqlite:
        # Predictions wait for SQLite's one writer, and most of the work can be done before its turn.
        with database.read() as snapshot:
            prepared.append(_plan(snapshot, model, observations))

    def store(connection: Connection) -> Recorded:
        if idempotency_key and (earlier := idempotency.recall(connection, model.id, idempotency_key)):
            if earlier[0] != digest:
                raise Conflict(
                    "This Idempotency-Key was used for other outcomes. Use a new key for each request.",
                    code="idempotency_conflict",
                )
            return Recorded(OutcomeCounts.model_validate_json(earlier[1]), replayed=True)
        # The plan is made afresh after a race.
        plan, counts, received_at = prepared.pop() if prepared else _plan(connection, model, observations)
        Ledger(connection, model.id).set_outcomes(plan)
        if idempotency_key:
            reply = counts.model_dump_json()
            idempotency.remember(connection, model.id, idempotency_key, digest, reply, received_at)
        return Recorded(counts, replayed=False)

    return database.write(store)


def _plan(
    connection: Connection, model: Model, observations: Sequence[Observation]
) -> tuple[OutcomePlan, OutcomeCounts, int]:
    """Also returns the time of receipt, by which `undo` finds the reports and their idempotency key."""
    ledger = Ledger(connection, model.id)
    held = ledger.lock([observation.id for observation in observations])
    removed = removed_ids.among(connection, model, (each.id for each in observations if each.id not in held))
    # Read after the rows, so that the later of two racing receipts has the later time.
    received_at = times.now()

    def report_of(label: Label | None, treated: bool | None, observed_at: int | None) -> Report:
        return Report(label, treated, received_at if observed_at is None else observed_at, received_at)

    @cache
    def first(label: Label | None, treated: bool | None, observed_at: int | None) -> Settled:
        return ledger.settle([report_of(label, treated, observed_at)])

    changed: dict[str, Settled] = {}
    effects: list[str] = []
    for case_id, label, treated, observed_at in observations:
        if case_id in removed:
            effects.append("too_late")
            continue
        case = held.get(case_id)
        latest = changed.get(case_id) or case
        if latest is None or latest.reports is None:
            changed[case_id], effect = first(label, treated, observed_at), "recorded"
        else:
            history, report = history_from(latest.reports), report_of(label, treated, observed_at)
            extended, effect = add_report(history, report, time_stated=observed_at is not None)
            if extended is not history:
                changed[case_id] = ledger.settle(extended)
        waiting = case is None or case.version is None
        effects.append("pending" if waiting and effect != "unchanged" else effect)
    unknown = sum(isinstance(each.label, str) and not ledger.knows(each.label) for each in observations)
    counts = OutcomeCounts(received=len(observations), unknown_class=unknown, **Counter(effects))
    return ledger.plan_outcomes(changed, held), counts, received_at
