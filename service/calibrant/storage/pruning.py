"""Dropping what no statistic needs, in small steps: old features and keys, and deleted models' cases."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

from sqlalchemy import Delete, delete, func, select, tuple_, update

from calibrant.domain.selection import Selection
from calibrant.storage.cases import Position, in_order, matching
from calibrant.storage.database import Connection, Database
from calibrant.storage.tables import cases, idempotency_keys, models, removed_ids

Key = TypeVar("Key")

_BATCH_ROWS = 1000  # a transaction of a few milliseconds, which predictions hardly notice


def _in_batches(
    database: Database,
    find: Callable[[Connection, Key | None], list[Key]],
    change: Callable[[list[Key], Connection], int],
) -> Iterator[int]:
    """Each batch is found outside any write, since passing the rows that are to stay can take long."""
    after = None
    while True:
        with database.read() as connection:
            batch = find(connection, after)
        if not batch:
            return
        yield database.write(partial(change, batch))
        after = batch[-1]
        database.let_others_write()


def drop_features(database: Database, old: Selection) -> int:
    def find(connection: Connection, after: Position | None) -> list[Position]:
        query = select(cases.c.predicted_at, cases.c.seq).where(*matching(old), cases.c.features.is_not(None))
        if after is not None:
            query = query.where(tuple_(cases.c.predicted_at, cases.c.seq) > tuple_(*after))
        rows = connection.execute(in_order(query, newest_first=False).limit(_BATCH_ROWS))
        return [(predicted_at, seq) for predicted_at, seq in rows]

    def drop(positions: list[Position], connection: Connection) -> int:
        # SQLite can give an erased case's seq to a new one, so the rest is checked again. "+ 0" keeps the
        # planner on the primary key.
        chosen = update(cases).where(
            cases.c.seq.in_([seq for _, seq in positions]),
            cases.c.model_id + 0 == old.model_id,
            cases.c.predicted_at <= positions[-1][0],
        )
        return connection.execute(chosen.values(features=None)).rowcount

    return sum(_in_batches(database, find, drop))


def erase_orphans(database: Database) -> int:
    """Erases the cases of deleted models. They have no foreign key, so that they can go in small steps."""
    is_orphan = cases.c.model_id.not_in(select(models.c.id))

    def find(connection: Connection, after: int | None) -> list[int]:
        query = select(cases.c.seq).where(cases.c.seq > (after or 0), is_orphan)
        return list(connection.scalars(query.order_by(cases.c.seq).limit(_BATCH_ROWS)))

    def erase(seqs: list[int], connection: Connection) -> int:
        # SQLite can give a deleted case's seq to a new one, so each is checked again.
        return connection.execute(delete(cases).where(cases.c.seq.in_(seqs), is_orphan)).rowcount

    erased = sum(_in_batches(database, find, erase))
    _drop_orphaned_ids(database)
    return erased


def _drop_orphaned_ids(database: Database) -> None:
    owner, digest = removed_ids.c.model_id, removed_ids.c.digest
    with database.read() as connection:
        owners, live = [0], set(connection.scalars(select(models.c.id)))
        while (following := connection.scalar(select(func.min(owner)).where(owner > owners[-1]))) is not None:
            owners.append(following)
    for model_id in set(owners[1:]) - live:
        some = select(digest).where(owner == model_id).limit(_BATCH_ROWS)
        _repeat(database, delete(removed_ids).where(owner == model_id, digest.in_(some)))


def _repeat(database: Database, batch: Delete) -> None:
    while database.write(lambda connection: connection.execute(batch).rowcount):
        database.let_others_write()


def idempotency_key_drops(
    database: Database, model_id: int, prefix: str, before: int, *, since: int = 0
) -> Iterator[int]:
    """Yields how many keys each short step has dropped."""
    keys = idempotency_keys.c
    old = (keys.model_id == model_id, keys.created_at.between(since, before - 1))

    def find(connection: Connection, after: str | None) -> list[str]:
        query = select(keys.key).where(*old, keys.key.startswith(prefix, autoescape=True))
        return list(
            connection.scalars(query.where(keys.key > (after or "")).order_by(keys.key).limit(_BATCH_ROWS))
        )

    def drop(batch: list[str], connection: Connection) -> int:
        return connection.execute(delete(idempotency_keys).where(*old, keys.key.in_(batch))).rowcount

    return _in_batches(database, find, drop)
