"""Dropping old features, and the cases that the policy no longer keeps. Every statistic stays."""

from collections import deque

from calibrant.domain import times
from calibrant.domain.selection import Selection
from calibrant.errors import InvalidInput
from calibrant.operations.maintenance.retention import expire_keys, remove_old_cases
from calibrant.operations.monitoring.inputs import summarise_all_inputs
from calibrant.operations.registry.serving import load_model
from calibrant.schemas.maintenance import Pruned
from calibrant.storage import pruning, stored_text
from calibrant.storage.database import Database


def prune(database: Database, model_name: str, older_than: int | None) -> Pruned:
    """Works in short transactions, so it can run beside a server, and can be stopped and run again."""
    model, now = load_model(database, model_name), times.now()
    if (age := model.policy.keep_cases if older_than is None else older_than) is None:
        raise InvalidInput(
            "Give `older_than` to drop old features, or set the policy's `keep_cases` to remove old cases."
        )
    removed = deque(remove_old_cases(database, model, patient=False), maxlen=1)
    features = 0
    if older_than is not None:
        summarise_all_inputs(database, model)  # while the features are there to be read
        features = pruning.drop_features(database, Selection(model.id, until=now - older_than))
    if features:
        database.write(lambda connection: stored_text.forget_slices(connection, model.id))
    keys = sum(expire_keys(database, model, age))
    database.drop_old_pages()
    return Pruned(
        model=model.name,
        features_dropped=features,
        idempotency_keys_dropped=keys,
        removed=removed[0] if removed else None,
    )
