"""What commands share: the database, the terminal, and the exit statuses."""

import getpass
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Annotated

import typer
from pydantic import BaseModel
from rich.console import Console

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


def console(*, stderr: bool = False) -> Console:
    """Results go to stdout and progress to stderr. Markup is off, since names come from users."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def printable(text: str) -> str:
    """Control characters in a user's text could drive the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def say(text: str = "", *, style: str | None = None) -> None:
    """One line, never wrapped, so that commands in it can be pasted."""
    console().print(printable(text), style=style, soft_wrap=True)


def complain(text: str) -> None:
    console(stderr=True).print(f"Error: {printable(text)}", soft_wrap=True)


def print_json(reply: BaseModel) -> None:
    typer.echo(reply.model_dump_json(indent=2))
