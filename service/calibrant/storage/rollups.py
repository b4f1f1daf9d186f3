"""Sums for each version, hour or day, and segment, changed in the transaction that changes the rows.

A rollup is one packed row of (slot, value) pairs, so a year of days reads in a few milliseconds.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from sqlalchemy import ColumnElement

from calibrant.domain.arrays import Floats, Ints
from calibrant.domain.selection import ALL_TRAFFIC, Selection, class_stream
from calibrant.domain.tally import ALL_SLOTS, SLOTS, Cases, slots_as_read
from calibrant.domain.times import DAY, HOUR
from calibrant.storage import bulk
from calibrant.storage.database import Connection, shard_of
from calibrant.storage.tables import rollups

PAIR = np.dtype([("slot", "<u2"), ("value", "<i8")])
_KEY = ("model_id", "shard", "segment", "span", "start", "version")
_SUMMED_AT_ONCE = 20_000  # cases times classes, which bounds memory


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
    # With many classes: a row of probabilities for each case, and its label's class.
    classes: tuple[Floats, Ints] | None = None

    def by_bucket(self) -> Iterator[tuple[Bucket, tuple[Ints, Ints]]]:
        """Yields the slots and the values to add to each bucket, in the order in which writers lock them."""
        if self.classes is not None:
            yield from self._by_class(*self.classes)
        slots, values = self.cases.all_summands()
        values *= self.signs[:, None]
        known: dict[tuple[int, ...], tuple[Ints, Ints]] = {}  # an hour and its day mostly share their cases
        for bucket, rows in sorted(self._rows_by_bucket().items()):
            if (added := known.get(key := tuple(rows))) is None:
                index = np.array(rows)
                places, sums = slots.take(index, axis=0).ravel(), values.take(index, axis=0).ravel()
                if self.cases.stakes is not None:  # most of their columns are zeros
                    places, sums = places[sums != 0], sums[sums != 0]
                added = known[key] = places, sums
            yield bucket, added

    def _by_class(self, probabilities: Floats, labels: Ints) -> Iterator[tuple[Bucket, tuple[Ints, Ints]]]:
        days: dict[tuple[int, int], list[int]] = {}
        for row, key in enumerate(zip((self.cases.predicted_at // DAY).tolist(), self.versions, strict=True)):
            days.setdefault(key, []).append(row)
        groups = [(key, np.array(rows)) for key, rows in sorted(days.items())]
        cases, count = len(self.cases), probabilities.shape[1]
        step = max(_SUMMED_AT_ONCE // cases, 1)
        for end in range(count, 0, -step):
            indexes = np.arange(end - 1, max(end - step, 0) - 1, -1)
            streams = self.cases.against_the_rest(np.nan_to_num(probabilities[:, indexes]), labels, indexes)
            slots, values = (each.reshape(len(indexes), cases, -1) for each in streams.all_summands())
            values *= self.signs[:, None]
            for place, index in enumerate(indexes.tolist()):
                for (day, version), rows in groups:
                    if not np.isnan(probabilities[rows[0], index]):  # an older version may lack the class
                        added = slots[place, rows].ravel(), values[place, rows].ravel()
                        yield Bucket(class_stream(index), DAY, day * DAY, version), added

    def _rows_by_bucket(self) -> dict[Bucket, list[int]]:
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
    shard = shard_of(connection)
    touched = {(model_id, shard, *bucket): added for bucket, added in change.by_bucket()}
    found = bulk.select_locked(connection, rollups, _KEY, list(touched), (*_KEY, "slots"))
    stored = {tuple(row[:-1]): row[-1] for row in found}
    updates: list[tuple[object, ...]] = []
    inserts: list[tuple[object, ...]] = []
    for key, (slots, values) in touched.items():
        row = (*key, _added(stored.get(key, b""), slots, values, plain=change.cases.stakes is None))
        (updates if key in stored else inserts).append(row)
    bulk.update_locked(connection, rollups, _KEY, ("slots",), updates)
    bulk.insert_absent(connection, rollups, (*_KEY, "slots"), inserts)


def _added(packed: bytes, slots: Ints, values: Ints, *, plain: bool) -> bytes:
    """The stakes have too many slots to lay out for each group, so a rollup with any is merged instead."""
    last_slot = int.from_bytes(packed[-PAIR.itemsize :][: PAIR["slot"].itemsize], "little")
    if plain and last_slot < SLOTS:
        sums = unpack(packed, SLOTS)
        np.add.at(sums, slots, values)
        return pack(sums)
    pairs = np.frombuffer(packed, PAIR)
    known = pairs["slot"].astype(np.int64)
    places = known.searchsorted(slots)
    is_new = known.take(places, mode="clip") != slots if len(known) else np.ones(len(slots), np.bool_)
    if is_new.any():
        new = np.unique(slots[is_new])
        merged = np.zeros(len(known) + len(new), PAIR)
        merged["slot"] = every = np.sort(np.concatenate([known, new]))
        merged["value"][every.searchsorted(known)] = pairs["value"]
        places = every.searchsorted(slots)
    else:
        merged = np.frombuffer(bytearray(packed), PAIR)
    np.add.at(merged["value"], places, values)
    return (merged if merged["value"].all() else merged[merged["value"] != 0]).tobytes()


def pack(sums: Ints) -> bytes:
    slots = (sums != 0).nonzero()[0]
    pairs = np.empty(len(slots), PAIR)
    pairs["slot"], pairs["value"] = slots, sums[slots]
    return pairs.tobytes()


def unpack(packed: bytes, size: int = ALL_SLOTS) -> Ints:
    pairs = np.frombuffer(packed, PAIR)
    sums = np.zeros(size, np.int64)
    sums[pairs["slot"]] = pairs["value"]
    return sums


def matching(selection: Selection, span: int) -> list[ColumnElement[bool]]:
    """The buckets that start within the selection."""
    conditions = [
        rollups.c.model_id == selection.model_id,
        rollups.c.segment == selection.segment,
        rollups.c.span == span,
    ]
    versions = selection.versions
    conditions.append(rollups.c.version > 0 if versions is None else rollups.c.version.in_(versions))
    if selection.since is not None:
        conditions.append(rollups.c.start >= selection.since)
    if selection.until is not None:
        conditions.append(rollups.c.start < selection.until)
    return conditions


def read_pairs(packed: Iterable[bytes], selection: Selection) -> tuple[Ints, Ints]:
    """Returns the slots and values of several rollups, as the selection reads them."""
    pairs = np.frombuffer(b"".join(packed), PAIR)
    return slots_as_read(selection.flagged_are_treated)[pairs["slot"]], pairs["value"]
