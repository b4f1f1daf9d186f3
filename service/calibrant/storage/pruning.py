"""Dropping what no statistic needs: old features, and old idempotency keys."""

from sqlalchemy import delete, select, tuple_, update

from calibrant.domain.selection import Selection
from calibrant.storage.cases import Position, in_order, matching
from calibrant.storage.database import Connection
from calibrant.storage.tables import cases, idempotency_keys

_BATCH_ROWS = 1000  # a transaction of a few milliseconds, which predictions hardly notice


def next_with_features(
    connection: Connection, selection: Selection, after: Position | None
) -> list[Position]:
    """Call it outside any write, since passing the rows that were pruned before can take long."""
    query = select(cases.c.predicted_at, cases.c.seq)
    query = query.where(*matching(selection), cases.c.features.is_not(None))
    if after is not None:
        query = query.where(tuple_(cases.c.predicted_at, cases.c.seq) > tuple_(*after))
    rows = connection.execute(in_order(query, newest_first=False).limit(_BATCH_ROWS))
    return [(predicted_at, seq) for predicted_at, seq in rows]


def drop_features(connection: Connection, model_id: int, positions: list[Position]) -> int:
    # SQLite can give an erased case's seq to a new one, so the rest is checked again. "+ 0" keeps the
    # planner on the primary key.
    chosen = update(cases).where(
        cases.c.seq.in_([seq for _, seq in positions]),
        cases.c.model_id + 0 == model_id,
        cases.c.predicted_at <= positions[-1][0],
    )
    return connection.execute(chosen.values(features=None)).rowcount


def drop_idempotency_keys(connection: Connection, model_id: int, prefix: str, before: int) -> int:
    """Deletes one batch and returns its size. Call it until it returns 0."""
    keys = idempotency_keys.c
    old = select(keys.key).where(
        keys.model_id == model_id, keys.key.startswith(prefix, autoescape=True), keys.created_at < before
    )
    batch = delete(idempotency_keys).where(keys.model_id == model_id, keys.key.in_(old.limit(_BATCH_ROWS)))
    return connection.execute(batch).rowcount
