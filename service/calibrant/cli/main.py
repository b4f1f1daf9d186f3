"""The `calibrant` command: gathers the subcommands, and turns each failure into one line."""

import os
import signal
import sys
import warnings
from importlib import import_module
from importlib.metadata import version
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from calibrant.cli.command import BAD_INPUT
from calibrant.cli.console import OPTIONS, complain, console, printable, with_options
from calibrant.errors import CalibrantError, InputWarning
from calibrant.runtime.garbage import collect_garbage_rarely

# In the order of --help.
_COMMAND_MODULES = (
    "demo",
    "serve",
    "fitting",
    "monitoring",
    "explain",
    "backtest",
    "report",
    "validation",
    "files",
    "registry",
    "shadow",
    "keys",
    "segments",
    "undo",
    "maintenance",
)


def calibrant(
    context: typer.Context,
    show_version: Annotated[bool, typer.Option("--version", help="Print the release and exit.")] = False,
) -> None:
    """Serve calibrated probabilities, record their outcomes, and learn when they stop being true.

    Commands work on CALIBRANT_DATABASE_URL, by default the SQLite file ./calibrant.db. With CALIBRANT_URL and
    CALIBRANT_API_KEY, they act on that server instead.
    """
    if show_version or context.invoked_subcommand is None:
        typer.echo(version("calibrant") if show_version else context.get_help())
        raise typer.Exit


def app_for(arguments: list[str]) -> typer.Typer:
    """`serve` becomes a worker, which should not hold the other commands in memory."""
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback(invoke_without_command=True)(calibrant)
    for module in ("serve",) if arguments[:1] == ["serve"] else _COMMAND_MODULES:
        app.add_typer(import_module(f"calibrant.cli.{module}").commands)
    return app


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    """On stderr, so that it spoils no JSON, and without the line of source that Python would add."""
    console(stderr=True).print(printable(with_options(str(message))), style="yellow", soft_wrap=True)


def run(arguments: list[str]) -> int:
    root: Any = typer.main.get_command(app_for(arguments))
    flags = (flag for each in root.commands.values() for option in each.params for flag in option.opts)
    OPTIONS.update({flag[2:].replace("-", "_"): flag for flag in flags if flag.startswith("--")})
    try:
        with warnings.catch_warnings(action="default", category=InputWarning):
            warnings.showwarning = _show_warning
            return int(root(arguments, prog_name="calibrant", standalone_mode=False) or 0)
    except CalibrantError as error:
        got = "" if error.value is None else f" Got: {str(error.value)[:300]!r}"
        complain(with_options(error.detail) + got)
    except typer.TyperException as error:
        message = error.format_message()
        if "unexpected extra argument" in message:
            message += ". To read several files, give their folder, or a glob in quotes: 'scores/*.parquet'."
        complain(f"{message} Add --help to see the options.")
    except ValidationError as error:
        first = error.errors()[0]
        field = [with_options(f"`{name}`") for name in first["loc"][:1]]
        complain(": ".join([*field, first["msg"].removeprefix("Value error, ")]))
    except typer.Abort:
        complain("Stopped before anything was changed.")
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    return BAD_INPUT


def main() -> None:
    collect_garbage_rarely()
    # Unwinding removes a half-written backup or export; dying of the signal would leave it.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.exit(run(sys.argv[1:]))
