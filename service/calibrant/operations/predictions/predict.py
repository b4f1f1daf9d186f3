"""Scoring requests and committing their predictions as one group. A request that fails, fails alone."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import to_json

from calibrant.domain import times
from calibrant.domain.class_map import top_of
from calibrant.domain.decision import Thresholds, is_held_out
from calibrant.domain.identity import digest_of, new_ids
from calibrant.domain.model import Model
from calibrant.domain.version import Version
from calibrant.errors import CalibrantError, Conflict, FieldProblem, InvalidInput
from calibrant.operations.predictions.inputs import Input, read_input
from calibrant.operations.predictions.scores import scores_or_refusal
from calibrant.operations.predictions.shadow import add_shadow
from calibrant.operations.registry.serving import Served
from calibrant.schemas.predictions import PredictItem
from calibrant.storage import cases, registry, vectors
from calibrant.storage.cases import StoredCase
from calibrant.storage.changes import columns_of
from calibrant.storage.database import Connection, Database
from calibrant.storage.ledger import Held, Ledger
from calibrant.storage.new_predictions import IdTaken, NewPrediction, add, add_fresh

# The fields of schemas.predictions.Prediction. Building that model would cost more than scoring does.
Answer = dict[str, Any]
Result = list[Answer] | CalibrantError

_COLUMNS = [each.name for each in fields(NewPrediction) if each.name != "tags"]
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
        return cases.predicted_among(connection, model.id, ids)


def is_retry(earlier: Held | NewPrediction, digest: int, amount: float | None) -> bool:
    """A case that was stored with no amount stays the same case once its caller begins to send one."""
    return digest == earlier.digest and earlier.amount in (None, amount)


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
    if not items:
        return []
    values: list[Any] = [each.value for each in inputs]
    scores = all_scores = (
        scores_or_refusal(served.scorer, values) if served.scorer else np.array(values, np.float64)
    )
    probabilities = version.calibrator(scores, (item.segments for item in items))
    of_classes = None
    if version.class_names:
        packed = vectors.pack(scores), vectors.pack(probabilities)
        top, probabilities, scores = top_of(probabilities, scores)
        of_classes = zip(top.tolist(), *packed, strict=True)
    amounts = np.array([item.amount for item in items], np.float64) if version.rule.needs_amount else None
    thresholds = version.thresholds(amounts)
    decisions = (probabilities >= thresholds.flag).view(np.uint8)
    outputs = zip(probabilities.tolist(), decisions.tolist(), scores.tolist(), strict=True)
    store_features = served.model.policy.store_features
    cases = []
    for item, given, generated_id in zip(items, inputs, new_ids(now, len(items)), strict=True):
        probability, decision, score = next(outputs)
        tags = item.segments
        case = NewPrediction(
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
        case.amount = item.amount
        if item.predicted_at is not None:
            case.received_at = now
        if of_classes:
            case.top_class, case.scores, case.probabilities = next(of_classes)
        cases.append(case)
    _keep_thresholds(version, thresholds, cases)
    if served.model.policy.holdout:
        _draw_holdout(served.model, cases)
    if served.shadow_number is not None:
        add_shadow(served, items, inputs, all_scores, cases)
    return list(map(_Scored, items, cases, [each.warnings for each in inputs]))


def _keep_thresholds(version: Version, thresholds: Thresholds, cases: list[NewPrediction]) -> None:
    if version.decides_by_case:
        for case, threshold in zip(cases, thresholds.flag.tolist(), strict=True):
            case.threshold = threshold
    if thresholds.review is not None:
        for case, threshold in zip(
            cases, np.broadcast_to(thresholds.review, len(cases)).tolist(), strict=True
        ):
            case.review_threshold = threshold


def _draw_holdout(model: Model, cases: list[NewPrediction]) -> None:
    """Each case keeps its own weight, so that a later change of the share cannot bias its day."""
    share = model.policy.holdout
    for case in cases:
        if case.decision:
            case.holdout_weight = is_held_out(model.holdout_key, case.id, share) / share


def _store(
    database: Database, served: Served, requests: list[list[_Scored]], pinned: list[bool]
) -> list[Result]:
    scored = [each for request in requests for each in request]
    fresh = [each.prediction for each in scored if each.prediction is not None]
    if fresh and len(fresh) == len(scored):
        with suppress(IdTaken):
            database.write(lambda c: add_fresh(c, served.model.id, columns_of(fresh, _COLUMNS)))
            answers = iter(
                [
                    answer_for(served.model, served.version.threshold, p, s.warnings)
                    for p, s in zip(fresh, scored, strict=True)
                ]
            )
            return [[next(answers) for _ in request] for request in requests]
    return database.write(lambda c: _store_checked(c, served, requests, pinned))


def answer_for(
    model: Model, threshold: float, case: NewPrediction | Held | StoredCase, warnings: list[dict[str, Any]]
) -> Answer:
    """`threshold` is that of the case's version. A field is there only if its feature is in use."""
    answer: Answer = {
        "id": case.id,
        "model": model.name,
        "version": case.version,
        "probability": case.probability,
        "threshold": threshold if case.threshold is None else case.threshold,
        "decision": bool(case.decision and not case.holdout_weight),
        "predicted_at": _as_datetime(case.predicted_at),
        "warnings": warnings,
    }
    if case.top_class is not None and case.probabilities:
        answer["class"] = model.class_names[case.top_class]
        answer["probabilities"] = vectors.by_name(model.class_names, case.probabilities)
    if model.policy.holdout or case.holdout_weight is not None:
        answer["holdout"] = bool(case.holdout_weight)
    if case.amount is not None:
        answer["expected_loss"] = case.probability * case.amount
    if case.review_threshold is not None:
        answer["review"] = not case.decision and case.probability >= case.review_threshold
        answer["review_threshold"] = case.review_threshold
    return answer


def _store_checked(
    connection: Connection, served: Served, requests: list[list[_Scored]], pinned: list[bool]
) -> list[Result]:
    ledger = Ledger(connection, served.model.id)
    held = ledger.lock(each.item.id for request in requests for each in request if each.item.id)
    known = _Known(connection, served, {key: case for key, case in held.items() if case.version is not None})
    results = list(map(known.admit, requests, pinned))
    if new := [case for case in known.cases.values() if isinstance(case, NewPrediction)]:
        add(connection, served.model.id, columns_of(new, _COLUMNS), held)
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
                answers.append(
                    answer_for(self.served.model, self.served.version.threshold, prediction, warnings)
                )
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
        if not is_retry(earlier, digest_of(given.value), item.amount):
            return None
        return answer_for(self.served.model, version.threshold, earlier, [*given.warnings, _REPLAYED])

    def _version(self, number: int) -> Version:
        if number == self.served.version.number:
            return self.served.version
        if number not in self.versions:
            self.versions[number] = registry.get_version(self.connection, self.served.model.id, number)
        return self.versions[number]
