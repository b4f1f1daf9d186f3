"""`calibrant shadow`."""

from typing import Annotated

import typer

from calibrant.cli import fit_options as fit
from calibrant.cli import window_options as within
from calibrant.cli.command import AsJson, ModelArgument, actor, opened_store
from calibrant.cli.console import figure, print_json, say, show_table, table, tell
from calibrant.errors import InvalidInput
from calibrant.operations.registry.options import Author
from calibrant.operations.remote import call
from calibrant.schemas.shadow import Interval, ShadowChange, ShadowComparison, ShadowRequest
from calibrant.schemas.windows import WindowQuery

commands = typer.Typer()

_STYLES = {"better": "green", "worse": "red"}


@commands.command()
def shadow(
    model: ModelArgument,
    number: Annotated[
        int | None, typer.Argument(metavar="[VERSION]", help="Let this version score the live cases too.")
    ] = None,
    off: Annotated[bool, typer.Option("--off", help="End the shadowing. What it scored stays.")] = False,
    reason: fit.ReasonOption = None,
    window: Annotated[str | None, typer.Option(help="For the comparison. Default: 30d.")] = None,
    last: within.LastOption = None,
    since: within.TimeOption = None,
    until: within.TimeOption = None,
    as_of: within.AsOfOption = None,
    version: Annotated[int | None, typer.Option(metavar="N", help="Compare an earlier shadow.")] = None,
    segment: within.SegmentOption = None,
    class_name: within.ClassOption = None,
    as_json: AsJson = False,
) -> None:
    """Try a version on live cases without letting it answer. With no VERSION, compare the two."""
    from calibrant.operations.monitoring.shadow import read_comparison
    from calibrant.operations.registry.shadow import end_shadow, start_shadow

    asked = {"window": window, "last": last, "since": since, "until": until}
    asked |= {"as_of": as_of, "version": version, "segment": segment, "class": class_name}
    if number is None and not off:
        with opened_store() as store:
            comparison = call(store, read_comparison, WindowQuery.model_validate(asked | {"model": model}))
        (print_json if as_json else _show_comparison)(comparison)
        return
    if number is not None and off:
        raise InvalidInput("Give a version or --off, not both.")
    if given := [name for name, value in asked.items() if value is not None]:
        raise InvalidInput(f"`{given[0]}` is for the comparison, which takes no VERSION and no --off.")
    author = Author(actor(), reason)
    with opened_store() as store:
        if number is None:
            change = call(store, end_shadow, model, author)
        else:
            change = call(store, start_shadow, model, ShadowRequest(version=number).version, author)
    (print_json if as_json else _show_change)(change)


def _show_change(change: ShadowChange) -> None:
    model, number, previous = change.model, change.shadow_version, change.previous_shadow_version
    if previous not in (None, number):
        tell(f"Version {previous} of {model} is no longer the shadow. What it scored stays.")
    if number is None:
        if previous is None:
            say(f"{model} has no shadow version.")
        return
    tell(
        f"Version {number} of {model} is the shadow, and version {change.active_version} goes on answering. "
        "Servers switch within 2 seconds."
    )
    for warning in change.warnings:
        tell(f"Warning: {warning} It skips the other cases.", style="yellow")
    say(f"To compare them: calibrant shadow {model}")


def _show_comparison(comparison: ShadowComparison) -> None:
    tell(f"{comparison.model}: {comparison.summary}", style=f"bold {_STYLES.get(comparison.verdict, '')}")
    if figures := comparison.figures():
        rows = table("", ">Active", ">Shadow", ">Difference", ">95% interval")
        for title, each in figures.items():
            values = map(figure, (each.active, each.shadow, each.difference))
            rows.add_row(title, *values, _range(each.difference_interval))
        say()
        show_table(rows)
        say()
        differing = comparison.disagreements
        tell(
            f"Of {comparison.scored:,} cases, only the active version flags {differing.only_active_flags:,}, "
            f"and only the shadow {differing.only_shadow_flags:,}."
        )
    for note in comparison.notes:
        tell(note)
    if comparison.verdict == "better" and comparison.is_shadow:
        say(f"Next: calibrant promote {comparison.model} {comparison.version}")


def _range(interval: Interval) -> str:
    return " to ".join(map(figure, interval))
