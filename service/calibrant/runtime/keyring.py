"""The live keys, held in memory so that a request costs one hash, and the sessions that they start."""

import secrets
from collections.abc import Iterable
from typing import NamedTuple

from calibrant.domain import times
from calibrant.operations.maintenance.keys import digest_of_key
from calibrant.schemas.keys import Scope
from calibrant.settings import Settings
from calibrant.storage import sessions
from calibrant.storage.database import Database
from calibrant.storage.keys import read_keys

SESSION_SECONDS = 12 * 3600


class Caller(NamedTuple):
    name: str
    scopes: frozenset[str]

    def has_any(self, scopes: Iterable[Scope]) -> bool:
        return Scope.ADMIN in self.scopes or not self.scopes.isdisjoint(scopes)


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

    def sign_in(self, secret: bytes) -> str:
        """Returns the token of a new session. It is random, and so tells nothing of the key."""
        token, now = secrets.token_urlsafe(32), times.now()
        row = (_session_digest(token, digest_of_key(secret)), now, now + SESSION_SECONDS * times.SECOND)
        self._database.write(lambda connection: sessions.add(connection, *row))
        return token

    def signed_in(self, tokens: Iterable[str]) -> Caller | None:
        """Returns the holder of the key that started one of these sessions, if both are still live."""
        possible = self._possible_sessions(tokens)
        with self._database.read() as connection:
            found = sessions.find(connection, possible.keys(), times.now())
        return None if found is None else possible[found]

    def sign_out(self, tokens: list[str]) -> None:
        if self.signed_in(tokens):  # a caller with no key must not be able to make the service write
            digests = self._possible_sessions(tokens).keys()
            self._database.write(lambda connection: sessions.remove(connection, digests))

    def _possible_sessions(self, tokens: Iterable[str]) -> dict[str, Caller]:
        readers = [(key, caller) for key, caller in self._callers.items() if caller.has_any([Scope.READ])]
        return {_session_digest(token, key): caller for token in tokens for key, caller in readers}


def _session_digest(token: str, key_digest: str) -> str:
    """Only this is stored. So a session ends with its key, and a copy of the database opens no page."""
    return digest_of_key(f"{key_digest}:{token}".encode())
