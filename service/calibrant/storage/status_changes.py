"""The statuses that a running server saw. A replay cannot recover them, since labels arrive and change."""

from typing import NamedTuple

from sqlalchemy import select

from calibrant.schemas.health import Status
from calibrant.storage import bulk
from calibrant.storage.database import Connection
from calibrant.storage.tables import status_changes


class Change(NamedTuple):
    number: int  # consecutive, from 1
    at: int
    version: int
    status: Status
    summary: str


_CHANGES = select(*(status_changes.c[name] for name in Change._fields))
_NEWEST_FIRST = _CHANGES.order_by(status_changes.c.number.desc())


def latest_change(connection: Connection, model_id: int) -> Change | None:
    row = connection.execute(_NEWEST_FIRST.where(status_changes.c.model_id == model_id).limit(1)).first()
    return None if row is None else Change._make(row)


def append_change(connection: Connection, model_id: int, change: Change) -> None:
    """Number it after `latest_change`, read in this transaction, which restarts if a replica was first."""
    bulk.insert_absent(connection, status_changes, ("model_id", *Change._fields), [(model_id, *change)])


def read_changes(connection: Connection, model_id: int, since: int, until: int, limit: int) -> list[Change]:
    """The newest `limit` in [since, until), oldest first."""
    at = status_changes.c.at
    query = _NEWEST_FIRST.where(status_changes.c.model_id == model_id, at >= since, at < until).limit(limit)
    return [Change._make(row) for row in connection.execute(query)][::-1]
