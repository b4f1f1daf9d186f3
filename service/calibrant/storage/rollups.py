"""Sums for each version, hour or day, and segment, changed in the transaction that changes the rows.

A rollup is one packed row of (slot, value) pairs, so a year of days reads in a few milliseconds.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from sqlalchemy import ColumnElement

from calibrant.domain.arrays import Ints
from calibrant.domain.selection import Selection
from calibrant.domain.tally import ALL_SLOTS, slots_as_read
from calibrant.storage import bulk, results
from calibrant.storage.database import Connection, shard_of
from calibrant.storage.tables import rollups

PAIR = np.dtype([("slot", "<u2"), ("value", "<i8")])
_KEY = ("model_id", "shard", "segment", "span", "start", "version")
_SLOT_BITS = 16
_SLOT_MASK = (1 << _SLOT_BITS) - 1


class Bucket(NamedTuple):
    segment: int
    span: int
    start: int
    version: int


class Change(NamedTuple):
    """What to add to some rollups."""

    buckets: list[Bucket]  # in the order in which writers lock them
    places: Ints  # ascending; see `places_of`
    values: Ints

    def followed_by(self, other: "Change") -> "Change":
        """Its buckets must all come after these."""
        places = np.concatenate((self.places, other.places + (len(self.buckets) << _SLOT_BITS)))
        return Change(self.buckets + other.buckets, places, np.concatenate((self.values, other.values)))

    def by_bucket(self) -> Iterator[tuple[Bucket, tuple[Ints, Ints]]]:
        """Yields the slots and the values to add to each bucket."""
        for bucket, (start, end) in zip(self.buckets, _runs(self.places, len(self.buckets)), strict=True):
            yield bucket, (self.places[start:end] & _SLOT_MASK, self.values[start:end])


def places_of(positions: Ints, slots: Ints) -> Ints:
    """Joins a bucket's position in a list with one of its slots, so that many rollups add up in one pass."""
    return positions << _SLOT_BITS | slots


def summed(places: Ints, values: Ints, *, nearly_sorted: bool = False) -> tuple[Ints, Ints]:
    """Returns each place once, in order, with its total. Those that add up to nothing are left out."""
    if not len(places):
        return places, values
    order = places.argsort(kind="stable" if nearly_sorted else None)
    places = places[order]
    firsts = np.concatenate(([True], places[1:] != places[:-1])).nonzero()[0]
    totals = np.add.reduceat(values[order], firsts)
    kept = totals.nonzero()[0]
    return places[firsts[kept]], totals[kept]


def _runs(places: Ints, buckets: int) -> Iterator[tuple[int, int]]:
    return pairwise(places.searchsorted(np.arange(0, buckets + 1 << _SLOT_BITS, 1 << _SLOT_BITS)).tolist())


def apply(connection: Connection, model_id: int, change: Change) -> None:
    """Call last in a transaction: these rows are the hottest, and stay locked until the commit."""
    results.note_change(connection, model_id)
    shard = shard_of(connection)
    keys = [(model_id, shard, *bucket) for bucket in change.buckets]
    found = bulk.select_locked(connection, rollups, _KEY, keys, (*_KEY, "slots"))
    stored = {tuple(row[:-1]): row[-1] for row in found}
    updates: list[tuple[object, ...]] = []
    inserts: list[tuple[object, ...]] = []
    for key, packed in zip(keys, _added([stored.get(key, b"") for key in keys], change), strict=True):
        (updates if key in stored else inserts).append((*key, packed))
    bulk.update_locked(connection, rollups, _KEY, ("slots",), updates)
    bulk.insert_absent(connection, rollups, (*_KEY, "slots"), inserts)


def _added(packed: list[bytes], change: Change) -> list[bytes]:
    old = np.frombuffer(b"".join(packed), PAIR)
    positions = np.arange(len(packed)).repeat([len(each) // PAIR.itemsize for each in packed])
    places, values = summed(
        np.concatenate((places_of(positions, old["slot"]), change.places)),
        np.concatenate((old["value"], change.values)),
        nearly_sorted=True,
    )
    new = np.empty(len(places), PAIR)
    new["slot"], new["value"] = places & _SLOT_MASK, values
    whole = new.tobytes()
    return [whole[start * PAIR.itemsize : end * PAIR.itemsize] for start, end in _runs(places, len(packed))]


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
