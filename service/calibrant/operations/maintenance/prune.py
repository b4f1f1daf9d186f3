"""Dropping old features. Scores, labels and every statistic stay."""

from calibrant.domain import times
from calibrant.domain.selection import Selection
from calibrant.operations.monitoring.inputs import summarise_all_inputs
from calibrant.operations.outcomes.record import REQUEST_KEY_PREFIX
from calibrant.operations.registry.serving import load_model
from calibrant.schemas.maintenance import Pruned
from calibrant.storage import pruning, stored_text
from calibrant.storage.database import Database

_SHORTEST_KEY_LIFE = times.DAY  # a caller may still be retrying


def prune(database: Database, model_name: str, older_than: int) -> Pruned:
    """Works in short transactions, so it can run beside a server, and can be stopped and run again."""
    model, now = load_model(database, model_name), times.now()
    summarise_all_inputs(database, model)  # while the features are there to be read
    features = pruning.drop_features(database, Selection(model.id, until=now - older_than))
    if features:
        database.write(lambda connection: stored_text.forget_slices(connection, model.id))
    expired = now - max(older_than, _SHORTEST_KEY_LIFE)
    keys = pruning.drop_idempotency_keys(database, model.id, REQUEST_KEY_PREFIX, expired)
    database.drop_old_pages()
    return Pruned(model=model.name, features_dropped=features, idempotency_keys_dropped=keys)
