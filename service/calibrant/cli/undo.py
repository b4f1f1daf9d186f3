"""`calibrant undo`."""

import sys
from typing import Annotated

import typer

from calibrant.cli.command import AsJson, ModelArgument, actor, opened_store
from calibrant.cli.console import print_json, progress_bar, say, tell
from calibrant.cli.fit_options import ReasonOption
from calibrant.cli.window_options import TimeOption
from calibrant.errors import InvalidInput
from calibrant.operations.remote import Store, call
from calibrant.schemas.maintenance import UndoCounts, Undone, UndoRequest

commands = typer.Typer()


@commands.command()
def undo(
    model: ModelArgument,
    received_since: TimeOption,
    received_until: TimeOption = None,
    outcomes: Annotated[
        bool,
        typer.Option("--outcomes", help="Take back outcomes, and restore the labels that they replaced."),
    ] = False,
    predictions: Annotated[
        bool, typer.Option("--predictions", help="Erase predictions. Their outcomes stay, as pending.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do it without asking.")] = False,
    reason: ReasonOption = None,
    as_json: AsJson = False,
) -> None:
    """Take back the outcomes or predictions received in a span of time. It shows what it would do first."""
    if outcomes == predictions:
        raise InvalidInput("Give either --outcomes or --predictions.")
    what = "outcomes" if outcomes else "predictions"
    request = UndoRequest.model_validate(
        {
            "what": what,
            "received_since": received_since,
            "received_until": received_until,
            "apply": yes and as_json,
        }
    )
    with opened_store() as store:
        found = _run(store, model, request, reason)
        if as_json:
            print_json(found)
            return
        _show(found)
        if found.counts.cases and not (yes or sys.stdin.isatty()):
            say("Nothing was changed. Add --yes to do it.")
        elif yes or (found.counts.cases and typer.confirm("Go on?", abort=True, err=True)):
            chosen = request.model_copy(update={"received_until": found.received_until, "apply": True})
            say(f"Done. Cases changed: {_run(store, model, chosen, reason).counts.cases:,}.")


def _run(store: Store, model: str, request: UndoRequest, reason: str | None) -> Undone:
    from calibrant.operations.maintenance.undo import undo_some
    from calibrant.operations.registry.options import Author

    after: int | None = 0
    counts = UndoCounts()
    with progress_bar() as progress:
        while after is not None:
            progress("Undoing" if request.apply else "Counting", None)
            step, after = call(store, undo_some, model, request, after, Author(actor(), reason))
            request = request.model_copy(update={"received_until": step.received_until})
            counts += step.counts
    return step.model_copy(update={"counts": counts})


def _show(found: Undone) -> None:
    counts, span = (
        found.counts,
        f"{found.received_since.isoformat()} until {found.received_until.isoformat()}",
    )
    say(f"Cases of {found.model} with {found.what} received from {span}: {counts.cases:,}.")
    if counts.cases and found.what == "outcomes":
        say(f"  Would lose their label: {counts.labels_removed:,}")
        say(f"  Would get their earlier label back: {counts.labels_restored:,}")
        say(f"  Would gain or lose a treatment mark: {counts.treatment_marks_changed:,}")
    elif counts.cases:
        say("  They would be erased, with their share of every statistic.")
        say(f"  Outcomes that would wait for a new prediction: {counts.outcomes_kept:,}")
    if found.removed_until:
        tell(
            f"Cases predicted before {found.removed_until:%Y-%m-%d} have been removed under --keep-cases. "
            "Nothing about those can be undone, and they stay in the statistics.",
            style="yellow",
        )
