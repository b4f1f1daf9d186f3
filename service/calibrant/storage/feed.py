"""How many labels were observed on each day, matched or pending, kept in step with the rows."""

from collections.abc import Iterable

import numpy as np
from sqlalchemy import func, select

from calibrant.domain.tally import Feed
from calibrant.domain.times import DAY
from calibrant.storage import bulk, results
from calibrant.storage.database import Connection, shard_of
from calibrant.storage.tables import feed_days

_KEY = ("model_id", "shard", "day")
_COUNTS = ("matched", "pending", "newest")

# A label's observed_at, whether it has its prediction, and 1 or -1. A time of None changes nothing.
FeedChange = tuple[int | None, bool, int]


def apply(connection: Connection, model_id: int, changes: Iterable[FeedChange]) -> None:
    days: dict[int, list[int]] = {}
    for observed_at, matched, sign in changes:
        if observed_at is None:
            continue
        counts = days.setdefault(observed_at // DAY * DAY, [0, 0, 0])
        counts[0 if matched else 1] += sign
        if matched and sign > 0 and observed_at > counts[2]:
            counts[2] = observed_at
    add_counts(connection, model_id, days)


def add_counts(connection: Connection, model_id: int, days: dict[int, list[int]]) -> None:
    """Adds each day's matched and pending counts and its newest time. This empties part of `days`."""
    results.note_change(connection, model_id)
    shard = shard_of(connection)
    keys = [(model_id, shard, day) for day in sorted(days)]
    updates = []
    for day, matched, pending, newest in bulk.select_locked(
        connection, feed_days, _KEY, keys, ("day", *_COUNTS)
    ):
        more = days.pop(day)
        updates.append((model_id, shard, day, matched + more[0], pending + more[1], max(newest, more[2])))
    bulk.update_locked(connection, feed_days, _KEY, _COUNTS, updates)
    inserts = [(model_id, shard, day, *counts) for day, counts in sorted(days.items())]
    bulk.insert_absent(connection, feed_days, _KEY + _COUNTS, inserts)


def read_feed(connection: Connection, model_id: int) -> Feed:
    matched, pending = func.sum(feed_days.c.matched), func.sum(feed_days.c.pending)
    rows = connection.execute(
        select(feed_days.c.day, matched, pending, func.max(feed_days.c.newest))
        .where(feed_days.c.model_id == model_id)
        .group_by(feed_days.c.day)
        .having(matched + pending > 0)
        .order_by(feed_days.c.day)
    )
    table = np.array([tuple(row) for row in rows], np.int64).reshape(-1, 4)
    return Feed(table[:, 0], table[:, 1], table[:, 2], np.where(table[:, 1] > 0, table[:, 3], 0))
