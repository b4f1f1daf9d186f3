"""Writing to the terminal: lines, prose, tables, JSON and progress bars."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer
from pydantic import BaseModel
from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table

from calibrant.errors import spell_fields

OPTIONS: dict[str, str] = {}  # every command's options by field, filled in once the commands are gathered


def console(*, stderr: bool = False) -> Console:
    """Results go to stdout and progress to stderr. Markup is off, since names come from users."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def printable(text: str) -> str:
    """Control characters in a user's text could drive the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def with_options(message: str) -> str:
    """Returns a message from a lower layer with each field that it names spelt as a command's option."""
    return spell_fields(message, OPTIONS)


def say(text: str = "", *, style: str | None = None) -> None:
    """One line, never wrapped, so that commands in it can be pasted."""
    console().print(printable(text), style=style, soft_wrap=True)


def tell(text: str, *, style: str | None = None) -> None:
    """Prose, wrapped between words."""
    console().print(printable(text), style=style)


def heading(text: str) -> None:
    say()
    tell(text, style="bold")


def table(*headers: str) -> Table:
    """A header that starts with ">" heads a column of numbers."""
    columns = [
        Column(h.lstrip(">"), justify="right" if h.startswith(">") else "left", overflow="fold")
        for h in headers
    ]
    return Table(*columns, box=None, pad_edge=False, header_style="dim")


def show_table(filled: Table) -> None:
    console().print(Padding(filled, (0, 0, 0, 2), expand=False))


def figure(value: float | None) -> str:
    if value is None:
        return "-"
    if 0 < abs(value) < 0.001:
        return f"{value:.3g}"
    return f"{value:,.{4 if abs(value) < 1000 else 0}f}"


def complain(text: str) -> None:
    console(stderr=True).print(f"Error: {printable(text)}", soft_wrap=True)


def print_json(reply: BaseModel) -> None:
    typer.echo(reply.model_dump_json(indent=2))


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float | None], None]]:
    """Gives a function to call with a stage's name and its share done, if known. Only a terminal shows it."""
    from rich.progress import Progress, TaskID

    terminal = console(stderr=True)
    stages: dict[str, TaskID] = {}
    with Progress(console=terminal, transient=True, disable=not terminal.is_terminal) as bar:

        def report(stage: str, share: float | None) -> None:
            if stage not in stages:
                for finished in stages.values():
                    bar.update(finished, visible=False)
                stages[stage] = bar.add_task(stage, total=None if share is None else 1)
            bar.update(stages[stage], completed=share)

        yield report
