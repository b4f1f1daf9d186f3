"""What the commands that look after the database report."""

from calibrant.schemas.base import Reply


class ModelCheck(Reply):
    model: str
    predictions: int
    wrong_rollups: int
    wrong_feed_days: int
    repaired: bool = False

    @property
    def differs(self) -> bool:
        return bool(self.wrong_rollups or self.wrong_feed_days)


class DatabaseCheck(Reply):
    clean: bool
    damage: list[str]  # what SQLite finds wrong with the file itself, which no repair mends
    models: list[ModelCheck]


class Upgrade(Reply):
    previous: str | None  # None if there was no schema
    revision: str


class Backup(Reply):
    path: str
    bytes: int


class Pruned(Reply):
    model: str
    features_dropped: int
    idempotency_keys_dropped: int
