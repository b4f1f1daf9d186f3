"""`calibrant segments`."""

from typing import Annotated

import typer

from calibrant.cli.command import AsJson, ModelArgument, actor, opened_store
from calibrant.cli.console import print_json, printable, progress_bar, say, show_table, table, tell
from calibrant.cli.fit_options import ReasonOption
from calibrant.operations.remote import Store, call
from calibrant.schemas.maintenance import Forgotten, TagList

commands = typer.Typer()


@commands.command()
def segments(
    model: ModelArgument,
    forget: Annotated[
        str | None,
        typer.Option(metavar="KEY[=VALUE]", help="Take this tag out of every stored case, for good."),
    ] = None,
    reason: ReasonOption = None,
    as_json: AsJson = False,
) -> None:
    """List a model's segment tags, or forget one."""
    from calibrant.operations.maintenance.tags import list_tags

    with opened_store() as store:
        if forget is None:
            (print_json if as_json else _show_tags)(call(store, list_tags, model))
        else:
            (print_json if as_json else _say_forgotten)(_forget(store, model, forget, reason))


def _forget(store: Store, model: str, tag: str, reason: str | None) -> Forgotten:
    from calibrant.operations.maintenance.tags import forget_some_tags
    from calibrant.operations.registry.options import Author

    after: int | None = 0
    cases = 0
    with progress_bar() as progress:
        while after is not None:
            progress("Forgetting", None)
            done, after = call(store, forget_some_tags, model, tag, after, Author(actor(), reason))
            cases += done.cases
    return done.model_copy(update={"cases": cases})


def _show_tags(tags: TagList) -> None:
    if not (tags.monitored or tags.unmonitored):
        say(f"No case of {tags.model} has a segment tag.")
    if tags.monitored:
        tell("Monitored", style="bold")
        rows = table("tag", ">predictions")
        for each in tags.monitored:
            rows.add_row(printable(each.tag), f"{each.predictions:,}")
        show_table(rows)
    if tags.unmonitored:
        tell("Only stored, in a sample of recent cases", style="bold")
        rows = table("key", ">values", "commonest")
        for other in tags.unmonitored:
            rows.add_row(printable(other.key), f"{other.values:,}", printable(", ".join(other.examples)))
        show_table(rows)


def _say_forgotten(done: Forgotten) -> None:
    if not (done.cases or done.segments or done.still_in_use):
        say(f"No case has that tag. To list the tags: calibrant segments {done.model}")
        return
    say(f"Cases that lost the tag: {done.cases:,}. Monitored segments removed: {done.segments:,}.")
    if done.still_in_use:
        say("Callers still send the tag. Stop them, then run this again.", style="yellow")
