"""Scoring requests and committing their predictions as one group. A request that fails, fails alone."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import to_json

from calibrant.domain import times
from calibrant.domain.arrays import Floats
from calibrant.domain.estimator import Scorer
from calibrant.domain.features import Row
from calibrant.domain.identity import digest_of, new_ids
from calibrant.domain.model import Model
from calibrant.domain.tally import decide
from calibrant.domain.version import Version
from calibrant.errors import CalibrantError, Conflict, FieldProblem, InvalidInput
from calibrant.operations.predictions.inputs import Input, read_input
from calibrant.operations.registry.serving import Served
from calibrant.schemas.predictions import PredictItem
from calibrant.storage import lookup, registry
from calibrant.storage.database import Connection, Database
from calibrant.storage.ledger import Held, IdTaken, Ledger, NewPrediction

# The fields of schemas.predictions.Prediction. Building that model would cost more than scoring does.
Answer = dict[str, Any]
Result = list[Answer] | CalibrantError

_REPLAYED = {"code": "replayed", "detail": "This id was already scored; this is its answer.", "feature": None}
_as_datetime = lru_cache(maxsize=1)(times.to_datetime)  # a group's predictions mostly share one time


class PinnedItems(tuple[PredictItem, ...]):
    """The items of a request that named its version, and so takes no other version's stored answer."""


class _Scored(NamedTuple):
    item: PredictItem
    prediction: NewPrediction | None  # None for an id that is stored, and so can only be a retry
    warnings: list[dict[str, Any]]


def predict(database: Database, served: Served, items: Sequence[PredictItem]) -> list[Answer]:
    """Stores every item or none. An error's `extra["item"]` is the index of the item at fault."""
    (result,) = predict_together(database, served, [items])
    if isinstance(result, CalibrantError):
        raise result
    return result


def predict_together(
    database: Database, served: Served, requests: Sequence[Sequence[PredictItem]]
) -> list[Result]:
    scored = _score_requests(database, served, requests)
    sound = {place: each for place, each in enumerate(scored) if isinstance(each, list)}
    pinned = [isinstance(requests[place], PinnedItems) for place in sound]
    stored = iter(_store(database, served, list(sound.values()), pinned) if sound else ())
    return [next(stored) if isinstance(each, list) else each for each in scored]


def check_items(database: Database, served: Served, items: Sequence[PredictItem]) -> None:
    """Raises InvalidInput where `predict` would, and stores nothing."""
    (scored,) = _score_requests(database, served, [items])
    if isinstance(scored, InvalidInput):
        raise scored


def predicted_ids(database: Database, model: Model, ids: Iterable[str]) -> set[str]:
    """Those of the ids that name a stored prediction."""
    with database.read() as connection:
        return lookup.predicted_among(connection, model.id, ids)


def answered_by_another_version(number: int) -> str:
    return (
        f"This id was already answered by version {number}. "
        "Name that version or none to get the stored answer, or use a new id."
    )


def _score_requests(
    database: Database, served: Served, requests: Sequence[Sequence[PredictItem]]
) -> list[list[_Scored] | InvalidInput]:
    """All at once if all are sound. Otherwise halving finds the requests at fault."""
    try:
        scored = iter(_score(served, [item for items in requests for item in items]))
    except InvalidInput as error:
        if len(requests) == 1:
            return [_score_new_ids(database, served, requests[0], error.with_traceback(None))]
    else:
        return [[next(scored) for _ in items] for items in requests]
    half = len(requests) // 2
    return _score_requests(database, served, requests[:half]) + _score_requests(
        database, served, requests[half:]
    )


def _score_new_ids(
    database: Database, served: Served, items: Sequence[PredictItem], refusal: InvalidInput
) -> list[_Scored] | InvalidInput:
    """Input that this version refuses may be the retry of a prediction that an earlier version made."""
    refused_id = items[refusal.extra["item"]].id
    if refused_id is None or not predicted_ids(database, served.model, [refused_id]):
        return refusal
    stored = predicted_ids(database, served.model, [item.id for item in items if item.id])
    places = [place for place, item in enumerate(items) if item.id not in stored]
    try:
        scored = iter(_score(served, [items[place] for place in places]))
    except InvalidInput as error:
        error.extra["item"] = places[error.extra["item"]]
        return error.with_traceback(None)
    return [_Scored(item, None, []) if item.id in stored else next(scored) for item in items]


def _score(served: Served, items: list[PredictItem]) -> list[_Scored]:
    """Stops at the first item at fault, so that a request full of them costs no more than one."""
    version, now = served.version, times.now()
    inputs: list[Input] = []
    try:
        for item in items:
            inputs.append(read_input(version, item))
    except InvalidInput as error:
        error.extra["item"] = len(inputs)
        raise
    values: list[Any] = [each.value for each in inputs]
    scores = _scores_of(served.scorer, values) if served.scorer and values else np.array(values, np.float64)
    probabilities = version.calibrator(scores)
    decisions = decide(probabilities, version.threshold).view(np.uint8)
    outputs = zip(probabilities.tolist(), decisions.tolist(), scores.tolist(), strict=True)
    store_features = served.model.policy.store_features
    scored = []
    for item, given, generated_id in zip(items, inputs, new_ids(now, len(items)), strict=True):
        probability, decision, score = next(outputs)
        tags = item.segments
        prediction = NewPrediction(
            item.id or generated_id,
            version.number,
            now if item.predicted_at is None else times.to_micros(item.predicted_at),
            probability,
            decision,
            score,
            digest_of(given.value),
            to_json(tags).decode() if tags else None,
            given.features if store_features else None,
            [f"{key}={value}" for key, value in tags.items()] if tags else (),
        )
        scored.append(_Scored(item, prediction, given.warnings))
    return scored


