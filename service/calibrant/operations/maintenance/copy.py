"""Copying a whole database into an empty one, to move between SQLite and PostgreSQL."""

from collections.abc import Iterator
from contextlib import closing

from calibrant.errors import CalibrantError, Conflict, InvalidInput
from calibrant.operations.progress import Progress
from calibrant.schemas.maintenance import Copied
from calibrant.storage import copying
from calibrant.storage.copying import TABLES, Checksum, Page
from calibrant.storage.database import Connection, Database
from calibrant.storage.schema import migrate


class _SourceFailed(Exception):
    """Carries the source's error past the destination's transaction, which would take it for its own."""


def copy_database(source: Database, url: str, progress: Progress) -> Copied:
    """The schema, the rows and their check are one transaction, so a copy that is cut off leaves nothing."""
    try:
        destination = Database(url)
    except InvalidInput as error:
        raise InvalidInput(error.detail.replace("CALIBRANT_DATABASE_URL", "The destination")) from None
    # A password can also be among a URL's parameters.
    address = destination.url.set(query={}).render_as_string().replace("+psycopg", "", 1)
    with closing(destination), source.read() as snapshot:
        last_numbers = copying.last_numbers(snapshot)  # the first query, which fixes the snapshot

        def copy(connection: Connection) -> dict[str, Checksum]:
            _require_empty(connection)
            migrate(connection, may_upgrade=True)
            copying.allow_long_pauses(connection)
            checksums = {}
            for table in TABLES:
                checksums[table.name] = Checksum()
                for page in _from_source(copying.read_pages(snapshot, table)):
                    copying.write_page(connection, table, page)
                    checksums[table.name] = checksums[table.name].plus(page)
                    if table.name == "cases":  # which take nearly all the time
                        progress("Copying", page[-1][0] / last_numbers["cases"])
            copying.number_on_from(connection, last_numbers)
            progress("Checking", None)
            for table in TABLES:
                if copying.checksum_of(copying.read_pages(connection, table)) != checksums[table.name]:
                    raise Conflict(f"Its table {table.name} differed from the source's, so nothing was kept.")
            copying.gather_statistics(connection)
            return checksums

        try:
            with destination.read() as connection:  # first, so that a database in use is not even locked
                _require_empty(connection)
            checksums = destination.write(copy, alone=True)
        except _SourceFailed as failure:
            raise failure.args[0] from None
        except CalibrantError as error:
            error.detail = f"Cannot copy to {address}. {error.detail}"
            raise
        destination.drop_old_pages()  # SQLite's log now holds a second copy
    with source.read() as connection:
        changed = copying.has_changed(connection, checksums, last_numbers)
    rows = {name: checksum.rows for name, checksum in checksums.items()}
    return Copied(destination=address, rows=rows, source_changed=changed)


def _require_empty(connection: Connection) -> None:
    if not copying.is_empty(connection):
        raise Conflict("It is not empty, and a copy never replaces anything. Name a new database.")


def _from_source(pages: Iterator[Page]) -> Iterator[Page]:
    try:
        yield from pages
    except Exception as error:
        raise _SourceFailed(error) from None
