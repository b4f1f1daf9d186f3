"""What every command works with: the database, its user, common arguments and the exit statuses."""

import getpass
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from calibrant.settings import load_settings

if TYPE_CHECKING:
    from calibrant.storage.database import Database

CHECK_FAILED = 1
BAD_INPUT = 2  # also: no verdict

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
ModelArgument = Annotated[str, typer.Argument(metavar="MODEL", help="The model's name.")]
ModelOption = Annotated[str, typer.Option("--model", help="The model's name.")]


@contextmanager
def opened_database() -> Iterator["Database"]:
    from calibrant.storage.schema import open_database

    with closing(open_database(load_settings().database_url)) as database:
        yield database


def actor() -> str:
    """Who the audit trail says ran a command."""
    try:
        return f"user:{getpass.getuser()}"
    except (KeyError, OSError):  # a container's user may have no name
        return "user:unknown"
