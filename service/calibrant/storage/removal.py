"""Removing old cases while their statistics stay.

Their sums move to `REMOVED_SHARD`. Readers add that shard to the others, and the recount leaves it out.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from sqlalchemy import delete, func, select, tuple_, update

from calibrant.domain.selection import Selection
from calibrant.domain.tally import ALL_SLOTS
from calibrant.domain.times import DAY, floor_to
from calibrant.storage import feed, recount, removed_ids, results, rollups, tables
from calibrant.storage.cases import Position, in_order, is_treated, matching
from calibrant.storage.database import Connection, shard_of
from calibrant.storage.ledger import Held, change_of, history_from
from calibrant.storage.tables import REMOVED_SHARD, cases, models

RECEIVED_AT = func.coalesce(cases.c.received_at, cases.c.predicted_at)

_STEP_CASES = 1000  # a transaction that predictions hardly notice


class OldCase(NamedTuple):
    position: Position
    id: str


def next_old(
    connection: Connection, old: Selection, received_before: int, after: Position | None
) -> list[OldCase]:
    """Of one day only, so that a step touches few rollups however sparse the traffic."""
    query = select(cases.c.predicted_at, cases.c.seq, cases.c.id)
    query = query.where(*matching(old), received_before > RECEIVED_AT)
    if after is not None:
        query = query.where(tuple_(cases.c.predicted_at, cases.c.seq) > tuple_(*after))
    rows = connection.execute(in_order(query, newest_first=False).limit(_STEP_CASES)).all()
    return [OldCase((at, seq), case_id) for at, seq, case_id in rows if at // DAY == rows[0][0] // DAY]


def oldest_case(connection: Connection, selection: Selection, *, awaiting_label: bool = False) -> int | None:
    query = select(cases.c.predicted_at).where(*matching(selection, False if awaiting_label else None))
    if awaiting_label:
        query = query.where(~is_treated(selection.flagged_are_treated))
    found: int | None = connection.scalar(in_order(query, newest_first=False).limit(1))
    return found


def remove(connection: Connection, model_id: int, old: Sequence[Held]) -> None:
    """`old` are locked predictions."""
    until = floor_to(max(case.predicted_at for case in old), DAY) + DAY
    is_later = func.coalesce(models.c.removed_until, until - 1) < until
    connection.execute(update(models).where(models.c.id == model_id, is_later).values(removed_until=until))
    _delete(connection, old)
    removed_ids.remember(connection, model_id, (case.id for case in old))
    change = change_of([(1, case, case) for case in old])
    feed.apply(connection, model_id, [(case.observed_at, True, -1) for case in old])
    # Mending leaves no empty row behind, and no rows of several shards that add up to nothing.
    for bucket, (slots, values) in change.by_bucket():
        sums = np.zeros(ALL_SLOTS, np.int64)
        np.subtract.at(sums, slots, values)
        recount.mend_rollups(connection, model_id, [recount.RollupGap(bucket, sums)])
    with _in_removed_shard(connection):
        feed.apply(connection, model_id, [(case.observed_at, True, 1) for case in old])
        rollups.apply(connection, model_id, change)


def erase(connection: Connection, model_id: int, held: Sequence[Held]) -> None:
    """Deletes locked cases together with their share of every statistic."""
    _delete(connection, held)
    feed.apply(connection, model_id, [(case.observed_at, case.version is not None, -1) for case in held])
    if predicted := [(-1, case, case) for case in held if case.version is not None]:
        rollups.apply(connection, model_id, change_of(predicted))


def long_pending(connection: Connection, model_id: int, before: int) -> list[str]:
    """The ids of some outcomes that have waited for their prediction since before that time."""
    query = select(cases.c.id, cases.c.reports).where(
        cases.c.model_id == model_id, cases.c.predicted_at.is_(None)
    )
    rows = connection.execute(query.order_by(cases.c.seq).limit(_STEP_CASES))
    return [
        case_id for case_id, reports in rows if any(e.received_at < before for e in history_from(reports))
    ]


def drop_removed_sums(connection: Connection, model_id: int, segments: Sequence[int]) -> None:
    sums = delete(tables.rollups).filter_by(model_id=model_id, shard=REMOVED_SHARD)
    connection.execute(sums.where(tables.rollups.c.segment.in_(segments)))
    results.note_change(connection, model_id)


def _delete(connection: Connection, held: Sequence[Held]) -> None:
    connection.execute(delete(cases).where(cases.c.seq.in_([case.seq for case in held])))


@contextmanager
def _in_removed_shard(connection: Connection) -> Iterator[None]:
    own, connection.info["shard"] = shard_of(connection), REMOVED_SHARD
    info = connection.info  # a broken connection no longer gives it
    try:
        yield
    finally:
        info["shard"] = own
