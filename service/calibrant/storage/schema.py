"""Opening a database: creating or migrating its schema, or refusing one that this release cannot use."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy import inspect

from calibrant.errors import Conflict, InvalidInput, NotFound
from calibrant.storage.database import Connection, Database
from calibrant.storage.engines import parse_url
from calibrant.storage.staged_outcomes import StagedOutcomes

REVISION = "0011"
# Its own name, so that a database shared with another Alembic project works.
VERSION_TABLE = "calibrant_revision"
_MIGRATION_LOCK = 0x43414C4942  # any number that other users of advisory locks will not pick

_PACKAGE = Path(__file__).parents[1]
_IN_WHEEL = _PACKAGE / "_migrations"
MIGRATIONS = _IN_WHEEL if _IN_WHEEL.is_dir() else _PACKAGE.parents[1] / "migrations"


def open_database(url: str) -> Database:
    database = Database(url)
    try:
        ensure_schema(database)
    except Exception:
        database.close()
        raise
    return database


@contextmanager
def existing_database(url: str) -> Iterator[Database]:
    """Creates and migrates nothing, so that a mistyped path is not taken for an empty, sound database."""
    place = parse_url(url)
    absent = NotFound(f"There is no Calibrant database at {place.database}. Check CALIBRANT_DATABASE_URL.")
    if place.drivername == "sqlite" and not Path(str(place.database)).is_file():
        raise absent
    with closing(Database(url)) as database:
        with database.read() as connection:
            if current_revision(connection) is None:
                raise absent
        yield database


def ensure_schema(database: Database) -> None:
    """An existing PostgreSQL is left to `db upgrade`, so that a newer laptop cannot break older replicas."""
    with database.unguarded().read() as connection:
        is_current = current_revision(connection) == REVISION
    if not is_current:
        database.write(lambda connection: migrate(connection, may_upgrade=database.is_sqlite))
    if database.is_sqlite and database.staged is None:
        database.staged = StagedOutcomes(database)


def upgrade_schema(database: Database) -> str | None:
    """Returns the revision that the database had."""
    return database.write(lambda connection: migrate(connection, may_upgrade=True))


def current_revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    return connection.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}").scalar()


def migrate(connection: Connection, *, may_upgrade: bool) -> str | None:
    """Runs in the caller's write transaction. Returns the revision that the database had."""
    from alembic import command  # slow to import, and rarely needed
    from alembic.config import Config

    # Alembic takes no lock. On SQLite the write transaction is one.
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
        encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
        if encoding not in ("UTF8", "SQL_ASCII"):  # the second stores whatever bytes it is given
            raise InvalidInput(
                f"The database's encoding, {encoding}, cannot hold all text. Create one with ENCODING 'UTF8'."
            )
    found = current_revision(connection)
    if found is not None and found > REVISION:
        raise Conflict(
            f"The database has schema {found}, from a newer release; this one knows {REVISION}. "
            "Upgrade Calibrant.",
            code="schema_too_new",
        )
    if found not in (None, REVISION) and not may_upgrade:
        raise Conflict(
            f"The database has schema {found} and this release needs {REVISION}. Stop the older replicas, "
            "then run: calibrant db upgrade",
            code="schema_too_old",
        )
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, "head")
    return found
