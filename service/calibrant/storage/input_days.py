"""The daily summaries of each estimator's inputs."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import delete, select, update

from calibrant.domain.inputs import FeatureSummary, InputDay, Sighting
from calibrant.storage import bulk, results
from calibrant.storage.database import Connection
from calibrant.storage.tables import input_days

_SIGHTINGS = TypeAdapter(tuple[Sighting, ...])
_SUMMARIES = TypeAdapter(tuple[FeatureSummary, ...])


class Watched(NamedTuple):
    """An estimator of a model, which is known by the first version that had it."""

    model_id: int
    scores_of: int


def read_days(connection: Connection, watched: Watched) -> dict[int, InputDay]:
    """By their start. One that cannot be read is left out, so it is summarised again."""
    columns = input_days.c
    query = select(columns.day, columns.cases, columns.with_features, columns.sightings)
    days = {}
    for day, counted, with_features, sightings in connection.execute(query.filter_by(**watched._asdict())):
        with suppress(ValidationError):
            days[day] = InputDay(counted, with_features, _SIGHTINGS.validate_json(sightings))
    return days


def read_summaries(connection: Connection, watched: Watched, day: int) -> tuple[FeatureSummary, ...] | None:
    stored = connection.scalar(select(input_days.c.summaries).filter_by(day=day, **watched._asdict()))
    with suppress(ValidationError):
        return _SUMMARIES.validate_json(stored or "[]") or None
    return None


def put_day(
    connection: Connection,
    watched: Watched,
    day: int,
    found: InputDay,
    summaries: tuple[FeatureSummary, ...] | None,
) -> None:
    drop_days(connection, watched, [day])
    sightings = _SIGHTINGS.dump_json(found.sightings).decode()
    packed = _SUMMARIES.dump_json(summaries or (), exclude_defaults=True).decode()
    columns = (*Watched._fields, "day", "cases", "with_features", "sightings", "summaries")
    row = (*watched, day, found.cases, found.with_features, sightings, packed)
    bulk.insert_absent(connection, input_days, columns, [row])


def mark_behind(connection: Connection, model_id: int, days: Collection[int]) -> None:
    """Has these days summarised again whatever their counts, and the next ones, which build on them."""
    columns, before = input_days.c, None
    query = select(columns.scores_of, columns.day).filter_by(model_id=model_id)
    for scores_of, day in connection.execute(query.order_by(columns.scores_of, columns.day)).all():
        if day in days or before in days:
            row = update(input_days).filter_by(model_id=model_id, scores_of=scores_of, day=day)
            connection.execute(row.values(cases=0))
        before = day


def drop_days(connection: Connection, watched: Watched, days: Iterable[int]) -> None:
    for day in days:
        results.note_change(connection, watched.model_id)
        connection.execute(delete(input_days).filter_by(day=day, **watched._asdict()))
