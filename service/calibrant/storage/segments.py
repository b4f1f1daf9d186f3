"""The `key=value` tags that a model monitors: its first hundred, for good."""

from collections.abc import Iterable
from functools import lru_cache

from sqlalchemy import select

from calibrant.schemas.base import MAX_MONITORED_SEGMENTS
from calibrant.storage import bulk
from calibrant.storage.database import Connection
from calibrant.storage.tables import segments


def monitored(connection: Connection, model_id: int) -> dict[str, int]:
    """Each tag's number, from 1, in order of arrival."""
    query = select(segments.c.tag, segments.c.number).where(segments.c.model_id == model_id)
    return dict(connection.execute(query.order_by(segments.c.number)).all())


def admit(connection: Connection, model_id: int, tags: Iterable[str]) -> dict[str, int]:
    """Adds new tags while there is room. Writers that race for the next number start again."""
    numbers = monitored(connection, model_id)
    added = []
    for tag in tags:
        if tag not in numbers and len(numbers) < MAX_MONITORED_SEGMENTS:
            numbers[tag] = len(numbers) + 1
            added.append((model_id, numbers[tag], tag))
    bulk.insert_absent(connection, segments, ("model_id", "number", "tag"), added)
    return numbers


def join_numbers(numbers: Iterable[int]) -> str | None:
    """Commas at both ends, so that LIKE '%,3,%' finds exactly segment 3."""
    joined = ",".join(map(str, numbers))
    return f",{joined}," if joined else None


@lru_cache(maxsize=4096)
def split_numbers(joined: str | None) -> tuple[int, ...]:
    return tuple(map(int, joined.strip(",").split(","))) if joined else ()
