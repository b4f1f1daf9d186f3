"""API keys, by digest. A revoked key keeps its row, so revoking the last one opens nothing."""

from typing import NamedTuple

from sqlalchemy import select, update

from calibrant.storage import bulk
from calibrant.storage.database import Connection
from calibrant.storage.tables import api_keys


class StoredKey(NamedTuple):
    digest: str
    name: str
    scopes: str  # separated by spaces
    created_at: int
    revoked_at: int | None = None


def add_key(connection: Connection, key: StoredKey) -> bool:
    """Returns False if a live key has that name."""
    return bulk.try_insert(connection, api_keys, StoredKey._fields, [key])


def read_keys(connection: Connection) -> list[StoredKey]:
    query = select(*(api_keys.c[name] for name in StoredKey._fields)).order_by(api_keys.c.created_at)
    return [StoredKey._make(row) for row in connection.execute(query)]


def revoke_key(connection: Connection, name: str, at: int) -> bool:
    live = update(api_keys).where(api_keys.c.name == name, api_keys.c.revoked_at.is_(None))
    return connection.execute(live.values(revoked_at=at)).rowcount > 0
