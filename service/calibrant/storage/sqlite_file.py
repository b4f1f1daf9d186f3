"""Copying and checking the SQLite file itself."""

from pathlib import Path

from sqlalchemy.exc import DBAPIError

from calibrant.errors import InvalidInput
from calibrant.storage.database import Connection, Database

_MOST_FINDINGS = 10


def copy_into(database: Database, empty_file: Path) -> None:
    """Writes one snapshot as a single compact file, while writers go on."""
    with database.read() as connection:
        connection.rollback()  # VACUUM takes its own snapshot, and refuses to run inside another
        try:
            connection.exec_driver_sql("VACUUM INTO ?", (str(empty_file.absolute()),))
        except DBAPIError as error:
            raise InvalidInput(f"The backup failed, and no file was left: {error.orig}.") from None


def find_damage(connection: Connection) -> list[str]:
    """Some damage stops the check itself, which `Database.read` raises as Damaged."""
    findings = connection.exec_driver_sql(f"PRAGMA integrity_check({_MOST_FINDINGS})").scalars().all()
    return [finding for finding in findings if finding != "ok"]
