"""Exact sums over any window: whole days and hours from rollups, and raw rows for the ragged edges."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sqlalchemy import func, select

from calibrant.domain.arrays import Floats
from calibrant.domain.selection import ALL_TRAFFIC, Selection
from calibrant.domain.tally import Series, Tally, slots_as_read
from calibrant.domain.times import DAY, HOUR, ceil_to, floor_to, period_of
from calibrant.storage import cases, rollups, tables
from calibrant.storage.database import Connection

_ROLLUPS_AT_ONCE = 500  # bounds memory, however long the window


def read_tally(connection: Connection, selection: Selection, first: cases.Position | None = None) -> Tally:
    """`first` starts the window at one case, among others that were predicted at the same instant."""
    spans = (DAY, HOUR) if selection.segment == ALL_TRAFFIC else (DAY,)
    total = Tally.from_slots(*rollups.read_pairs([], selection))
    if first is not None and selection.since == first[0]:
        instant = selection.during(first[0], first[0] + 1)
        total = sum(_from_rows(connection, instant, first), start=total)
        selection = selection.during(first[0] + 1, selection.until)
    return sum(_pieces(connection, selection, spans if selection.has_rollups else ()), start=total)


def read_periods(connection: Connection, selection: Selection, length: int) -> dict[int, Floats]:
    """Returns a tally's sums for each period with rollups, by its start. Periods are whole hours or days."""
    assert selection.since is not None
    assert selection.until is not None
    span = HOUR if length % DAY else DAY
    first = min(ceil_to(selection.since, span), selection.until)
    end = max(floor_to(selection.until, span), first)
    periods: dict[int, Floats] = {}

    for since, until in ((selection.since, first), (end, selection.until)):
        if since < until:
            edge = read_tally(connection, selection.during(since, until)).sums
            periods[period_of(since, length)] = periods.get(period_of(since, length), 0) + edge
    for rows in _rollups(connection, selection.during(first, end), span):
        starts, period = np.unique([period_of(start, length) for start, _ in rows], return_inverse=True)
        buckets = period.repeat([len(packed) // rollups.PAIR.itemsize for _, packed in rows])
        series = Series.from_slots(starts, buckets, *rollups.read_pairs([row[1] for row in rows], selection))
        for start, sums in zip(series.starts.tolist(), series.sums, strict=True):
            periods[start] = periods.get(start, 0) + sums
    return periods


def counted_days(connection: Connection, selection: Selection) -> list[tuple[int, bytes]]:
    """Returns each day's start and the rollup that it would have, for a stream that has none."""
    days: dict[int, bytes] = {}
    for chunk in cases.scan_cases(connection, selection):
        (slots, values), starts = chunk.all_summands(), chunk.predicted_at // DAY * DAY
        for start in np.unique(starts).tolist():
            sums = rollups.unpack(days.get(start, b""))
            np.add.at(sums, slots[starts == start], values[starts == start])
            days[start] = rollups.pack(sums)
    return list(days.items())


def _rollups(connection: Connection, selection: Selection, span: int) -> Iterator[Sequence[Sequence[Any]]]:
    if not selection.has_rollups:
        yield from filter(None, [counted_days(connection, selection)])
        return
    query = select(tables.rollups.c.start, tables.rollups.c.slots).where(*rollups.matching(selection, span))
    yield from connection.execute(query).partitions(_ROLLUPS_AT_ONCE)


def _from_rows(
    connection: Connection, selection: Selection, first: cases.Position | None = None
) -> Iterator[Tally]:
    for chunk in cases.scan_cases(connection, selection, first):
        slots, values = (each.ravel() for each in chunk.all_summands())
        yield Tally.from_slots(slots_as_read(selection.flagged_are_treated)[slots], values)


def _pieces(connection: Connection, selection: Selection, spans: tuple[int, ...]) -> Iterator[Tally]:
    since, until = selection.since, selection.until
    if since is not None and until is not None and since >= until:
        return
    if not spans:
        yield from _from_rows(connection, selection)
        return
    first = None if since is None else ceil_to(since, spans[0])
    end = None if until is None else floor_to(until, spans[0])
    if first is not None and end is not None and first >= end:
        yield from _pieces(connection, selection, spans[1:])
        return
    for rows in _rollups(connection, selection.during(first, end), spans[0]):
        yield Tally.from_slots(*rollups.read_pairs([packed for _, packed in rows], selection))
    if first is not None:
        yield from _pieces(connection, selection.during(since, first), spans[1:])
    if end is not None:
        yield from _pieces(connection, selection.during(end, until), spans[1:])


def newest_prediction(connection: Connection, selection: Selection) -> int | None:
    return _outermost_prediction(connection, selection, newest=True)


def oldest_prediction(connection: Connection, selection: Selection) -> int | None:
    return _outermost_prediction(connection, selection, newest=False)


def _outermost_prediction(connection: Connection, selection: Selection, *, newest: bool) -> int | None:
    """Rollups name the bucket to look in, so a retired version is found without passing later rows."""
    span = HOUR if selection.segment == ALL_TRAFFIC else DAY
    since, until = selection.since, selection.until
    buckets = selection.during(None if since is None else floor_to(since, span), until)
    if not selection.has_rollups:
        buckets = replace(buckets, segment=selection.tagged)
    outermost = (func.max if newest else func.min)(tables.rollups.c.start)
    while (start := connection.scalar(select(outermost).where(*rollups.matching(buckets, span)))) is not None:
        inside = selection.during(
            start if since is None else max(since, start),
            start + span if until is None else min(until, start + span),
        )
        query = select(tables.cases.c.predicted_at).where(*cases.matching(inside))
        found: int | None = connection.scalar(cases.in_order(query, newest_first=newest).limit(1))
        if found is not None:
            return found
        removed = rollups.matching(selection.during(start, start + span), span)
        if connection.scalar(
            select(func.count()).where(*removed, tables.rollups.c.shard == tables.REMOVED_SHARD)
        ):
            assert inside.until is not None
            return inside.until - 1 if newest else inside.since  # only their bucket is still known
        buckets = buckets.during(buckets.since, start) if newest else buckets.during(start + span, until)
    return None
