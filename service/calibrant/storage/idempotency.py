"""The replies to requests that carried an idempotency key."""

from calibrant.storage import bulk
from calibrant.storage.database import Connection
from calibrant.storage.tables import idempotency_keys

_KEY = ("model_id", "key")


def recall(connection: Connection, model_id: int, key: str) -> tuple[int, str] | None:
    """The digest of the request that used this key, and its reply."""
    rows = bulk.select_locked(connection, idempotency_keys, _KEY, [(model_id, key)], ("digest", "reply"))
    return (rows[0][0], rows[0][1]) if rows else None


def remember(connection: Connection, model_id: int, key: str, digest: int, reply: str, at: int) -> None:
    columns = (*_KEY, "digest", "reply", "created_at")
    bulk.insert_absent(connection, idempotency_keys, columns, [(model_id, key, digest, reply, at)])


def change_reply(connection: Connection, model_id: int, key: str, reply: str) -> None:
    bulk.update_locked(connection, idempotency_keys, _KEY, ("reply",), [(model_id, key, reply)])
