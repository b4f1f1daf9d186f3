"""`rollback`: restoring the version that was active before. No gate stands in the way of a retreat."""

from functools import partial

from calibrant.errors import Conflict
from calibrant.operations.registry import audit
from calibrant.operations.registry.activation import lock_unchanged, require_loadable
from calibrant.operations.registry.author import Author
from calibrant.operations.registry.serving import Loader, load_model, load_served
from calibrant.schemas.models import Activation
from calibrant.storage import registry
from calibrant.storage.database import Connection, Database


def roll_back(
    database: Database,
    name: str,
    author: Author,
    *,
    from_version: int | None = None,
    load: Loader | None = None,
) -> Activation:
    model = load_model(database, name)
    current = model.active_version
    if from_version not in (None, current):
        raise Conflict(
            f"Version {current} is active, not the one named, so nothing was changed.",
            code="active_version_changed",
        )
    if len(model.activations) < 2:
        raise Conflict(
            f"No version was active before version {current}, so there is nothing to go back to.",
            code="nothing_to_roll_back",
        )
    restored = model.activations[-2]
    require_loadable(database, model, restored, author, load or partial(load_served, database))

    def restore(connection: Connection) -> None:
        lock_unchanged(connection, model)
        registry.set_activations(connection, model.id, model.activations[:-1])
        audit.record(
            connection, model, author, "rollback", restored, f"Restored in place of version {current}."
        )

    database.write(restore)
    return Activation(model=model.name, version=restored, active_version=restored, previous_version=current)
