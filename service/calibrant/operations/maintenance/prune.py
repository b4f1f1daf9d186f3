"""Dropping old features. Scores, labels and every statistic stay."""

from functools import partial

from calibrant.domain import times
from calibrant.domain.selection import Selection
from calibrant.operations.outcomes.record import REQUEST_KEY_PREFIX
from calibrant.operations.registry.serving import load_model
from calibrant.schemas.maintenance import Pruned
from calibrant.storage import pruning
from calibrant.storage.database import Database

_SHORTEST_KEY_LIFE = times.DAY  # a caller may still be retrying


def prune(database: Database, model_name: str, older_than: int) -> Pruned:
    """Works in short transactions, so it can run beside a server, and can be stopped and run again."""
    model, now = load_model(database, model_name), times.now()
    features = _drop_features(database, Selection(model.id, until=now - older_than))
    keys = _drop_keys(database, model.id, now - max(older_than, _SHORTEST_KEY_LIFE))
    database.drop_old_pages()
    return Pruned(model=model.name, features_dropped=features, idempotency_keys_dropped=keys)


def _drop_features(database: Database, old: Selection) -> int:
    dropped, after = 0, None
    while True:
        with database.read() as connection:
            batch = pruning.next_with_features(connection, old, after)
        if not batch:
            return dropped
        dropped += database.write(partial(pruning.drop_features, model_id=old.model_id, positions=batch))
        after = batch[-1]
        database.let_others_write()


def _drop_keys(database: Database, model_id: int, before: int) -> int:
    dropped = 0
    while more := database.write(
        lambda connection: pruning.drop_idempotency_keys(connection, model_id, REQUEST_KEY_PREFIX, before)
    ):
        dropped += more
        database.let_others_write()
    return dropped
