"""`shadow`: choosing the version that scores the live cases beside the active one."""

from functools import partial

from calibrant.domain.estimator import Unloadable
from calibrant.domain.model import Model
from calibrant.domain.version import Version
from calibrant.errors import Conflict
from calibrant.operations.registry import audit
from calibrant.operations.registry.options import Author
from calibrant.operations.registry.serving import Loader, load_served
from calibrant.schemas.shadow import ShadowChange
from calibrant.storage import registry, shadowed
from calibrant.storage.database import Connection, Database

_LATEST_CASES = 1000
_MOST_NAMED = 10


def start_shadow(
    database: Database, name: str, number: int, author: Author, load: Loader | None = None
) -> ShadowChange:
    """The version replaces any other shadow. Choosing the present one again changes nothing."""
    try:
        served = (load or partial(load_served, database))(name, number)
    except Unloadable as error:
        detail = f"Version {number} cannot be loaded, so nothing was changed. {error.detail}"
        raise Conflict(detail, code=error.code) from None
    with database.read() as connection:
        warnings = _unmet_needs(connection, registry.get_model(connection, name), served.version)
    change = database.write(lambda connection: _set_shadow(connection, name, number, author))
    return change.model_copy(update={"warnings": warnings})


def end_shadow(database: Database, name: str, author: Author) -> ShadowChange:
    """What the shadow scored stays stored."""
    return database.write(lambda connection: _set_shadow(connection, name, None, author))


def _set_shadow(connection: Connection, name: str, number: int | None, author: Author) -> ShadowChange:
    model = registry.get_model(connection, name, lock=True)
    active, previous = model.active_version, model.shadow_version
    if number == active:
        raise Conflict(
            f"Version {number} is the active one, so it cannot be the shadow too. Name another version.",
            code="version_is_active",
        )
    if number != previous:
        registry.set_shadow(connection, model.id, number)
        if previous is not None:
            audit.record(connection, model, author, "end_shadow", previous, "No longer the shadow.")
        if number is not None:
            summary = f"Scores the cases that version {active} answers."
            audit.record(connection, model, author, "shadow", number, summary)
    return ShadowChange(
        model=model.name, active_version=active, shadow_version=number, previous_shadow_version=previous
    )


def _unmet_needs(connection: Connection, model: Model, shadow: Version) -> list[str]:
    """These are warnings and not refusals, since callers may begin to send what is missing."""
    active, needs = registry.get_version(connection, model.id, model.active_version), []
    if shadow.estimator is None and shadow.scores_of != active.scores_of:
        sent_as = "scores as shadow_scores" if shadow.class_names else "score as shadow_score"
        needs.append(f"It has no estimator, so callers must send its {sent_as}.")
    elif shadow.estimator is not None:
        sent = active.estimator.schema.names if active.estimator else ()
        if new := [repr(name) for name in shadow.estimator.schema.names if name not in sent]:
            more = f" and {len(new) - _MOST_NAMED:,} more" if len(new) > _MOST_NAMED else ""
            named = ", ".join(new[:_MOST_NAMED]) + more
            needs.append(f"It needs features that the active version does not, so callers must add {named}.")
    if shadow.rule.needs_amount and not active.rule.needs_amount:
        share = shadowed.share_with_amount(connection, model.id, _LATEST_CASES)
        if share != 1:
            lacking = "" if share is None else f", which {1 - share:.1%} of the latest cases lack"
            needs.append(f"Its costs depend on what is at stake, so callers must send the amount{lacking}.")
    return needs
