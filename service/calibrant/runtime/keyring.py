"""The live keys, held in memory so that a request costs one hash."""

from typing import NamedTuple

from calibrant.operations.maintenance.keys import digest_of_key
from calibrant.schemas.keys import Scope
from calibrant.settings import Settings
from calibrant.storage.database import Database
from calibrant.storage.keys import read_keys


class Caller(NamedTuple):
    name: str
    scopes: frozenset[str]


class Keyring:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._from_settings: dict[str, Caller] = {}
        if settings.admin_key is not None:
            digest = digest_of_key(settings.admin_key.get_secret_value().strip().encode())
            self._from_settings[digest] = Caller("key:CALIBRANT_ADMIN_KEY", frozenset({Scope.ADMIN}))
        self._callers = self._from_settings
        self.required = True  # until the database says otherwise

    def refresh(self) -> None:
        with self._database.read() as connection:
            stored = read_keys(connection)
        self._callers = self._from_settings | {
            key.digest: Caller(f"key:{key.name}", frozenset(key.scopes.split()))
            for key in stored
            if key.revoked_at is None
        }
        self.required = bool(stored or self._from_settings)

    def holder_of(self, secret: bytes) -> Caller | None:
        return self._callers.get(digest_of_key(secret))
