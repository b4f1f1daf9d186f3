"""Counting the cases again, to find and mend rollups and feed days that disagree with them.

A sound write changes the cases and their sums alike. So a difference found on one snapshot is still the
difference later, and adding it mends the sums without holding writers off during the count.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from sqlalchemy import case, delete, func, select

from calibrant.domain.arrays import Ints
from calibrant.domain.selection import Selection
from calibrant.domain.tally import ALL_SLOTS
from calibrant.domain.times import DAY, floor_to
from calibrant.storage import bulk, ledger, rollups, tables
from calibrant.storage.cases import CHUNK_ROWS, in_order, matching
from calibrant.storage.database import Connection, shard_of
from calibrant.storage.results import note_change
from calibrant.storage.rollups import Bucket
from calibrant.storage.tables import REMOVED_SHARD, cases, feed_days

_ROLLUPS_AT_A_TIME = 200  # each can hold 20 kB


class RollupGap(NamedTuple):
    bucket: Bucket
    missing: Ints  # what the stored sums lack


class FeedGap(NamedTuple):
    day: int
    matched: int  # what the stored counts lack
    pending: int
    newest: int


class _Term(NamedTuple):
    day: int
    bucket: Bucket
    sums: Ints | None  # None for a stored row that cannot be read


def count_predictions(connection: Connection, model_id: int) -> int:
    return connection.execute(select(func.count()).where(*matching(Selection(model_id)))).scalar_one()


def rollup_gaps(connection: Connection, model_id: int) -> Iterator[list[RollupGap]]:
    """For each day that has any. Only one day's sums are in memory at a time."""
    by_day = itemgetter(0)
    terms = heapq.merge(_counted(connection, model_id), _stored(connection, model_id), key=by_day)
    for _, of_day in groupby(terms, by_day):
        missing: dict[Bucket, Ints] = defaultdict(lambda: np.zeros(ALL_SLOTS, np.int64))
        unreadable = set()
        for _, bucket, sums in of_day:
            missing[bucket] += 0 if sums is None else sums
            if sums is None:
                unreadable.add(bucket)
        wrong = sorted(bucket for bucket, sums in missing.items() if sums.any() or bucket in unreadable)
        if wrong:
            yield [RollupGap(bucket, missing[bucket]) for bucket in wrong]


def _counted(connection: Connection, model_id: int) -> Iterator[_Term]:
    query = select(*(cases.c[name] for name in ledger.Held._fields))
    query = in_order(query.where(*matching(Selection(model_id))), newest_first=False)
    with connection.execute(query.execution_options(yield_per=CHUNK_ROWS)) as result:
        for page in result.partitions():
            change = ledger.change_of([(1, held, held) for held in map(ledger.Held._make, page)])
            for bucket, (slots, values) in sorted(change.by_bucket(), key=lambda each: each[0].start):
                sums = np.zeros(ALL_SLOTS, np.int64)
                np.add.at(sums, slots, values)
                yield _Term(floor_to(bucket.start, DAY), bucket, sums)


def _stored(connection: Connection, model_id: int) -> Iterator[_Term]:
    table = tables.rollups
    query = select(*table.c["slots", "shard", *Bucket._fields]).filter_by(model_id=model_id)
    query = query.order_by(table.c.start).execution_options(yield_per=_ROLLUPS_AT_A_TIME)
    with connection.execute(query) as result:
        for packed, shard, *key in result:
            bucket, sums = Bucket(*key), _readable(packed)
            if sums is None or shard != REMOVED_SHARD:
                yield _Term(floor_to(bucket.start, DAY), bucket, None if sums is None else -sums)


def _readable(packed: bytes) -> Ints | None:
    try:
        return rollups.unpack(packed)
    except (ValueError, IndexError):
        return None


def mend_rollups(connection: Connection, model_id: int, gaps: list[RollupGap]) -> None:
    """Leaves each bucket in one row, beside that of its removed cases.

    A row that cannot be read was counted as empty, and goes.
    """
    table, shard = tables.rollups, shard_of(connection)
    for bucket, missing in gaps:
        note_change(connection, model_id)
        rows = delete(table).filter_by(model_id=model_id, **bucket._asdict())
        found = connection.execute(rows.returning(table.c.shard, table.c.slots)).all()
        held = {number: sums for number, packed in found if (sums := _readable(packed)) is not None}
        kept = {REMOVED_SHARD: held.pop(REMOVED_SHARD)} if REMOVED_SHARD in held else {}
        kept[shard] = sum(held.values(), start=missing)
        mended = [
            (model_id, number, *bucket, rollups.pack(sums)) for number, sums in kept.items() if sums.any()
        ]
        bulk.insert_absent(connection, table, ("model_id", "shard", *Bucket._fields, "slots"), mended)


def feed_gaps(connection: Connection, model_id: int) -> list[FeedGap]:
    at, matched = cases.c.observed_at, case((cases.c.version.is_(None), 0), else_=1)
    day = (at - (at % DAY + DAY) % DAY).label("day")  # SQL's remainder is negative before 1970
    counting = select(day, func.sum(matched), func.sum(1 - matched), func.max(case((matched == 1, at))))
    counting = counting.where(cases.c.model_id == model_id, at.is_not(None)).group_by("day")
    stored = feed_days.c
    reading = select(stored.day, func.sum(stored.matched), func.sum(stored.pending), func.max(stored.newest))
    reading = reading.where(stored.model_id == model_id, stored.shard != REMOVED_SHARD).group_by(stored.day)
    counted, kept = ({row[0]: row[1:] for row in connection.execute(query)} for query in (counting, reading))
    gaps = []
    for start in sorted(counted.keys() | kept.keys()):
        true, found = counted.get(start, (0, 0, None)), kept.get(start, (0, 0, 0))
        gap = FeedGap(start, int(true[0] - found[0]), int(true[1] - found[1]), true[2] or 0)
        # A day's newest time stays when its label is corrected or erased, so only too early a one is wrong.
        if gap.matched or gap.pending or gap.newest > found[2]:
            gaps.append(gap)
    return gaps
