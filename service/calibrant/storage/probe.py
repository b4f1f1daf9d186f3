"""Finding out whether a prediction could be stored now, without storing one."""

from functools import partial

from sqlalchemy import RowMapping, delete, false, select, tuple_

from calibrant.domain import times
from calibrant.domain.selection import ALL_TRAFFIC
from calibrant.domain.times import DAY, HOUR, floor_to
from calibrant.storage.database import Connection, Database
from calibrant.storage.tables import cases, models, rollups

# Writers queue behind a probe that waits for a row, so it does not wait long.
_BRIEF_LOCKS = "SET LOCAL lock_timeout = 1000"


def require_not_read_only(database: Database) -> None:
    """This is cheap enough to call every second. Only PostgreSQL can turn read-only while it is open."""
    if not database.is_sqlite:
        with database.read() as connection:
            _touch_tables(connection)


def require_writable(database: Database) -> None:
    """Also takes each lock that a prediction needs, one at a time so as to hold up no other writer."""
    database.write(_touch_tables)
    if database.is_sqlite:
        return
    current = [(span, floor_to(times.now(), span)) for span in (HOUR, DAY)]
    query = select(*rollups.primary_key).where(
        rollups.c.model_id.in_(select(models.c.id)),
        rollups.c.segment == ALL_TRAFFIC,
        tuple_(rollups.c.span, rollups.c.start).in_(current),
    )
    with database.read() as connection:
        keys = connection.execute(query).mappings().all()
    for key in keys:
        database.write(partial(_lock_rollup, key=key))


def _touch_tables(connection: Connection) -> None:
    """Deleting nothing still needs the right to write, and the table's lock."""
    for table in (cases, rollups):
        connection.execute(delete(table).where(false()))


def _lock_rollup(connection: Connection, key: RowMapping) -> None:
    connection.exec_driver_sql(_BRIEF_LOCKS)
    connection.execute(select(rollups.c.shard).filter_by(**key).with_for_update())
