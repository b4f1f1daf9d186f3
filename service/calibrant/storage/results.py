"""Each model's latest result, and the count of changes that tells whether it still holds."""

from importlib.metadata import version
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import Select, delete, func, select

from calibrant.domain.identity import digest_of
from calibrant.storage import bulk
from calibrant.storage.database import Connection, shard_of
from calibrant.storage.tables import change_counts, models, results, segments

Query = TypeVar("Query", bound=Select[*tuple[Any, ...]])

RELEASE = version("calibrant")
_COUNT = (
    "INSERT INTO change_counts (model_id, shard, changes, erasures) VALUES ({0}, {0}, 1, {0}) "
    "ON CONFLICT (model_id, shard) DO UPDATE SET changes = change_counts.changes + 1, "
    "erasures = change_counts.erasures + excluded.erasures"
)
_COUNT_BY_DIALECT = {"sqlite": _COUNT.format("?"), "postgresql": _COUNT.format("%s")}


class State(NamedTuple):
    """It differs after every write that can change a model's health."""

    changes: int
    erasures: int
    digest: int  # of the release, the model's row and its segments


def note_change(connection: Connection, model_id: int, *, erasure: bool = False) -> None:
    """Call it in each write that changes a model's sums or takes cases away."""
    statement = _COUNT_BY_DIALECT[connection.dialect.name]
    bulk.execute(connection, statement, (model_id, shard_of(connection), int(erasure)))


def read_states(connection: Connection, model_id: int | None = None) -> dict[int, State]:
    """Of one model or of all, by id."""
    counts, places = change_counts.c, segments.c
    summing = select(counts.model_id, func.sum(counts.changes), func.sum(counts.erasures))
    sums = {
        row[0]: (int(row[1]), int(row[2]))
        for row in connection.execute(_of(model_id, summing).group_by(counts.model_id))
    }
    # No number is given out twice, and the model's row has the last one.
    counting = select(places.model_id, func.count(), func.count(places.backfilled_at))
    placed = {
        row[0]: row[1:] for row in connection.execute(_of(model_id, counting).group_by(places.model_id))
    }
    return {
        row.id: State(*sums.get(row.id, (0, 0)), digest_of([RELEASE, *row, placed.get(row.id)]))
        for row in connection.execute(_of(model_id, select(models)))
    }


def read_documents(connection: Connection, model_id: int | None = None) -> dict[int, str]:
    return dict(connection.execute(_of(model_id, select(results.c.model_id, results.c.document))).all())


def put(connection: Connection, model_id: int, seen: State, judged_at: int, document: str) -> None:
    """Stores nothing if a newer result is there, or if text that this one may quote has been erased since."""
    state = read_states(connection, model_id).get(model_id)
    if state is None or state.erasures != seen.erasures:
        return
    key, columns = ("model_id",), ("changes", "judged_at", "document")
    row = (model_id, seen.changes, judged_at, document)
    if not (stored := bulk.select_locked(connection, results, key, [(model_id,)], columns[:2])):
        bulk.insert_absent(connection, results, key + columns, [row])
    elif tuple(stored[0]) <= (seen.changes, judged_at):
        bulk.update_locked(connection, results, key, columns, [row])


def drop(connection: Connection, model_id: int) -> None:
    connection.execute(delete(results).filter_by(model_id=model_id))


def _of(model_id: int | None, query: Query) -> Query:
    """The query's first column is a model's id."""
    return query if model_id is None else query.where(query.selected_columns[0] == model_id)
