"""Scoring requests and committing their predictions as one group. A request that fails, fails alone."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import accumulate, count, pairwise

from calibrant.domain.model import Model
from calibrant.errors import CalibrantError, InvalidInput
from calibrant.operations.predictions.answers import Answer
from calibrant.operations.predictions.items import Items
from calibrant.operations.predictions.retries import (
    Request,
    Result,
    store_checked,
)
from calibrant.operations.predictions.scoring import Scored, score_items
from calibrant.operations.registry.serving import Served
from calibrant.schemas.predictions import PredictItem
from calibrant.storage import cases, removed_ids
from calibrant.storage.database import Connection, Database
from calibrant.storage.new_predictions import IdTaken, add_fresh, change_ahead


def predict(
    database: Database, served: Served, items: Sequence[PredictItem], *, pinned: bool = False
) -> list[Answer]:
    """Stores every item or none. An error's `extra["item"]` is the index of the item at fault."""
    (result,) = predict_together(database, served, [Items.of(items, pinned=pinned)])
    if isinstance(result, CalibrantError):
        raise result
    return result


def predict_together(database: Database, served: Served, requests: Sequence[Items]) -> list[Result]:
    try:
        scored = score_items(served, group := Items.joined(requests))
    except InvalidInput as error:
        refusal = error.with_traceback(None)
    else:
        spans = list(pairwise(accumulate([each.count for each in requests], initial=0)))
        with suppress(IdTaken):
            if scored.answers:
                _store_fresh(database, served.model, group, scored)
            return [scored.answers[start:end] for start, end in spans]
        placed = [Request(items, range(*span)) for items, span in zip(requests, spans, strict=True)]
        return database.write(lambda connection: store_checked(connection, served, placed, scored))
    return _predict_what_is_sound(database, served, requests, refusal)


def _store_fresh(database: Database, model: Model, items: Items, scored: Scored) -> None:
    change = change_ahead(scored.cases)

    def store(connection: Connection) -> None:
        add_fresh(connection, model.id, scored.cases, change)
        if removed_ids.among(connection, model, filter(None, items["id"])):
            raise IdTaken

    database.write(store)


def check_items(database: Database, served: Served, items: Items) -> None:
    """Raises InvalidInput where `predict` would, and stores nothing."""
    (found,) = _scorable(database, served, [items])
    if isinstance(found, InvalidInput):
        raise found


def predicted_ids(database: Database, model: Model, ids: Iterable[str]) -> set[str]:
    """Those of the ids that name a stored prediction."""
    with database.read() as connection:
        return cases.predicted_among(connection, model.id, ids)


def _predict_what_is_sound(
    database: Database, served: Served, requests: Sequence[Items], refusal: InvalidInput
) -> list[Result]:
    found = _find_faults(database, served, requests, refusal)
    placed, scorable, rows = [], [], count()
    for items, indexes in zip(requests, found, strict=True):
        if not isinstance(indexes, InvalidInput):
            row_of = dict(zip(indexes, rows, strict=False))
            placed.append(Request(items, list(map(row_of.get, range(items.count)))))
            scorable.append(items.take(indexes))
    scored = score_items(served, Items.joined(scorable))
    stored = iter(database.write(lambda c: store_checked(c, served, placed, scored)) if placed else ())
    return [each if isinstance(each, InvalidInput) else next(stored) for each in found]


def _scorable(
    database: Database, served: Served, requests: Sequence[Items]
) -> list[Sequence[int] | InvalidInput]:
    """Returns, for each request, which of its items to score, or why it is refused."""
    try:
        score_items(served, Items.joined(requests))
    except InvalidInput as error:
        return _find_faults(database, served, requests, error.with_traceback(None))
    return [range(each.count) for each in requests]


def _find_faults(
    database: Database, served: Served, requests: Sequence[Items], refusal: InvalidInput
) -> list[Sequence[int] | InvalidInput]:
    """Halves requests that could not be scored together."""
    if half := len(requests) // 2:
        return _scorable(database, served, requests[:half]) + _scorable(database, served, requests[half:])
    # Input that this version refuses may be the retry of a prediction that an earlier version made.
    (items,) = requests
    refused_id = items["id"][refusal.extra["item"]]
    if refused_id is None or not predicted_ids(database, served.model, [refused_id]):
        return [refusal]
    stored = predicted_ids(database, served.model, filter(None, items["id"]))
    indexes = [index for index, case_id in enumerate(items["id"]) if case_id not in stored]
    try:
        score_items(served, items.take(indexes))
    except InvalidInput as error:
        error.extra["item"] = indexes[error.extra["item"]]
        return [error.with_traceback(None)]
    return [indexes]
