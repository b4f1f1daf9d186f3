"""Adding a version to a model, and changing which is active by a promotion or a rollback."""

from dataclasses import replace
from functools import partial

from calibrant.domain import times
from calibrant.domain.estimator import EstimatorFiles, Unloadable
from calibrant.domain.model import Model
from calibrant.domain.version import Version
from calibrant.errors import Conflict
from calibrant.operations.registry import audit
from calibrant.operations.registry.options import Author
from calibrant.operations.registry.serving import Loader, load_model, load_served
from calibrant.schemas.gate import GateResult
from calibrant.schemas.models import Action, Activation
from calibrant.storage import registry
from calibrant.storage.database import Connection, Database


def add_version(
    connection: Connection,
    model: Model,
    draft: Version,
    author: Author,
    summary: str,
    *,
    files: EstimatorFiles | None = None,
    gate: GateResult | None = None,
) -> Version:
    """Gives the draft its number and time, and stores it. Lock `model` first."""
    number = model.latest_version + 1
    version = replace(
        draft,
        number=number,
        created_at=times.now(),
        scores_of=draft.scores_of or number,
        probabilities_of=draft.probabilities_of or number,
    )
    registry.add_version(connection, model.id, version, files)
    audit.record(connection, model, author, version.origin, number, summary, gate)
    return version


def lock_unchanged(connection: Connection, seen: Model) -> Model:
    """Locks the model, and refuses if its active version is no longer the one that the work was based on."""
    model = registry.get_model(connection, seen.name, lock=True)
    if (model.id, model.activations) != (seen.id, seen.activations):
        raise Conflict(
            f"Version {model.active_version} became active meanwhile, so nothing was changed. Look at the "
            "model's audit trail, then try again.",
            code="active_version_changed",
        )
    return model


def require_loadable(database: Database, model: Model, number: int, author: Author, load: Loader) -> None:
    try:
        load(model.name, number)
    except Unloadable as error:
        detail = f"Version {number} cannot be loaded, so nothing was changed. {error.detail}"
        database.write(
            lambda connection: audit.record(connection, model, author, "refuse_promotion", number, detail)
        )
        raise Conflict(detail, code=error.code) from None


def settle_promotion(
    connection: Connection,
    model: Model,
    number: int,
    gate: GateResult,
    author: Author,
    *,
    force: bool = False,
) -> Activation:
    """Activates the version if the gate or `force` allows, and records either outcome. Lock `model` first."""
    passed, previous = gate.verdict == "passed", model.active_version
    action: Action = "promote" if passed else "force_promote" if force else "refuse_promotion"
    if passed or force:
        registry.set_activations(connection, model.id, (*model.activations, number))
    outcome = f"Replaced version {previous}." if passed or force else f"Version {previous} stays active."
    outcome += _shadowing_ends(model, number) if passed or force else ""
    audit.record(connection, model, author, action, number, f"{outcome} {gate.summary}", gate)
    return Activation(
        model=model.name,
        version=number,
        active_version=number if passed or force else previous,
        previous_version=previous,
        forced=force and not passed,
        gate=gate,
    )


def _shadowing_ends(model: Model, activated: int) -> str:
    return " It is no longer the shadow." if activated == model.shadow_version else ""


def roll_back(
    database: Database,
    name: str,
    author: Author,
    *,
    from_version: int | None = None,
    load: Loader | None = None,
) -> Activation:
    """Restores the version that was active before, without running the gate."""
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
        locked = lock_unchanged(connection, model)
        policy = locked.policy
        registry.set_activations(connection, model.id, model.activations[:-1])
        summary = f"Restored in place of version {current}.{_shadowing_ends(locked, restored)}"
        if policy.auto_recalibrate:  # or its next step would undo the rollback
            registry.set_policy(connection, model.id, replace(policy, auto_recalibrate=False))
            summary += " Tracking is now off."
        audit.record(connection, model, author, "rollback", restored, summary)

    database.write(restore)
    return Activation(model=model.name, version=restored, active_version=restored, previous_version=current)
