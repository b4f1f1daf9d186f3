"""The sessions of browsers that have signed in, by digest."""

from collections.abc import Collection

from sqlalchemy import delete, insert, select

from calibrant.storage.database import Connection
from calibrant.storage.tables import sessions

MAX_SESSIONS = 10_000  # or a key that may only read could fill the disk


def add(connection: Connection, digest: str, now: int, expires_at: int) -> None:
    """Also removes the sessions that have expired, and the oldest of those past the limit."""
    newest_first = select(sessions.c.expires_at).order_by(sessions.c.expires_at.desc())
    surplus = connection.scalar(newest_first.offset(MAX_SESSIONS - 1).limit(1))
    connection.execute(delete(sessions).where(sessions.c.expires_at <= max(now, surplus or 0)))
    connection.execute(insert(sessions).values(digest=digest, expires_at=expires_at))


def find(connection: Connection, digests: Collection[str], now: int) -> str | None:
    live = select(sessions.c.digest).where(sessions.c.digest.in_(digests), sessions.c.expires_at > now)
    found: str | None = connection.scalar(live.limit(1))
    return found


def remove(connection: Connection, digests: Collection[str]) -> None:
    connection.execute(delete(sessions).where(sessions.c.digest.in_(digests)))
