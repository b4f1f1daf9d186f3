"""Copying every table in `tables.metadata` from one database to another, of either kind."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import LargeBinary, Table, Text, func, insert, inspect, literal, select, text

from calibrant.storage import bulk
from calibrant.storage.database import Connection
from calibrant.storage.schema import current_revision
from calibrant.storage.tables import cases, metadata, removed_ids

Page = Sequence[Sequence[Any]]

TABLES = metadata.sorted_tables  # each after those that it refers to

_PAGE_ROWS, _PAGE_BYTES = 2000, 8 * 2**20
_FEW_ROWS = 100


class Checksum(NamedTuple):
    """Of a table's rows in any order. It uses Python's `hash`, so it holds only within one process."""

    rows: int = 0
    total: int = 0

    def plus(self, page: Page) -> "Checksum":
        return Checksum(self.rows + len(page), self.total + sum(hash(tuple(row)) for row in page))


def is_empty(connection: Connection) -> bool:
    """A schema with no rows counts as empty. Another program's table under one of our names does not."""
    names = set(inspect(connection).get_table_names())
    present = [table for table in TABLES if table.name in names]
    if present and current_revision(connection) is None:
        return False
    return not any(connection.scalar(select(literal(1)).select_from(each).limit(1)) for each in present)


def read_pages(connection: Connection, table: Table) -> Iterator[Page]:
    """Pages grow from one row for as long as they stay small, since a row can hold a whole estimator."""
    wide = [n for n, column in enumerate(table.c) if isinstance(column.type, Text | LargeBinary)]
    query = select(table).order_by(*table.primary_key)
    with connection.execute(query.execution_options(stream_results=True, max_row_buffer=1)) as result:
        size = 1
        while page := result.fetchmany(size):
            yield page
            columns = list(zip(*page, strict=True))
            used = sum(sum(map(len, filter(None, columns[n]))) for n in wide)
            size = max(1, min(2 * size, _PAGE_ROWS, size * _PAGE_BYTES // (used + 1)))


def write_page(connection: Connection, table: Table, page: Page) -> None:
    names = tuple(table.c.keys())
    if len(page) < _FEW_ROWS:  # `bulk` would send these to PostgreSQL as JSON, which limits a value's size
        connection.execute(insert(table), [dict(zip(names, row, strict=True)) for row in page])
    else:
        bulk.try_load(connection, table, names, page)  # a row that it refuses shows in the checksum


def checksum_of(pages: Iterable[Page]) -> Checksum:
    found = Checksum()
    for page in pages:
        found = found.plus(page)
    return found


def has_changed(connection: Connection, checksums: dict[str, Checksum], last: dict[str, int]) -> bool:
    """The cases need not be read again, since a change to them changes the sums too."""
    others = (table for table in TABLES if table not in (cases, removed_ids))
    return last_numbers(connection) != last or any(
        checksum_of(read_pages(connection, table)) != checksums[table.name] for table in others
    )


def last_numbers(connection: Connection) -> dict[str, int]:
    """The highest key that each table has given out, also to a row that has since been deleted."""
    found = {}
    for table in TABLES:
        if (key := table.autoincrement_column) is None:
            continue
        given = None
        if connection.dialect.name != "sqlite":
            sequence = func.pg_get_serial_sequence(table.name, key.name)
            given = connection.scalar(select(func.pg_sequence_last_value(sequence)))
        elif table.dialect_options["sqlite"]["autoincrement"]:
            query = text("SELECT seq FROM sqlite_sequence WHERE name = :name")
            given = connection.scalar(query, {"name": table.name})
        found[table.name] = max(given or 0, connection.scalar(select(func.max(key))) or 0)
    return found


def number_on_from(connection: Connection, last: dict[str, int]) -> None:
    for name, number in last.items():
        table = metadata.tables[name]
        assert table.autoincrement_column is not None
        if number and connection.dialect.name != "sqlite":
            sequence = func.pg_get_serial_sequence(table.name, table.autoincrement_column.name)
            connection.execute(select(func.setval(sequence, number)))
        elif number and table.dialect_options["sqlite"]["autoincrement"]:
            values = {"name": table.name, "seq": number}
            connection.execute(text("DELETE FROM sqlite_sequence WHERE name = :name"), values)
            connection.execute(text("INSERT INTO sqlite_sequence VALUES (:name, :seq)"), values)


def allow_long_pauses(connection: Connection) -> None:
    """PostgreSQL would end the copy's transaction while a slow source is being read."""
    if connection.dialect.name != "sqlite":
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '10min'")


def gather_statistics(connection: Connection) -> None:
    """PostgreSQL's planner would otherwise take the tables for empty until autovacuum comes by."""
    if connection.dialect.name != "sqlite":
        connection.exec_driver_sql(f"ANALYZE {', '.join(table.name for table in TABLES)}")
