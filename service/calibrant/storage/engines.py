"""Reading the database's URL, and setting up SQLite's connections so that a commit is durable."""

import re
import sqlite3
from pathlib import Path

from sqlalchemy import URL, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from calibrant.errors import InvalidInput

_URL_FORMS = "sqlite:///path/to/calibrant.db or postgresql://user:password@host/database"
_POSTGRES_DEFAULTS = {
    "connect_timeout": "3",  # for each host
    "tcp_user_timeout": "15000",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
}
# What comes before the hosts, the hosts, and the rest.
_POSTGRES_URL = re.compile(r"(postgres[\w+]*://(?:[^:/]*(?::[^@]*)?@)?)([^/?]*)(.*)", re.DOTALL)

# A writer holds the write lock by now, so only another program can be in the way. It retries after each wait.
_WRITER_WAIT_MS = 3
_READER_WAIT_MS = 30_000


def parse_url(text: str) -> URL:
    """Errors leave the URL out, since it may hold a password."""
    try:
        url = _make_url(text)
    except (ArgumentError, ValueError):
        raise InvalidInput(f"CALIBRANT_DATABASE_URL must look like {_URL_FORMS}.") from None
    backend = url.drivername.partition("+")[0]
    if backend in ("postgresql", "postgres"):
        return _with_postgres_defaults(url)
    if backend != "sqlite" or url.database in (None, "", ":memory:"):
        raise InvalidInput(f"CALIBRANT_DATABASE_URL must look like {_URL_FORMS}.")
    return URL.create("sqlite", database=str(Path(str(url.database)).expanduser().absolute()))


def _with_postgres_defaults(url: URL) -> URL:
    url = url.set(drivername="postgresql+psycopg", query={**_POSTGRES_DEFAULTS, **url.query})
    try:
        _, options = url.get_dialect()().create_connect_args(url)
    except ArgumentError:
        raise InvalidInput(
            "CALIBRANT_DATABASE_URL must give each host one port, as h1:5432,h2:5432."
        ) from None
    if "," not in options.get("host", ""):
        return url
    # Left to itself, libpq would settle for the first host that answers, though it is a standby.
    return url.set(query={"target_session_attrs": "read-write", **url.query})


def _make_url(text: str) -> URL:
    """libpq takes a list of hosts, or a socket's escaped folder, where SQLAlchemy takes one plain host."""
    parts = _POSTGRES_URL.fullmatch(text)
    if parts is None or not {",", "%"} & set(parts[2]):
        return make_url(text)
    import psycopg.conninfo  # slow to import, and only PostgreSQL needs it

    try:
        found = psycopg.conninfo.conninfo_to_dict(f"postgresql://{parts[2]}")
    except psycopg.Error:
        raise ValueError from None
    url, hosts = make_url(parts[1] + parts[3]), str(found.get("host", ""))
    return url.set(query={"host": hosts, "port": str(found.get("port", "")), **url.query})


def sqlite_engine(url: URL, *, writer: bool) -> Engine:
    if sqlite3.sqlite_version_info < (3, 35):  # for RETURNING
        raise InvalidInput(
            f"Calibrant needs SQLite 3.35 or later, and this Python has {sqlite3.sqlite_version}. "
            "Use a newer Python or system library, or PostgreSQL."
        )
    path = Path(str(url.database))
    if not path.exists():
        try:
            path.touch(mode=0o600)  # it will hold callers' features
        except OSError as error:
            raise InvalidInput(f"Cannot create the database {path}: {error.strerror}.") from None
    engine = create_engine(
        url,
        hide_parameters=True,
        pool_size=1 if writer else 4,
        max_overflow=0 if writer else 12,
        # The driver would begin lazily and without a lock; Database begins each transaction itself.
        connect_args={"isolation_level": None, "timeout": _READER_WAIT_MS / 1000},
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA synchronous = FULL")
        # On macOS a plain fsync leaves commits in the drive's cache. This also covers checkpoints.
        connection.execute("PRAGMA fullfsync = ON")
        if writer:
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA secure_delete = ON")  # an erased case leaves no bytes behind
            # The cache keeps 4 MB between writes, and may grow to hold the pages of the largest request.
            connection.execute("PRAGMA cache_size = -4096")
            connection.execute("PRAGMA cache_spill = -32768")
            connection.execute("PRAGMA journal_size_limit = 67108864")
            connection.execute(f"PRAGMA busy_timeout = {_WRITER_WAIT_MS}")

    return engine
