"""What the commands that look after the database report."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from calibrant.schemas.base import Reply, Request, Time


class ModelCheck(Reply):
    model: str
    predictions: int
    wrong_rollups: int
    wrong_feed_days: int
    repaired: bool = False  # the sums were
    # Each lists the first of the versions that share an estimator.
    damaged_files: list[int] = []
    damaged_arrays: list[int] = []
    rebuilt_arrays: list[int] = []

    @property
    def differs(self) -> bool:
        return bool(self.wrong_rollups or self.wrong_feed_days)

    @property
    def is_clean(self) -> bool:
        sums_agree = self.repaired or not self.differs
        return sums_agree and not self.damaged_files and self.damaged_arrays == self.rebuilt_arrays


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


class Removed(Reply):
    cases: int = 0
    pending_outcomes: int = 0  # whose prediction never came
    labels_awaited_since: datetime | None = (
        None  # the cases from this day on stay, though they are old enough
    )


class Pruned(Reply):
    model: str
    features_dropped: int
    idempotency_keys_dropped: int
    removed: Removed | None = Field(None, exclude_if=lambda found: found is None)  # under `keep_cases`


class UndoRequest(Request):
    what: Literal["outcomes", "predictions"]
    received_since: Time
    received_until: Time | None = None
    apply: bool = False  # otherwise it is only counted


class UndoCounts(Reply):
    cases: int = 0
    labels_removed: int = 0
    labels_restored: int = 0
    treatment_marks_changed: int = 0
    outcomes_kept: int = 0  # of undone predictions

    def __add__(self, other: "UndoCounts") -> "UndoCounts":
        return UndoCounts(**{name: count + getattr(other, name) for name, count in self})


class Undone(Reply):
    model: str
    what: Literal["outcomes", "predictions"]
    received_since: datetime
    received_until: datetime
    applied: bool
    counts: UndoCounts
    removed_until: datetime | None  # earlier cases may have been removed, and so be beyond undoing


class Copied(Reply):
    destination: str  # its URL, without the password
    rows: dict[str, int]  # by table
    source_changed: bool  # after the moment that was copied


class TagCount(Reply):
    tag: str
    predictions: int


class TagKeyCount(Reply):
    key: str
    values: int
    examples: list[str]  # the commonest


class TagList(Reply):
    model: str
    monitored: list[TagCount]
    unmonitored: list[TagKeyCount]  # in a sample of recent cases


class Forgotten(Reply):
    model: str
    cases: int = 0
    segments: int = 0
    still_in_use: int = 0  # segments that stay, because cases came with their tags meanwhile
