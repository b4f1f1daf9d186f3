"""API keys as they are listed. The key itself is never stored."""

from datetime import datetime
from enum import StrEnum

from calibrant.schemas.base import Reply


class Scope(StrEnum):
    PREDICT = "predict"
    OUTCOMES = "outcomes"
    READ = "read"
    ADMIN = "admin"


class Key(Reply):
    name: str
    scopes: list[Scope]
    created_at: datetime
    revoked_at: datetime | None


class KeyList(Reply):
    keys: list[Key]
