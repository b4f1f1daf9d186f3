"""The verdicts that a running server saw. A replay cannot recover them, since labels arrive and change."""

from typing import Any, NamedTuple

from pydantic_core import from_json, to_json
from sqlalchemy import Row, exists, select, update

from calibrant.schemas.health import Status
from calibrant.storage import bulk
from calibrant.storage.database import Connection
from calibrant.storage.tables import status_changes

# The reasons that hold, each with None, and those that ended lately, each with the time of its end.
# A reason about a feature is known as `code:feature`, and any other by its code.
KnownReasons = dict[str, int | None]


class Change(NamedTuple):
    """A new status, or a new reason for the same status."""

    number: int  # consecutive, from 1
    at: int
    version: int
    status: Status
    summary: str
    reasons: KnownReasons  # kept up to date on a model's latest change


_CHANGES = select(*(status_changes.c[name] for name in Change._fields))
_NEWEST_FIRST = _CHANGES.order_by(status_changes.c.number.desc())


def _change(row: Row[*tuple[Any, ...]]) -> Change:
    return Change._make((*row[:-1], from_json(row.reasons)))


def latest_change(connection: Connection, model_id: int) -> Change | None:
    row = connection.execute(_NEWEST_FIRST.where(status_changes.c.model_id == model_id).limit(1)).first()
    return None if row is None else _change(row)


def append_change(connection: Connection, model_id: int, change: Change) -> None:
    """Number it after `latest_change`, read in this transaction, which restarts if a replica was first."""
    row = (model_id, *change[:-1], to_json(change.reasons).decode())
    bulk.insert_absent(connection, status_changes, ("model_id", *Change._fields), [row])


def set_reasons(connection: Connection, model_id: int, number: int, reasons: KnownReasons) -> None:
    change = update(status_changes).filter_by(model_id=model_id, number=number)
    connection.execute(change.values(reasons=to_json(reasons).decode()))


def read_changes(connection: Connection, model_id: int, since: int, until: int, limit: int) -> list[Change]:
    """The newest `limit` changes of status in [since, until), oldest first."""
    this, before = status_changes.c, status_changes.alias().c
    same_status = exists().where(
        before.model_id == model_id, before.number == this.number - 1, before.status == this.status
    )
    query = _NEWEST_FIRST.where(this.model_id == model_id, this.at >= since, this.at < until, ~same_status)
    return [_change(row) for row in connection.execute(query.limit(limit))][::-1]
