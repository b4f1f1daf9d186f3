"""The cases of deleted models. They have no foreign key, so that they can go in small steps."""

from sqlalchemy import delete, select

from calibrant.storage.database import Connection
from calibrant.storage.tables import cases, models

_BATCH_ROWS = 1000  # a transaction of a few milliseconds, which predictions hardly notice
_IS_ORPHAN = cases.c.model_id.not_in(select(models.c.id))


def next_orphans(connection: Connection, after: int) -> list[int]:
    """A read of its own, since passing other models' cases can take long."""
    query = select(cases.c.seq).where(cases.c.seq > after, _IS_ORPHAN)
    return list(connection.scalars(query.order_by(cases.c.seq).limit(_BATCH_ROWS)))


def delete_orphans(connection: Connection, seqs: list[int]) -> int:
    # SQLite can give a deleted case's seq to a new one, so each is checked again.
    return connection.execute(delete(cases).where(cases.c.seq.in_(seqs), _IS_ORPHAN)).rowcount
