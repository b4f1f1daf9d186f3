"""`calibrant report`."""

from pathlib import Path
from typing import Annotated

import typer

from calibrant.cli.command import ModelArgument, opened_store
from calibrant.cli.console import say
from calibrant.cli.window_options import (
    AsOfOption,
    ClassOption,
    LastOption,
    SegmentOption,
    TimeOption,
    VersionOption,
)
from calibrant.errors import InvalidInput
from calibrant.operations.remote import call
from calibrant.schemas.dashboard import DEFAULT_WINDOW, PageQuery

commands = typer.Typer()


@commands.command()
def report(
    model: ModelArgument,
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="The file to write.")],
    window: Annotated[
        str | None, typer.Option(help=f"For the charts, not the verdict. Default: {DEFAULT_WINDOW}.")
    ] = None,
    last: LastOption = None,
    since: TimeOption = None,
    until: TimeOption = None,
    as_of: AsOfOption = None,
    version: VersionOption = None,
    segment: SegmentOption = None,
    class_name: ClassOption = None,
) -> None:
    """Write a model's dashboard page as one HTML file, which opens with no server or network."""
    # The ending also keeps a slip of the shell's completion from overwriting the data or the database.
    if out.suffix.lower() not in (".html", ".htm") or not out.parent.is_dir():
        raise InvalidInput("--out must name a .html file in a folder that exists.", value=str(out))
    from calibrant.dashboard.model_page import render_model_file
    from calibrant.operations.monitoring.dashboard import read_model_page

    asked = {
        "model": model,
        "window": window,
        "last": last,
        "since": since,
        "until": until,
        "class": class_name,
    }
    query = PageQuery.model_validate(asked | {"as_of": as_of, "version": version, "segment": segment})
    with opened_store() as store:
        page = call(store, read_model_page, query)
    out.write_text(render_model_file(page), encoding="utf-8")
    say(f"Wrote {out}.")
