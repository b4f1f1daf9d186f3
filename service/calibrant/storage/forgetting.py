"""Taking a segment tag out of stored cases."""

from collections.abc import Sequence
from typing import NamedTuple

from pydantic_core import from_json, to_json

from calibrant.storage import bulk, segments, sweep
from calibrant.storage.database import Connection
from calibrant.storage.ledger import Ledger
from calibrant.storage.tables import cases
from calibrant.storage.tagged_cases import TaggedCase


class TagPattern(NamedTuple):
    key: str
    value: str | None  # None stands for every value

    @classmethod
    def of(cls, text: str) -> "TagPattern":
        key, has_value, value = text.partition("=")
        return cls(key, value if has_value else None)

    def matches(self, tag: str) -> bool:
        other = self.of(tag)
        return other.key == self.key and self.value in (None, other.value)


def find_tagged(connection: Connection, model_id: int, pattern: TagPattern, after: int) -> sweep.Found:
    """Searches the JSON as text, so it may find a few cases too many."""
    value = "" if pattern.value is None else to_json(pattern.value).decode()
    mention = cases.c.segments.contains(f"{to_json(pattern.key).decode()}:{value}", autoescape=True)
    return sweep.find_rows(connection, model_id, after, mention)


def untag(connection: Connection, model_id: int, pattern: TagPattern, ids: Sequence[str]) -> list[str]:
    """Returns the tag that each changed case has lost. Its share of that segment's sums goes too."""
    keys = [(case_id, model_id) for case_id in sorted(ids)]
    wanted = ("predicted_at", "seq", "id", "segments", "segment_ids")
    lost, updates, page = [], [], []
    for at, seq, case_id, stored, numbers in bulk.select_locked(
        connection, cases, ("id", "model_id"), keys, wanted
    ):
        if tag := next(filter(pattern.matches, segments.tags_of(stored)), None):
            kept = {key: value for key, value in from_json(stored).items() if key != pattern.key}
            rewritten = to_json(kept).decode() if kept else None
            lost.append(tag)
            updates.append((seq, rewritten))
            page.append(TaggedCase((at, seq), case_id, segments.tags_of(rewritten), numbers))
    bulk.update_locked(connection, cases, ("seq",), ("segments",), updates)
    Ledger(connection, model_id).renumber_segments(page)
    return lost
