"""`calibrant db` and `calibrant prune`."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from calibrant.cli.command import CHECK_FAILED, AsJson, ModelArgument, actor, database_url, opened_store
from calibrant.cli.console import print_json, progress_bar, say
from calibrant.domain.times import parse_duration
from calibrant.operations.remote import call
from calibrant.schemas.maintenance import DatabaseCheck, Upgrade

if TYPE_CHECKING:
    from calibrant.storage.database import Database

db = typer.Typer(help="Upgrade, check, back up and copy the database.")
commands = typer.Typer()
commands.add_typer(db, name="db")


@contextmanager
def _existing_database(*, migrate: bool = True) -> Iterator["Database"]:
    from calibrant.storage.schema import ensure_schema, existing_database

    with existing_database(database_url()) as database:
        if migrate:
            ensure_schema(database)
        yield database


@db.command()
def upgrade(as_json: AsJson = False) -> None:
    """Bring the schema up to this release. On PostgreSQL, stop the older replicas first."""
    from calibrant.storage.database import Database
    from calibrant.storage.schema import REVISION, upgrade_schema

    with closing(Database(database_url())) as database:
        previous = upgrade_schema(database)
    if as_json:
        print_json(Upgrade(previous=previous, revision=REVISION))
    elif previous is None:
        say(f"{database.url.database} held nothing of Calibrant's, so a new, empty schema was created there.")
    elif previous == REVISION:
        say(f"The schema is already at {REVISION}.")
    else:
        say(f"Upgraded the schema from {previous} to {REVISION}.")


@db.command()
def check(
    repair: Annotated[bool, typer.Option("--repair", help="Rebuild wrong sums and damaged arrays.")] = False,
    as_json: AsJson = False,
) -> None:
    """Check the stored sums and estimators; exit 1 if any is wrong. Servers can keep running."""
    from calibrant.operations.maintenance.check import check_database, repair_database
    from calibrant.storage.database import Damaged

    try:
        with _existing_database() as database:
            found = repair_database(database, actor()) if repair else check_database(database)
    except Damaged as damage:  # it can stop the check, or even the opening
        found = DatabaseCheck(clean=False, damage=[str(damage.value)], models=[])
    (print_json if as_json else _say_checked)(found)
    if not found.clean:
        raise typer.Exit(CHECK_FAILED)


@db.command()
def backup(
    # Not a Path, which would drop the final slash that marks a folder.
    file: Annotated[str, typer.Argument(metavar="FILE", help="The copy to create, or a folder/ for it.")],
    as_json: AsJson = False,
) -> None:
    """Copy a SQLite database to a new file. Servers can keep running."""
    from calibrant.operations.maintenance.backup import back_up

    with _existing_database(migrate=False) as database:  # it may be the backup before an upgrade
        written = back_up(database, file)
    if as_json:
        print_json(written)
    else:
        say(f"Wrote {written.path} ({written.bytes / 1e6:,.1f} MB).")


@db.command()
def copy(
    url: Annotated[str, typer.Argument(metavar="URL", help="An empty database, SQLite or PostgreSQL.")],
    as_json: AsJson = False,
) -> None:
    """Copy everything into an empty database of either kind, and check the copy."""
    from calibrant.operations.maintenance.copy import copy_database

    with _existing_database() as database, progress_bar() as progress:
        copied = copy_database(database, url, progress)
    if as_json:
        print_json(copied)
        return
    say(
        f"Copied to {copied.destination}, and every table agrees with the source. "
        f"Models: {copied.rows['models']:,}. Cases: {copied.rows['cases']:,}."
    )
    if copied.source_changed:
        say(
            "The source was written to meanwhile, and the copy lacks those writes. To move without loss, "
            "stop the servers and copy again, into an empty database.",
            style="yellow",
        )
    else:
        say("To use the copy, set CALIBRANT_DATABASE_URL to its URL.")


@commands.command()
def prune(
    model: ModelArgument,
    older_than: Annotated[
        str | None,
        typer.Option(metavar="AGE", help="Drop the features of predictions this old, such as 90d."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Drop old features, and the cases that the policy no longer keeps, for good. Statistics stay."""
    from calibrant.operations.maintenance.prune import prune

    age = None if older_than is None else parse_duration(older_than, "--older-than")
    with opened_store(_existing_database) as store:
        pruned = call(store, prune, model, age)
    if as_json:
        print_json(pruned)
        return
    if removed := pruned.removed:
        say(f"Cases removed: {removed.cases:,}. Pending outcomes removed: {removed.pending_outcomes:,}.")
        if removed.labels_awaited_since:
            say(
                f"Cases from {removed.labels_awaited_since:%Y-%m-%d} on stay, as their labels may still "
                f"come. To say how long labels take: calibrant policy {pruned.model} --label-maturity 30d"
            )
    features = f"Predictions whose features were dropped: {pruned.features_dropped:,}. "
    say(f"{features * (age is not None)}Idempotency keys dropped: {pruned.idempotency_keys_dropped:,}.")


def _say_checked(found: DatabaseCheck) -> None:
    for finding in found.damage:
        say(finding)
    for model in found.models:
        state = "the sums agree"
        if model.differs:
            state = f"wrong rollups: {model.wrong_rollups:,}; wrong feed days: {model.wrong_feed_days:,}"
        say(f"{model.model}: {model.predictions:,} predictions; {state}{'; repaired' * model.repaired}.")
        for number in model.damaged_files:
            say(f"{model.model}: the estimator file of version {number} is damaged.")
        for number in model.damaged_arrays:
            rebuilt = "; rebuilt" * (number in model.rebuilt_arrays)
            say(f"{model.model}: the arrays of version {number} are damaged{rebuilt}.")
    if found.damage:
        say("The file itself is damaged, which --repair cannot mend. Restore a backup.", style="red")
    elif found.clean:
        say("The database is clean." if found.models else "The database holds no model.", style="green")
    if any(model.differs and not model.repaired for model in found.models):
        say("Mend the sums with: calibrant db check --repair", style="red")
    if any(model.damaged_arrays != model.rebuilt_arrays for model in found.models):
        say("While their file still loads, arrays are rebuilt by: calibrant db check --repair", style="red")
    if any(model.damaged_files for model in found.models):
        say(
            "A version serves without its file while its arrays are sound. A backup has the file.",
            style="red",
        )
