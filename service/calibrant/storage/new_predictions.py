"""Storing new predictions, with their effect on the rollups and the feed in the same transaction."""

from itertools import chain, compress, repeat
from operator import itemgetter

from calibrant.storage import bulk, feed, rollups, segments
from calibrant.storage.changes import SETTLED, CaseColumns, change_in, columns_of
from calibrant.storage.database import Connection
from calibrant.storage.ledger import Held, Ledger, Settled, history_from
from calibrant.storage.tables import cases

_NO_OUTCOME = Settled(None, 0, None, None, "[]")


class IdTaken(Exception):
    """Raised to roll back a hopeful insert that met an existing row."""


def change_ahead(new: CaseColumns) -> rollups.Change | None:
    """Sums what can be summed before the write lock is taken. Tags get their numbers only under it."""
    return None if "segments" in new else change_in(new, [1] * len(new["id"]))


def add_fresh(connection: Connection, model_id: int, new: CaseColumns, change: rollups.Change | None) -> None:
    """Saves the look-up when, as usual, every id is new. Raises IdTaken if one is not."""
    new = _with_segment_ids(connection, model_id, new)
    if not bulk.try_load(connection, cases, *_insertion(connection, model_id, new)):
        raise IdTaken
    rollups.apply(connection, model_id, change or change_in(new, [1] * len(new["id"])))


def add(connection: Connection, model_id: int, new: CaseColumns, held: dict[str, Held]) -> None:
    """Each prediction either has no row, or joins the pending outcome that `held` has for it."""
    new, ledger = _with_segment_ids(connection, model_id, new), Ledger(connection, model_id)
    count = len(new["id"])
    outcomes = [_NO_OUTCOME] * count
    updates, feed_changes = [], []
    for row, early in enumerate(map(held.get, new["id"])):
        if early:
            # The model may have gained the label's class while the outcome waited.
            top_class = new["top_class"][row] if "top_class" in new else None
            outcomes[row] = outcome = ledger.settle(history_from(early.reports)).against(top_class)
            predicted = (column[row] for column in new.values())
            updates.append((early.seq, *predicted, outcome.label, outcome.label_class))
            feed_changes += [(early.observed_at, False, -1), (early.observed_at, True, 1)]
    bulk.update_locked(connection, cases, ("seq",), (*new, "label", "label_class"), updates)
    has_no_row = [case_id not in held for case_id in new["id"]]
    absent = {name: list(compress(column, has_no_row)) for name, column in new.items()}
    bulk.insert_absent(connection, cases, *_insertion(connection, model_id, absent))
    if feed_changes:
        feed.apply(connection, model_id, feed_changes)
    rollups.apply(connection, model_id, change_in(new | columns_of(outcomes, SETTLED), [1] * count))


def _with_segment_ids(connection: Connection, model_id: int, new: CaseColumns) -> CaseColumns:
    if "segments" not in new:
        return new
    tags = {text: segments.tags_of(text) for text in dict.fromkeys(new["segments"])}
    numbers = segments.admit(connection, model_id, dict.fromkeys(chain.from_iterable(tags.values())))
    joined = {
        text: segments.join_numbers(numbers[tag] for tag in each if tag in numbers)
        for text, each in tags.items()
    }
    return new | {"segment_ids": list(map(joined.get, new["segments"]))}


def _insertion(connection: Connection, model_id: int, new: CaseColumns) -> tuple[bulk.Columns, bulk.Rows]:
    rows = list(zip(*new.values(), repeat(model_id), strict=False))
    # PostgreSQL waits on another writer's uncommitted key, so all insert in one order. SQLite has one
    # writer, and keeping the caller's order puts cases that are labelled together on the same pages.
    if connection.dialect.name != "sqlite":
        rows.sort(key=itemgetter(list(new).index("id")))
    return (*new, "model_id"), rows
