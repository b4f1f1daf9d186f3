"""Reading, inserting and updating many rows by key, in few statements and with little work a row.

SQLite takes the rows as a VALUES list. `executemany` would release the interpreter lock at every row, and
wait for it each time on a busy server. PostgreSQL takes them as one JSON array, which costs Python a
fraction of what the driver's arrays do.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple, cast

from pydantic_core import to_json
from sqlalchemy import LargeBinary, Table
from sqlalchemy.dialects import postgresql
from sqlalchemy.exc import DBAPIError

from calibrant.storage.database import Connection, Contended

Columns = tuple[str, ...]
Rows = Sequence[Sequence[Any]]

# Few enough for SQLite to keep each statement compiled, and far below its limit on variables.
_SQLITE_ROWS = 128
_COPY_FROM_ROWS = 100  # below this, COPY's extra round trip costs more than it saves


class Executed(NamedTuple):
    rows: Rows
    rowcount: int


def execute(connection: Connection, statement: str, parameters: tuple[Any, ...]) -> Executed:
    """On SQLite it goes straight to the driver, since SQLAlchemy takes longer than a small statement does."""
    if connection.dialect.name != "sqlite":
        result = connection.exec_driver_sql(statement, parameters)
        return Executed(result.all() if result.returns_rows else (), result.rowcount)
    try:
        cursor = cast(sqlite3.Connection, connection.connection.dbapi_connection).execute(
            statement, parameters
        )
        return Executed(cursor.fetchall(), cursor.rowcount)
    except sqlite3.Error as error:
        raise DBAPIError.instance(None, None, error, sqlite3.Error) from None


def select_locked(connection: Connection, table: Table, key: Columns, keys: Rows, columns: Columns) -> Rows:
    """The rows that exist, locked in the order of `keys`: sort those, or two writers can deadlock."""
    wanted = ", ".join(f"{table.name}.{name}" for name in columns)
    match = _matching(table, key)
    if connection.dialect.name == "sqlite":
        sql = f"SELECT {wanted} FROM {{given}} CROSS JOIN {table.name} WHERE {match}"
    else:
        one = f"SELECT {wanted} FROM {table.name} WHERE {match} FOR UPDATE"
        sql = f"SELECT found.* FROM {{given}}, LATERAL ({one}) AS found"
    return [row for result in _run(connection, sql, table, key, keys) for row in result.rows]


def try_insert(connection: Connection, table: Table, columns: Columns, rows: Rows) -> bool:
    """Whether every row was new. If not, the new ones are in, so the caller must roll back."""
    sql = (
        f"INSERT INTO {table.name} ({', '.join(columns)}) "
        "SELECT * FROM {given} WHERE true ON CONFLICT DO NOTHING"
    )
    return sum(result.rowcount for result in _run(connection, sql, table, columns, rows)) == len(rows)


def try_load(connection: Connection, table: Table, columns: Columns, rows: Rows) -> bool:
    """As `try_insert`, but twice as fast for many rows on PostgreSQL. There a clash ends the transaction."""
    if connection.dialect.name == "sqlite" or len(rows) < _COPY_FROM_ROWS:
        return try_insert(connection, table, columns, rows)
    import psycopg  # loaded already, and only if PostgreSQL is in use

    try:
        with (
            closing(connection.connection.cursor()) as cursor,
            cursor.copy(f"COPY {table.name} ({', '.join(columns)}) FROM STDIN") as copy,
        ):
            for row in rows:
                copy.write_row(row)
    except psycopg.errors.UniqueViolation:
        return False
    except psycopg.Error as error:
        raise DBAPIError.instance(None, None, error, psycopg.Error) from None
    return True


def insert_absent(connection: Connection, table: Table, columns: Columns, rows: Rows) -> None:
    """Inserts rows that `select_locked` did not find. If another writer was first, the write is retried."""
    if not try_insert(connection, table, columns, rows):
        raise Contended


def update_locked(connection: Connection, table: Table, key: Columns, columns: Columns, rows: Rows) -> None:
    """Each row holds its key's values, then those of `columns`."""
    try_update(connection, table, key, (), columns, rows)


def try_update(
    connection: Connection, table: Table, key: Columns, seen: Columns, columns: Columns, rows: Rows
) -> bool:
    """Whether every row still had the values `seen`. If not, the caller must roll back.

    Each row holds the values of `key`, `seen` and `columns`, in that order. Only SQLite takes any `seen`.
    """
    places = list(enumerate(seen + columns, len(key) + 1))
    guards = "".join(f" AND {name} IS given.column{n}" for n, name in places[: len(seen)])
    changes = ", ".join(f"{name} = given.column{n}" for n, name in places[len(seen) :])
    sql = f"UPDATE {table.name} SET {changes} FROM {{given}} WHERE {_matching(table, key)}{guards}"
    results = _run(connection, sql, table, key + seen + columns, rows)
    return sum(result.rowcount for result in results) == len(rows)


@lru_cache
def _matching(table: Table, key: Columns) -> str:
    return " AND ".join(f"{table.name}.{name} = given.column{n}" for n, name in enumerate(key, 1))


def _run(connection: Connection, sql: str, table: Table, columns: Columns, rows: Rows) -> Iterator[Executed]:
    """Runs `sql` with {given} standing for the rows, as a table with column1, column2 and so on."""
    if connection.dialect.name == "sqlite":
        marks = f"({', '.join('?' * len(columns))})"
        for start in range(0, len(rows), _SQLITE_ROWS):
            chunk = rows[start : start + _SQLITE_ROWS]
            statement = sql.format(given=f"(VALUES {', '.join([marks] * len(chunk))}) AS given")
            yield execute(connection, statement, tuple(chain.from_iterable(chunk)))
    elif rows:
        statement = sql.format(given=_from_json(table, columns))
        yield execute(connection, statement, (to_json(rows, bytes_mode="hex").decode(),))


@lru_cache
def _from_json(table: Table, columns: Columns) -> str:
    dialect = postgresql.dialect()  # type: ignore[no-untyped-call]
    values = [
        f"decode(r->>{n}, 'hex')"
        if isinstance(table.c[name].type, LargeBinary)
        else f"(r->>{n})::{table.c[name].type.compile(dialect)}"
        for n, name in enumerate(columns)
    ]
    named = ", ".join(f"{value} AS column{n}" for n, value in enumerate(values, 1))
    return f"(SELECT {named} FROM jsonb_array_elements(%s::jsonb) r) AS given"
