"""Comparing the stored sums with the cases, and mending them while servers go on writing."""

from collections.abc import Callable
from functools import partial

from calibrant.domain.model import Model
from calibrant.errors import Conflict
from calibrant.operations.registry import audit
from calibrant.operations.registry.options import Author
from calibrant.schemas.maintenance import DatabaseCheck, ModelCheck
from calibrant.schemas.models import Action
from calibrant.storage import feed, recount, registry, sqlite_file
from calibrant.storage.database import Connection, Database

_REPAIR: Action = "repair"


def check_database(database: Database) -> DatabaseCheck:
    with database.read() as connection:
        damage = sqlite_file.find_damage(connection) if database.is_sqlite else []
        models = [] if damage else [_check(connection, model) for model in registry.list_models(connection)]
    return DatabaseCheck(clean=not (damage or any(m.differs for m in models)), damage=damage, models=models)


def repair_database(database: Database, actor: str) -> DatabaseCheck:
    """Reports what was wrong before."""
    found = check_database(database)
    for model in found.models:
        if model.differs:
            _repair(database, model.model, actor)
            model.repaired = True
    found.clean = not found.damage
    return found


def _check(connection: Connection, model: Model) -> ModelCheck:
    return ModelCheck(
        model=model.name,
        predictions=recount.count_predictions(connection, model.id),
        wrong_rollups=sum(map(len, recount.rollup_gaps(connection, model.id))),
        wrong_feed_days=len(recount.feed_gaps(connection, model.id)),
    )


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