def _scores_of(scorer: Scorer, rows: list[Row]) -> Floats:
    try:
        return scorer.score(rows)
    except InvalidInput:
        detail = "The estimator gives no finite score for these features; check their ranges."
        raise InvalidInput(
            detail,
            code="unscorable_features",
            errors=[FieldProblem("/features", detail)],
            extra={"item": first_unscorable(scorer, rows)},
        ) from None


def first_unscorable(scorer: Scorer, rows: list[Row]) -> int:
    """A row that the estimator cannot score fails the whole call. Halving finds the first such row."""
    start, end = 0, len(rows)
    while end - start > 1:
        middle = (start + end) // 2
        try:
            scorer.score(rows[start:middle])
            start = middle
        except InvalidInput:
            end = middle
    return start


def scores_or_nan(scorer: Scorer, rows: list[Row]) -> Floats:
    """Halving finds every row that the estimator cannot score, and gives it NaN."""
    try:
        return scorer.score(rows)
    except InvalidInput:
        if len(rows) == 1:
            return np.array([math.nan])
    half = len(rows) // 2
    return np.concatenate([scores_or_nan(scorer, rows[:half]), scores_or_nan(scorer, rows[half:])])


def _store(
    database: Database, served: Served, requests: list[list[_Scored]], pinned: list[bool]
) -> list[Result]:
    scored = [each for request in requests for each in request]
    fresh = [each.prediction for each in scored if each.prediction is not None]
    if len(fresh) == len(scored):
        with suppress(IdTaken):
            database.write(lambda c: Ledger(c, served.model.id).add_fresh_predictions(fresh))
            answers = iter(
                [_answer(served, served.version, p, s.warnings) for p, s in zip(fresh, scored, strict=True)]
            )
            return [[next(answers) for _ in request] for request in requests]
    return database.write(lambda c: _store_checked(c, served, requests, pinned))


def _answer(
    served: Served, version: Version, case: NewPrediction | Held, warnings: list[dict[str, Any]]
) -> Answer:
    return {
        "id": case.id,
        "model": served.model.name,
        "version": version.number,
        "probability": case.probability,
        "threshold": version.threshold,
        "decision": bool(case.decision),
        "predicted_at": _as_datetime(case.predicted_at),
        "warnings": warnings,
    }


def _store_checked(
    connection: Connection, served: Served, requests: list[list[_Scored]], pinned: list[bool]
) -> list[Result]:
    ledger = Ledger(connection, served.model.id)
    held = ledger.lock(each.item.id for request in requests for each in request if each.item.id)
    known = _Known(connection, served, {key: case for key, case in held.items() if case.version is not None})
    results = list(map(known.admit, requests, pinned))
    ledger.add_predictions([case for case in known.cases.values() if isinstance(case, NewPrediction)], held)
    return results


def _id_conflict(detail: str, item: PredictItem, index: int) -> Conflict:
    problems = [FieldProblem("/id", detail)]
    return Conflict(detail, code="id_conflict", errors=problems, value=item.id, extra={"item": index})


@dataclass
class _Known:
    """The predictions that exist, stored earlier or admitted in this group."""

    connection: Connection
    served: Served
    cases: dict[str, Held | NewPrediction]
    versions: dict[int, Version] = field(default_factory=dict)

    def admit(self, request: list[_Scored], pinned: bool) -> Result:
        added: dict[str, NewPrediction] = {}
        answers = []
        for index, (item, prediction, warnings) in enumerate(request):
            earlier = item.id and (self.cases.get(item.id) or added.get(item.id))
            if pinned and earlier and earlier.version and earlier.version != self.served.version.number:
                return _id_conflict(answered_by_another_version(earlier.version), item, index)
            if earlier and (replay := self._replay(item, earlier)):
                answers.append(replay)
            elif earlier or prediction is None:
                detail = (
                    "This id already names a prediction with another input. Give each prediction its own id."
                )
                return _id_conflict(detail, item, index)
            else:
                added[prediction.id] = prediction
                answers.append(_answer(self.served, self.served.version, prediction, warnings))
        self.cases.update(added)
        return answers

    def _replay(self, item: PredictItem, earlier: Held | NewPrediction) -> Answer | None:
        """Input is the same if the version that answered reads it as the same."""
        assert earlier.version is not None
        version = self._version(earlier.version)
        try:
            given = read_input(version, item)
        except InvalidInput:
            return None
        if digest_of(given.value) != earlier.digest:
            return None
        return _answer(self.served, version, earlier, [*given.warnings, _REPLAYED])

    def _version(self, number: int) -> Version:
        if number == self.served.version.number:
            return self.served.version
        if number not in self.versions:
            self.versions[number] = registry.get_version(self.connection, self.served.model.id, number)
        return self.versions[number]
