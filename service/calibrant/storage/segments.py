"""The `key=value` tags that a model monitors, each under a number that its cases and rollups carry.

A model's first hundred tags get a place with their first case. A later tag has earlier cases, so it is
backfilled: new cases count for it at once, and readers see it when the earlier ones have been counted too.
"""

from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

from pydantic_core import from_json
from sqlalchemy import delete, func, select, update

from calibrant.domain.selection import ALL_TRAFFIC, Selection
from calibrant.domain.times import DAY
from calibrant.schemas.base import MAX_MONITORED_SEGMENTS
from calibrant.storage import bulk, rollups, tables, windows
from calibrant.storage.cases import Position
from calibrant.storage.database import Connection, Contended
from calibrant.storage.tables import models, segments

_BEFORE_ANY_CASE: Position = (-(2**62), 0)
_NUMBERS = select(segments.c.tag, segments.c.number).order_by(segments.c.number)
_BACKFILLING = segments.c.backfilled_at.is_not(None)


def monitored(connection: Connection, model_id: int) -> dict[str, int]:
    """The number of each tag whose sums are complete."""
    return dict(connection.execute(_NUMBERS.where(segments.c.model_id == model_id, ~_BACKFILLING)).all())


def placed(connection: Connection, model_id: int) -> dict[str, int]:
    """The number of each tag that has a place, also while it is being backfilled."""
    return dict(connection.execute(_NUMBERS.where(segments.c.model_id == model_id)).all())


def admit(connection: Connection, model_id: int, tags: Collection[str]) -> dict[str, int]:
    """Gives `placed`, having added those of the tags that are among the model's first hundred."""
    numbers = placed(connection, model_id)
    if len(numbers) >= MAX_MONITORED_SEGMENTS or all(tag in numbers for tag in tags):
        return numbers
    last = _last_number(connection, model_id)
    numbers = placed(connection, model_id)  # again, to hold all that other writers added up to `last`
    new = [tag for tag in tags if tag not in numbers][: max(MAX_MONITORED_SEGMENTS - last, 0)]
    return numbers | _add(connection, model_id, last, new, (None, None))


def replace(connection: Connection, model_id: int, leaving: Collection[str], joining: Sequence[str]) -> None:
    """Starts a backfill. Call it in a write that runs alone, or another could go on with the old numbers."""
    connection.execute(delete(segments).where(segments.c.model_id == model_id, segments.c.tag.in_(leaving)))
    _add(connection, model_id, _last_number(connection, model_id), joining, _BEFORE_ANY_CASE)


def remove(connection: Connection, model_id: int, number: int) -> None:
    """Deletes a segment that has no cases. Call it in a write that runs alone, so that none arrives."""
    connection.execute(delete(segments).filter_by(model_id=model_id, number=number))
    connection.execute(delete(tables.rollups).filter_by(model_id=model_id, segment=number))


def _last_number(connection: Connection, model_id: int) -> int:
    return connection.scalar(select(models.c.last_segment).filter_by(id=model_id)) or 0


def _add(
    connection: Connection, model_id: int, last: int, tags: Sequence[str], reached: Sequence[int | None]
) -> dict[str, int]:
    """Writers that race for the next number start again."""
    numbers = {tag: number for number, tag in enumerate(tags, last + 1)}
    if numbers:
        columns = ("model_id", "number", "tag", "backfilled_at", "backfilled_seq")
        rows = [(model_id, number, tag, *reached) for tag, number in numbers.items()]
        bulk.insert_absent(connection, segments, columns, rows)
        unchanged = update(models).filter_by(id=model_id, last_segment=last)
        if not connection.execute(unchanged.values(last_segment=last + len(numbers))).rowcount:
            raise Contended
    return numbers


def crowded_models(connection: Connection) -> list[int]:
    """The ids of the models that have had tags enough to fill every place."""
    return list(
        connection.scalars(select(models.c.id).where(models.c.last_segment >= MAX_MONITORED_SEGMENTS))
    )


def backfill_position(connection: Connection, model_id: int, *, lock: bool = False) -> Position | None:
    """The last case that the model's backfill has reached, or None if there is no backfill."""
    query = select(segments.c.backfilled_at, segments.c.backfilled_seq)
    query = query.where(segments.c.model_id == model_id, _BACKFILLING).order_by(segments.c.number).limit(1)
    row = connection.execute(query.with_for_update() if lock else query).first()
    return None if row is None else (row[0], row[1])


def advance_backfill(connection: Connection, model_id: int, reached: Position | None) -> None:
    """Records the backfill's position. None ends it, and deletes the replaced segments' empty rollups."""
    at, seq = reached or (None, None)
    backfilling = update(segments).where(segments.c.model_id == model_id, _BACKFILLING)
    connection.execute(backfilling.values(backfilled_at=at, backfilled_seq=seq))
    if reached is None:
        kept = placed(connection, model_id).values()
        sums = tables.rollups
        connection.execute(
            delete(sums).where(
                sums.c.model_id == model_id, sums.c.segment > ALL_TRAFFIC, sums.c.segment.not_in(kept)
            )
        )


def has_cases(connection: Connection, model_id: int, number: int) -> bool:
    """Searches day by day from the newest, since an erased case leaves rollups that add up to nothing."""
    days = Selection(model_id, segment=number)
    newest = select(func.max(tables.rollups.c.start))
    while (day := connection.scalar(newest.where(*rollups.matching(days, DAY)))) is not None:
        if windows.read_tally(connection, days.during(day, day + DAY)).sums.any():
            return True
        days = days.during(None, day)
    return False


def tags_of(stored: str | None) -> list[str]:
    """The tags in a case's `segments` column."""
    return [f"{key}={value}" for key, value in from_json(stored).items()] if stored else []


def join_numbers(numbers: Iterable[int]) -> str | None:
    """Commas at both ends, so that LIKE '%,3,%' finds exactly segment 3."""
    joined = ",".join(map(str, numbers))
    return f",{joined}," if joined else None


@lru_cache(maxsize=4096)
def split_numbers(joined: str | None) -> tuple[int, ...]:
    return tuple(map(int, joined.strip(",").split(","))) if joined else ()
