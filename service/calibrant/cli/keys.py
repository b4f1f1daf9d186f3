"""`calibrant keys`."""

from typing import Annotated

import typer

from calibrant.cli.command import AsJson, opened_database
from calibrant.cli.console import print_json, say, show_table, table
from calibrant.schemas.keys import Scope

keys = typer.Typer(help="Create, list and revoke API keys.")
commands = typer.Typer()
commands.add_typer(keys, name="keys")

KeyName = Annotated[str, typer.Argument(help="Says who holds the key, here and in the audit trail.")]


@keys.command()
def create(
    name: KeyName,
    scope: Annotated[list[Scope], typer.Option(help="What the key may do. Repeat for several.")],
) -> None:
    """Print a new key, which cannot be shown again. From now on, callers need a key."""
    from calibrant.operations.maintenance.keys import create_key

    with opened_database() as database:
        typer.echo(create_key(database, name, scope))


@keys.command("list")
def list_(as_json: AsJson = False) -> None:
    """List the keys, revoked ones included."""
    from calibrant.operations.maintenance.keys import list_keys

    with opened_database() as database:
        listing = list_keys(database)
    if as_json:
        print_json(listing)
    elif not listing.keys:
        say("No keys. Unless CALIBRANT_ADMIN_KEY is set, only loopback callers are served.")
    else:
        rows = table("Name", "Scopes", "Created (UTC)", "Revoked (UTC)")
        for key in listing.keys:
            revoked = f"{key.revoked_at:%Y-%m-%d %H:%M}" if key.revoked_at else ""
            rows.add_row(key.name, " ".join(key.scopes), f"{key.created_at:%Y-%m-%d %H:%M}", revoked)
        show_table(rows)


@keys.command()
def revoke(name: KeyName) -> None:
    """Revoke a key. Running servers refuse it within 2 seconds."""
    from calibrant.operations.maintenance.keys import revoke_key

    with opened_database() as database:
        revoke_key(database, name)
    say(f"Revoked {name}.")
