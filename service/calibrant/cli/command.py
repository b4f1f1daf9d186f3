"""What every command works with: the database or server, its user, common arguments and the exit statuses."""

import getpass
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from calibrant.errors import InputWarning, InvalidInput
from calibrant.operations.remote import Remote, Store
from calibrant.settings import Settings, load_settings

if TYPE_CHECKING:
    from calibrant.storage.database import Database

CHECK_FAILED = 1
BAD_INPUT = 2  # also: no verdict

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
ModelArgument = Annotated[str, typer.Argument(metavar="MODEL", help="The model's name.")]
ModelOption = Annotated[str, typer.Option("--model", help="The model's name.")]


def _server_is_meant(settings: Settings) -> bool:
    """An application's own CALIBRANT_URL may lie beside the database's, so it wins only with a key."""
    return bool(settings.url and (settings.api_key or "database_url" not in settings.model_fields_set))


def database_url() -> str:
    """For what works only on a database. While CALIBRANT_URL is set, that is never the default file."""
    settings = load_settings()
    if settings.url and "database_url" not in settings.model_fields_set:
        raise InvalidInput(
            "This command works only on the database itself, and CALIBRANT_URL names a server. Run it where "
            "the database is, with CALIBRANT_URL unset or CALIBRANT_DATABASE_URL set."
        )
    if settings.url:
        note = "This command acts on CALIBRANT_DATABASE_URL, and not on the server at CALIBRANT_URL."
        warnings.warn(note, InputWarning, stacklevel=1)
    return settings.database_url


@contextmanager
def opened_database() -> Iterator["Database"]:
    from calibrant.storage.schema import open_database

    with closing(open_database(database_url())) as database:
        yield database


@contextmanager
def opened_store(
    open_database: Callable[[], AbstractContextManager["Database"]] = opened_database,
) -> Iterator[Store]:
    """Gives the server at CALIBRANT_URL if that is meant, and otherwise the database."""
    settings = load_settings()
    if settings.url and _server_is_meant(settings):
        from calibrant.cli.connection import Connection

        key = settings.api_key.get_secret_value() if settings.api_key else None
        with Connection(settings.url, key) as connection:
            yield Remote(connection)
    else:
        with open_database() as database:
            yield database


def actor() -> str:
    """Who the audit trail says ran a command. A server puts the key's name there instead."""
    try:
        return f"user:{getpass.getuser()}"
    except (KeyError, OSError):  # a container's user may have no name
        return "user:unknown"
