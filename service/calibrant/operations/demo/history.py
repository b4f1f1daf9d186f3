"""Writing a demo model's past through the real operations, and clearing it for another run."""

from collections.abc import Sequence

from calibrant.errors import Conflict
from calibrant.operations.outcomes.record import Observation, record_outcomes
from calibrant.operations.predictions.predict import predict
from calibrant.operations.registry.models import delete_model
from calibrant.operations.registry.serving import Served
from calibrant.schemas.base import MAX_ITEMS
from calibrant.schemas.predictions import PredictItem
from calibrant.storage import registry
from calibrant.storage.database import Database

ACTOR = "demo"


def replay(
    database: Database,
    served: Served,
    items: Sequence[PredictItem],
    labels: Sequence[bool],
    labelled_at: Sequence[int],
) -> list[float]:
    """Returns the probabilities that were served."""
    probabilities: list[float] = []
    for start in range(0, len(items), MAX_ITEMS):
        rows = slice(start, start + MAX_ITEMS)
        answers = predict(database, served, items[rows])
        known = zip(answers, labels[rows], labelled_at[rows], strict=True)
        record_outcomes(database, served.model, [Observation(a["id"], y, None, at) for a, y, at in known])
        probabilities += [answer["probability"] for answer in answers]
    return probabilities


def clear_earlier_run(database: Database) -> None:
    """Deletes nothing unless the demo made every model there."""
    with database.read() as connection:
        models = registry.list_models(connection)
        makers = {registry.read_audit_trail(connection, model.id)[0].actor for model in models}
    if makers - {ACTOR}:
        raise Conflict(
            "That database holds a model that the demo did not make. Name another with `database`."
        )
    for model in models:
        delete_model(database, model.name)
