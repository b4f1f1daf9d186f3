"""`calibrant explain`."""

from typing import Annotated

import typer

from calibrant.cli import window_options as within
from calibrant.cli.command import AsJson, opened_store
from calibrant.cli.console import heading, print_json, say, tell
from calibrant.dashboard.formats import span
from calibrant.operations.remote import call
from calibrant.schemas.explanation import Explanation
from calibrant.schemas.windows import WindowQuery

commands = typer.Typer()


@commands.command()
def explain(
    model: Annotated[
        str | None, typer.Argument(metavar="[MODEL]", help="Without it, the default model.")
    ] = None,
    window: Annotated[
        str | None, typer.Option(help="For the slices. Default: since the drift began, or else 30d.")
    ] = None,
    last: within.LastOption = None,
    since: within.TimeOption = None,
    until: within.TimeOption = None,
    as_of: within.AsOfOption = None,
    version: within.VersionOption = None,
    segment: within.SegmentOption = None,
    class_name: within.ClassOption = None,
    as_json: AsJson = False,
) -> None:
    """Say why the probabilities are wrong, and which repair fits."""
    from calibrant.operations.monitoring.explain import read_explanation

    asked = {
        "model": model,
        "window": window,
        "last": last,
        "since": since,
        "until": until,
        "class": class_name,
    }
    query = WindowQuery.model_validate(asked | {"as_of": as_of, "version": version, "segment": segment})
    with opened_store() as store:
        (print_json if as_json else _show)(call(store, read_explanation, query))


def _show(found: Explanation) -> None:
    segment = "".join(f", {each}" for each in (found.segment, found.class_name) if each is not None)
    during = f", {span(found.since, found.until)}" if found.since and found.until and found.labelled else ""
    tell(f"{found.model} version {found.version}{segment}{during}: {found.labelled:,} labels searched.")
    for note in found.notes:
        tell(note)
    for title, findings in (("Broken inputs", found.inputs), ("Where the error lies", found.slices)):
        if findings:
            heading(title)
        for each in findings:
            tell(each.detail)
    heading("Advice")
    tell(found.advice.detail)
    if found.advice.command:
        say(f"  {found.advice.command}")
