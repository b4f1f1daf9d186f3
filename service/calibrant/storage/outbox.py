"""Webhook events that await delivery. Each is added in the transaction that records its status change."""

from typing import NamedTuple

from sqlalchemy import delete, func, insert, select, update

from calibrant.storage.database import Connection
from calibrant.storage.tables import outbox


class Event(NamedTuple):
    event_id: str
    payload: str
    created_at: int
    attempts: int = 0


class Backlog(NamedTuple):
    events: int
    oldest_at: int | None


def add_event(connection: Connection, model_id: int, event: Event) -> None:
    connection.execute(insert(outbox).values(model_id=model_id, due_at=event.created_at, **event._asdict()))


def next_due(connection: Connection, now: int) -> Event | None:
    """Only each model's oldest event can be due, so that a receiver learns its changes in order."""
    oldest = select(func.min(outbox.c.seq)).group_by(outbox.c.model_id)
    query = select(*(outbox.c[name] for name in Event._fields))
    query = query.where(outbox.c.seq.in_(oldest), outbox.c.due_at <= now).order_by(outbox.c.due_at)
    row = connection.execute(query.limit(1)).first()
    return None if row is None else Event._make(row)


def claim(connection: Connection, event: Event, until: int) -> bool:
    """False if another replica has made this attempt its own."""
    untried = update(outbox).filter_by(event_id=event.event_id, attempts=event.attempts)
    return connection.execute(untried.values(attempts=event.attempts + 1, due_at=until)).rowcount > 0


def postpone(connection: Connection, event: Event, until: int) -> None:
    claimed = update(outbox).filter_by(event_id=event.event_id, attempts=event.attempts + 1)
    connection.execute(claimed.values(due_at=until))


def remove(connection: Connection, event: Event) -> None:
    connection.execute(delete(outbox).filter_by(event_id=event.event_id))


def read_backlog(connection: Connection) -> Backlog:
    return Backlog._make(connection.execute(select(func.count(), func.min(outbox.c.created_at))).one())
