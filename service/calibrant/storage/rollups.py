"""Sums for each version, hour or day, and segment, changed in the transaction that changes the rows.

A rollup is one packed row of (slot, value) pairs, so a year of days reads in a few milliseconds.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from sqlalchemy import ColumnElement, select

from calibrant.domain.arrays import Ints
from calibrant.domain.selection import ALL_TRAFFIC, Selection
from calibrant.domain.tally import SLOTS, Cases, Series
from calibrant.domain.times import DAY, HOUR
from calibrant.storage import bulk
from calibrant.storage.database import Connection, shard_of
from calibrant.storage.tables import rollups

PAIR = np.dtype([("slot", "<u2"), ("value", "<i8")])
_KEY = ("model_id", "shard", "segment", "span", "start", "version")


class Bucket(NamedTuple):
    segment: int
    span: int
    start: int
    version: int


class Change(NamedTuple):
    """Cases to add (sign 1) or take away (sign -1); each sequence has an element a case."""

    cases: Cases
    signs: Ints
    versions: Sequence[int]
    segments: Sequence[Sequence[int]]

    def rows_by_bucket(self) -> dict[Bucket, list[int]]:
        hours: dict[tuple[int, int, Sequence[int]], list[int]] = {}
        keys = zip((self.cases.predicted_at // HOUR).tolist(), self.versions, self.segments, strict=True)
        for row, key in enumerate(keys):
            hours.setdefault(key, []).append(row)
        buckets: dict[Bucket, list[int]] = {}
        for (hour, version, segments), rows in hours.items():
            buckets.setdefault(Bucket(ALL_TRAFFIC, HOUR, hour * HOUR, version), []).extend(rows)
            for segment in (ALL_TRAFFIC, *segments):
                buckets.setdefault(Bucket(segment, DAY, hour // 24 * DAY, version), []).extend(rows)
        return buckets


def apply(connection: Connection, model_id: int, change: Change) -> None:
    """Call last in a transaction: these rows are the hottest, and stay locked until the commit."""
    slots, values = change.cases.summands()
    values *= change.signs[:, None]
    shard = shard_of(connection)
    touched = {(model_id, shard, *bucket): rows for bucket, rows in sorted(change.rows_by_bucket().items())}
    found = bulk.select_locked(connection, rollups, _KEY, list(touched), (*_KEY, "slots"))
    stored = {tuple(row[:-1]): row[-1] for row in found}
    updates, inserts = [], []
    for key, rows in touched.items():
        sums = unpack(stored.get(key, b""))
        np.add.at(sums, slots.take(rows, axis=0).ravel(), values.take(rows, axis=0).ravel())
        if key in stored:
            updates.append((*key, pack(sums)))
        else:
            inserts.append((*key, pack(sums)))
    bulk.update_locked(connection, rollups, _KEY, ("slots",), updates)
    bulk.insert_absent(connection, rollups, (*_KEY, "slots"), inserts)


def pack(sums: Ints) -> bytes:
    slots = (sums != 0).nonzero()[0]
    pairs = np.empty(len(slots), PAIR)
    pairs["slot"], pairs["value"] = slots, sums[slots]
    return pairs.tobytes()


def unpack(packed: bytes) -> Ints:
    pairs = np.frombuffer(packed, PAIR)
    sums = np.zeros(SLOTS, np.int64)
    sums[pairs["slot"]] = pairs["value"]
    return sums


def matching(selection: Selection, span: int) -> list[ColumnElement[bool]]:
    """The buckets that start within the selection."""
    conditions = [
        rollups.c.model_id == selection.model_id,
        rollups.c.segment == selection.segment,
        rollups.c.span == span,
    ]
    if selection.versions is not None:
        conditions.append(rollups.c.version.in_(selection.versions))
    if selection.since is not None:
        conditions.append(rollups.c.start >= selection.since)
    if selection.until is not None:
        conditions.append(rollups.c.start < selection.until)
    return conditions


def read_series(connection: Connection, selection: Selection, span: int) -> Series:
    """The hours or days that start within the selection, its versions pooled. Segments have days only."""
    query = select(rollups.c.start, rollups.c.slots).where(*matching(selection, span))
    return series_of(connection.execute(query))


def series_of(rows: Iterable[tuple[int, bytes]]) -> Series:
    rows = list(rows)
    starts, bucket = np.unique(np.array([start for start, _ in rows], np.int64), return_inverse=True)
    pairs = np.frombuffer(b"".join([packed for _, packed in rows]), PAIR)
    first_slots = np.repeat(bucket * SLOTS, [len(packed) // PAIR.itemsize for _, packed in rows])
    return Series.from_slots(starts, first_slots + pairs["slot"], pairs["value"])
