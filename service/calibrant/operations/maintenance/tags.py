"""Listing a model's segment tags, and forgetting one that should never have been sent."""

from typing import Annotated

from pydantic import Field

from calibrant.domain.selection import Selection
from calibrant.domain.tally import Sum
from calibrant.errors import InvalidInput
from calibrant.operations.maintenance.segments import forget_unused
from calibrant.operations.registry.options import Author
from calibrant.schemas.base import Line
from calibrant.schemas.maintenance import Forgotten, TagCount, TagKeyCount, TagList
from calibrant.schemas.models import Action
from calibrant.storage import (
    audit_counts,
    forgetting,
    registry,
    removal,
    segments,
    stored_text,
    tagged_cases,
    windows,
)
from calibrant.storage.database import Connection, Database
from calibrant.storage.forgetting import TagPattern

After = Annotated[int, Field(ge=0, lt=2**62)]  # where a job of many steps has got to; it starts at 0

_FORGET: Action = "forget_segment"
_EXAMPLES = 3


def list_tags(database: Database, name: str) -> TagList:
    with database.read() as connection:
        model = registry.get_model(connection, name)
        numbers = segments.monitored(connection, model.id)
        monitored = [
            TagCount(tag=tag, predictions=_count_predictions(connection, model.id, number))
            for tag, number in sorted(numbers.items())
        ]
        others: dict[str, list[str]] = {}
        for tag, _ in tagged_cases.count_recent_tags(connection, model.id).most_common():
            if tag not in numbers:
                key, _, value = tag.partition("=")
                others.setdefault(key, []).append(value)
    unmonitored = [
        TagKeyCount(key=key, values=len(values), examples=values[:_EXAMPLES])
        for key, values in sorted(others.items())
    ]
    return TagList(model=model.name, monitored=monitored, unmonitored=unmonitored)


def _count_predictions(connection: Connection, model_id: int, number: int) -> int:
    tally = windows.read_tally(connection, Selection(model_id, segment=number))
    return round(float(tally.sums[..., Sum.COUNT].sum()))


def forget_some_tags(
    database: Database, name: str, tag: Line, after: After, author: Author
) -> tuple[Forgotten, int | None]:
    """Takes one short step. Returns what it did, and the next `after` unless it was the last.

    `tag` is key=value, or a key alone for all its values. The audit trail names only the key, since the
    value may be why it has to go.
    """
    pattern = TagPattern.of(tag)
    if not pattern.key:
        raise InvalidInput("`forget` takes a tag's key, such as email, or one tag, such as shop=17.")
    with database.read() as connection:
        model = registry.get_model(connection, name)
        found = forgetting.find_tagged(connection, model.id, pattern, after)
    job = f"Forgot {'every' if pattern.value is None else 'one'} value of the tag {pattern.key}."

    def record(connection: Connection, cases: int) -> None:
        audit_counts.add_cases(
            connection,
            model.id,
            author.actor,
            author.reason,
            _FORGET,
            job=job,
            cases=cases,
            continues=after > 0,
        )

    def untag(connection: Connection) -> Forgotten:
        lost = forgetting.untag(connection, model.id, pattern, [row.id for row in found.rows])
        if lost:
            # Those that have a place keep their names until their last case has gone.
            forget_unused(connection, model.id, set(lost) - segments.placed(connection, model.id).keys())
            record(connection, len(lost))
        return Forgotten(model=model.name, cases=len(lost))

    def drop_names(connection: Connection) -> Forgotten:
        placed = segments.placed(connection, model.id)
        before = set(filter(pattern.matches, placed))
        removal.drop_removed_sums(connection, model.id, [placed[each] for each in before])
        forget_unused(connection, model.id, before | {tag} if pattern.value is not None else before)
        stored_text.forget_slices(connection, model.id)
        left = before & segments.placed(connection, model.id).keys()
        if before != left:
            record(connection, 0)
        return Forgotten(model=model.name, segments=len(before - left), still_in_use=len(left))

    done = Forgotten(model=model.name)
    if found.reached is None:
        done = database.write(drop_names, alone=True)
        database.drop_old_pages()
    elif found.rows:
        done = database.write(untag)
        database.let_others_write()
    return done, found.reached
