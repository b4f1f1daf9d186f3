"""Comparing the stored sums with the cases, checking the estimators, and mending both while servers run."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from calibrant.domain.estimator import EstimatorSpec, Unloadable
from calibrant.domain.model import Model
from calibrant.errors import Conflict, InvalidInput
from calibrant.estimators import stored
from calibrant.estimators.integrity import is_whole
from calibrant.operations.registry import audit
from calibrant.operations.registry.options import Author
from calibrant.operations.registry.serving import load_served
from calibrant.schemas.maintenance import DatabaseCheck, ModelCheck
from calibrant.schemas.models import Action
from calibrant.storage import feed, recount, registry, sqlite_file
from calibrant.storage.database import Connection, Database

_REPAIR: Action = "repair"


def check_database(database: Database) -> DatabaseCheck:
    with database.read() as connection:
        damage = sqlite_file.find_damage(connection) if database.is_sqlite else []
        models = [] if damage else [_check(connection, model) for model in registry.list_models(connection)]
    return DatabaseCheck(clean=not damage and all(m.is_clean for m in models), damage=damage, models=models)


def repair_database(database: Database, actor: str) -> DatabaseCheck:
    """Reports what was wrong before."""
    found = check_database(database)
    for model in found.models:
        if model.differs:
            _repair(database, model.model, actor)
            model.repaired = True
        model.rebuilt_arrays = [n for n in model.damaged_arrays if _rebuild_arrays(database, model.model, n)]
    found.clean = not found.damage and all(model.is_clean for model in found.models)
    return found


def _check(connection: Connection, model: Model) -> ModelCheck:
    specs = _estimators(connection, model)
    return ModelCheck(
        model=model.name,
        predictions=recount.count_predictions(connection, model.id),
        wrong_rollups=sum(map(len, recount.rollup_gaps(connection, model.id))),
        wrong_feed_days=len(recount.feed_gaps(connection, model.id)),
        damaged_files=[
            n
            for n, spec in specs.items()
            if not is_whole(spec, registry.read_estimator(connection, model.id, spec.digest))
        ],
        damaged_arrays=[n for n, spec in specs.items() if _has_damaged_arrays(connection, model, spec)],
    )


def _estimators(connection: Connection, model: Model) -> dict[int, EstimatorSpec]:
    """Each estimator, under the first version that uses it."""
    specs = {}
    for number in sorted({each.scores_of for each in registry.list_versions(connection, model.id)}):
        with suppress(Unloadable):
            if spec := registry.get_version(connection, model.id, number).estimator:
                specs[number] = spec
    return specs


def _has_damaged_arrays(connection: Connection, model: Model, spec: EstimatorSpec) -> bool:
    try:
        if (arrays := registry.read_arrays(connection, model.id, spec)) is not None:
            stored.scorer_of_arrays(spec, arrays)
    except InvalidInput:
        return True
    return False


def _rebuild_arrays(database: Database, name: str, number: int) -> bool:
    """Loading a version rebuilds its arrays, if its file still loads and compiles."""
    with suppress(Unloadable):
        served = load_served(database, name, number)
        assert served.version.estimator is not None
        with database.read() as connection:
            return not _has_damaged_arrays(connection, served.model, served.version.estimator)
    return False


def _repair(database: Database, name: str, actor: str) -> None:
    """Two repairs would add each difference twice, so only the last in the audit trail may write."""

    def claim(connection: Connection) -> tuple[int, int]:
        model = registry.get_model(connection, name, lock=True)
        audit.record(
            connection, model, Author(actor), _REPAIR, None, "Rebuilt the stored sums from the cases."
        )
        return model.id, _repairs_begun(connection, model.id)

    model_id, turn = database.write(claim)

    def mend(change: Callable[[Connection], None]) -> None:
        def in_turn(connection: Connection) -> None:
            registry.get_model(connection, name, lock=True)
            if _repairs_begun(connection, model_id) != turn:
                raise Conflict("A later repair has taken over. Let it finish, then run: calibrant db check")
            change(connection)

        database.write(in_turn)
        database.let_others_write()

    with database.read() as snapshot:
        for gaps in recount.rollup_gaps(snapshot, model_id):
            mend(partial(recount.mend_rollups, model_id=model_id, gaps=gaps))
        days = {gap.day: list(gap[1:]) for gap in recount.feed_gaps(snapshot, model_id)}
    mend(lambda connection: feed.add_counts(connection, model_id, dict(days)))


def _repairs_begun(connection: Connection, model_id: int) -> int:
    return sum(entry.action == _REPAIR for entry in registry.read_audit_trail(connection, model_id))
