"""Webhook events that await delivery. Each is added in the transaction that records its status change."""

from typing import NamedTuple

from sqlalchemy import case, delete, func, insert, select, update

from calibrant.storage.bulk import insert_absent
from calibrant.storage.database import Connection
from calibrant.storage.tables import outbox, receivers


class Event(NamedTuple):
    event_id: str
    payload: str
    created_at: int
    attempts: int = 0


class Backlog(NamedTuple):
    events: int
    oldest_at: int | None


class Hold(NamedTuple):
    """What a receiver has asked of every server: to wait, or to stop."""

    paused_until: int = 0
    gone_at: int | None = None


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
    """Reserves the next attempt at delivery. Returns False if another replica has reserved it."""
    untried = update(outbox).filter_by(event_id=event.event_id, attempts=event.attempts)
    return connection.execute(untried.values(attempts=event.attempts + 1, due_at=until)).rowcount > 0


def postpone(connection: Connection, event: Event, until: int) -> None:
    claimed = update(outbox).filter_by(event_id=event.event_id, attempts=event.attempts + 1)
    connection.execute(claimed.values(due_at=until))


def remove(connection: Connection, event: Event) -> None:
    connection.execute(delete(outbox).filter_by(event_id=event.event_id))


def read_hold(connection: Connection, url_digest: str) -> Hold:
    query = select(receivers.c.paused_until, receivers.c.gone_at).filter_by(url_digest=url_digest)
    return Hold(*connection.execute(query).first() or ())


def extend_hold(connection: Connection, url_digest: str, hold: Hold) -> None:
    """It never shortens one, since the replies to two replicas' attempts can come in either order."""
    paused_until = receivers.c.paused_until
    longer = update(receivers).values(
        paused_until=case((paused_until > hold.paused_until, paused_until), else_=hold.paused_until),
        gone_at=hold.gone_at or receivers.c.gone_at,
    )
    if not connection.execute(longer.filter_by(url_digest=url_digest)).rowcount:
        insert_absent(connection, receivers, ("url_digest", *Hold._fields), [(url_digest, *hold)])


def read_backlog(connection: Connection) -> Backlog:
    return Backlog._make(connection.execute(select(func.count(), func.min(outbox.c.created_at))).one())
