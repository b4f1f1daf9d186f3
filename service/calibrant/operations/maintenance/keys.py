"""Creating, listing and revoking API keys."""

import hashlib
import re
import secrets
from collections.abc import Iterable

from calibrant.domain import times
from calibrant.errors import Conflict, InvalidInput, NotFound
from calibrant.schemas.base import NAME_PATTERN, NAME_RULE
from calibrant.schemas.keys import Key, KeyList, Scope
from calibrant.storage import keys
from calibrant.storage.database import Database


def digest_of_key(secret: bytes) -> str:
    """A key has 256 random bits, so a slow password hash would add nothing."""
    return hashlib.sha256(secret).hexdigest()


def create_key(database: Database, name: str, scopes: Iterable[Scope]) -> str:
    if not re.fullmatch(NAME_PATTERN, name):
        raise InvalidInput(f"A key's name {NAME_RULE}.", value=name)
    secret = f"cal_{secrets.token_urlsafe(32)}"
    key = keys.StoredKey(digest_of_key(secret.encode()), name, " ".join(sorted(set(scopes))), times.now())
    if not database.write(lambda connection: keys.add_key(connection, key)):
        raise Conflict("A live key has that name. Revoke it, or choose another name.", value=name)
    return secret


def list_keys(database: Database) -> KeyList:
    with database.read() as connection:
        stored = keys.read_keys(connection)
    return KeyList(
        keys=[
            Key(
                name=key.name,
                scopes=[Scope(scope) for scope in key.scopes.split()],
                created_at=times.to_datetime(key.created_at),
                revoked_at=None if key.revoked_at is None else times.to_datetime(key.revoked_at),
            )
            for key in stored
        ]
    )


def revoke_key(database: Database, name: str) -> None:
    if not database.write(lambda connection: keys.revoke_key(connection, name, times.now())):
        raise NotFound("No live key has that name. calibrant keys list shows them.")
