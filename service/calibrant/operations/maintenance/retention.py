"""Applying a policy's `keep_cases`: which days are old enough to go, and removing them step by step."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from calibrant.domain import times
from calibrant.domain.model import Model
from calibrant.domain.selection import Selection
from calibrant.domain.times import DAY, floor_to
from calibrant.operations.monitoring.inputs import summarise_all_inputs
from calibrant.operations.monitoring.snapshot import read_snapshot
from calibrant.operations.outcomes.record import REQUEST_KEY_PREFIX
from calibrant.schemas.maintenance import Removed
from calibrant.schemas.windows import WindowQuery
from calibrant.stats.drift.feed import last_outcome
from calibrant.storage import pruning, registry, removal, stored_text
from calibrant.storage.database import Connection, Database
from calibrant.storage.ledger import Ledger

_DAYS_A_STEP = 20  # of input summaries
_SHORTEST_KEY_LIFE = DAY  # a caller may still be retrying


def expire_keys(database: Database, model: Model, age: int) -> Iterator[int]:
    """Drops the `Idempotency-Key`s of that age. Yields how many went in each short step."""
    before = times.now() - max(age, _SHORTEST_KEY_LIFE)
    return pruning.idempotency_key_drops(database, model.id, REQUEST_KEY_PREFIX, before)


def remove_old_cases(database: Database, model: Model, *, patient: bool) -> Iterator[Removed]:
    """Yields the totals so far after each short step. It ends early if the policy changes.

    If `patient`, a back-dated case stays for its first day, so that its outcome or an undo can follow.
    """
    if (keep := model.policy.keep_cases) is None:
        return
    now, done = times.now(), Removed()
    until = floor_to(now - keep, DAY)
    with database.read() as connection:
        has_old = removal.oldest_case(connection, Selection(model.id, until=until)) is not None
        if has_old and (waiting := _first_day_awaiting_labels(connection, model, now, until)) < until:
            until, done.labels_awaited_since = waiting, times.to_datetime(waiting)
        received_before = max(now - DAY, _chosen_at(connection, model)) if patient and has_old else now
    yield done
    while has_old and not summarise_all_inputs(database, model, _DAYS_A_STEP):  # while the features are there
        yield done

    def remove(connection: Connection, ids: list[str], *, pending: bool) -> int | None:
        current = registry.find_model(connection, model.name, lock=True)
        if current is None or (current.id, current.policy) != (model.id, model.policy):
            return None
        held = Ledger(connection, model.id).lock(ids).values()
        if pending:
            chosen = [case for case in held if case.version is None]
        else:
            chosen = [case for case in held if case.version is not None and case.predicted_at < until]
        if chosen:
            (removal.erase if pending else removal.remove)(connection, model.id, chosen)
            stored_text.forget_slices(connection, model.id)
        return len(chosen)

    after = None
    while True:
        with database.read() as connection:
            old = removal.next_old(connection, Selection(model.id, until=until), received_before, after)
            ids = [case.id for case in old] or removal.long_pending(connection, model.id, now - keep)
        if not ids or (count := database.write(partial(remove, ids=ids, pending=not old))) is None:
            return
        if old:
            after, done.cases = old[-1].position, done.cases + count
        else:
            done.pending_outcomes += count
        database.let_others_write()
        yield done


def _first_day_awaiting_labels(connection: Connection, model: Model, now: int, until: int) -> int:
    """Returns `until` or later if no label may still come for any case before it."""
    policy = model.policy
    if policy.label_maturity is not None and policy.missing_label == "ignore":
        return floor_to(now - policy.label_maturity, DAY)
    snapshot = read_snapshot(connection, model, WindowQuery(model=model.name), now)
    cutoff = min(side.cutoff for side in snapshot.maturity.sides)
    if policy.label_maturity is not None:  # the cut-off is earlier while the feed seems to have stopped
        return floor_to(cutoff, DAY)
    # Labels can be a fair sample long before the last of them has come, so the slowest so far counts too.
    since = None
    if (heard := last_outcome(snapshot.feed)) is not None:
        delays = snapshot.record(tuple(snapshot.lineage.served)).days.delays.sum(axis=(0, 1))
        since = min(cutoff, heard - (int(np.flatnonzero(delays).max(initial=0)) + 1) * DAY)
    young = Selection(model.id, since=since, until=until, flagged_are_treated=policy.flagged_are_treated)
    first = removal.oldest_case(connection, young, awaiting_label=True)
    return until if first is None else floor_to(first, DAY)


def _chosen_at(connection: Connection, model: Model) -> int:
    """Whoever sets `keep_cases` means it for the cases that are stored by then."""
    changes = (each for each in registry.read_audit_trail(connection, model.id) if each.action == "policy")
    return max((each.at for each in changes if "keep_cases" in each.details["summary"]), default=0)
