"""The requests that each of the client's methods sends, and how it reads the replies."""

import re
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypedDict

from pydantic_core import to_json

from calibrant.client.arrow import Texts, Writer, arrow_writer
from calibrant.client.exchange import Send, Steps, exchange
from calibrant.client.frames import FrameReader
from calibrant.client.items import (
    FrameItems,
    Item,
    OutcomeColumns,
    PredictColumns,
    class_readings,
    frame_items,
    outcome_items,
    prediction_items,
    refuse_unknown,
)
from calibrant.client.values import Frame, Rows, plain
from calibrant.errors import CalibrantError, FieldProblem, InputWarning, InvalidInput
from calibrant.schemas.base import ARROW_STREAM, MAX_BODY_BYTES, MAX_ITEMS, NAME_PATTERN
from calibrant.schemas.explanation import Explanation
from calibrant.schemas.health import Health
from calibrant.schemas.models import MissingLabel, ModelBrief, PolicyReply
from calibrant.schemas.outcomes import NOTHING_MATCHED, OutcomeCounts
from calibrant.schemas.predictions import BatchReply, Prediction
from calibrant.schemas.reliability import Reliability, Strategy
from calibrant.schemas.shadow import ShadowComparison

# Well inside the server's limits, so that one request never holds up other callers for long.
CHUNK_ITEMS = MAX_ITEMS // 5
CHUNK_BYTES = MAX_BODY_BYTES // 8


class PredictFields(TypedDict, total=False):
    id: str | int | None
    score: float
    scores: Mapping[str, float]
    amount: float
    shadow_score: float | None
    shadow_scores: Mapping[str, float] | None
    segments: Mapping[str, Any]
    predicted_at: datetime | str
    version: int


class Window(TypedDict, total=False):
    window: str
    last: int
    since: datetime | str
    until: datetime | str
    as_of: datetime | str
    version: int
    segment: str
    class_: str


class ReliabilityQuery(Window, total=False):
    bins: int
    strategy: Strategy
    pooled: bool


class PolicyFields(TypedDict, total=False):
    tolerance: float
    label_maturity: str
    missing_label: MissingLabel
    flagged_are_treated: bool
    stale_after: str
    store_features: bool
    auto_recalibrate: bool
    holdout: float
    reason: str


@dataclass(frozen=True)
class Calls:
    model: str | None
    retries: int

    def predict(self, features: object, model: str | None, fields: PredictFields) -> Steps[Prediction]:
        refuse_unknown(fields, PredictFields)
        (item,) = prediction_items([{"features": features, **fields}], {})
        body = to_json(item | {"model": model or self.model})
        return exchange(Send("POST", "predict", body), Prediction, self.retries)

    def predict_batch(
        self, rows: Rows, model: str | None, version: int | None, columns: PredictColumns
    ) -> Steps[list[Prediction]]:
        refuse_unknown(columns, PredictColumns)
        if "score_columns" not in columns:
            return (yield from self._predict_batch(rows, model, version, columns))
        # Only the server knows whether the column `Iris-setosa` is for the class `setosa` or `Iris-setosa`.
        refusals = []
        for reading in class_readings(columns["score_columns"]):
            try:
                return (
                    yield from self._predict_batch(rows, model, version, columns | {"score_columns": reading})
                )
            except InvalidInput as error:
                if error.extra["completed"] or "has no class" not in error.detail:
                    raise
                refusals.append(error)
        raise refusals[0]

    def _predict_batch(
        self, rows: Rows, model: str | None, version: int | None, columns: PredictColumns
    ) -> Steps[list[Prediction]]:
        predictions: list[Prediction] = []
        batch = _Batch(model or self.model, plain(version))
        try:
            for request, times in batch.requests(rows, columns):
                answers = (yield from exchange(request, BatchReply, self.retries)).predictions
                batch.now = batch.now or _servers_time(times, answers)
                predictions += answers
        except CalibrantError as error:
            _place_in_whole(error, len(predictions), predictions)
            raise
        return predictions

    def outcomes(
        self, rows: Rows, model: str | None, idempotency_key: str | None, columns: OutcomeColumns
    ) -> Steps[OutcomeCounts]:
        counts, key = OutcomeCounts(), idempotency_key or uuid.uuid4().hex
        head = b'{"model":%b,"outcomes":' % to_json(model or self.model)
        try:
            for number, (_, body) in enumerate(_chunks(head, outcome_items(rows, columns), to_json)):
                request = Send("POST", "outcomes", body, headers={"Idempotency-Key": f"{key}:{number}"})
                counts += yield from exchange(request, OutcomeCounts, self.retries)
        except CalibrantError as error:
            _place_in_whole(error, counts.received, counts)
            raise
        if isinstance(rows, Frame) and 0 < counts.pending == counts.received:
            warnings.warn(NOTHING_MATCHED, InputWarning, stacklevel=4)
        return counts

    def health(self, model: str | None, query: Window) -> Steps[Health]:
        refuse_unknown(query, Window)
        return exchange(self._read("calibration/health", model, query), Health, self.retries)

    def explain(self, model: str | None, query: Window) -> Steps[Explanation]:
        refuse_unknown(query, Window)
        return exchange(self._read("calibration/explain", model, query), Explanation, self.retries)

    def reliability(self, model: str | None, query: ReliabilityQuery) -> Steps[Reliability]:
        refuse_unknown(query, ReliabilityQuery)
        return exchange(self._read("calibration/reliability", model, query), Reliability, self.retries)

    def policy(self, model: str | None, changes: PolicyFields) -> Steps[PolicyReply]:
        refuse_unknown(changes, PolicyFields)
        if not re.fullmatch(NAME_PATTERN, name := model or self.model or ""):
            raise InvalidInput("`model` must name the model whose policy is meant.", value=name)
        request = Send("PATCH", f"models/{name}", to_json(plain(changes)))
        return (yield from exchange(request, ModelBrief, self.retries)).policy

    def shadow(self, model: str | None, query: Window) -> Steps[ShadowComparison]:
        refuse_unknown(query, Window)
        return exchange(self._read("calibration/shadow", model, query), ShadowComparison, self.retries)

    def _read(self, path: str, model: str | None, query: Window) -> Send:
        params = plain({"model": model or self.model, **query})
        return Send(
            "GET",
            path,
            params={name.removesuffix("_"): value for name, value in params.items() if value is not None},
        )


@dataclass
class _Batch:
    model: str | None
    version: int | None
    # One time for the batch, or its last rows would count as the newest, however it was sorted.
    now: datetime | None = None

    def requests(self, rows: Rows, columns: PredictColumns) -> Iterator[tuple[Send, list[Any]]]:
        """Yields each request, and the time that the caller gave for each of its items."""
        if not isinstance(rows, Frame):
            return self._as_json(prediction_items(rows, columns))
        items = frame_items(FrameReader(rows), columns)
        write = arrow_writer(items.frame, items.fields)
        return self._as_arrow(items, write) if write else self._as_json(items.each())

    def _as_json(self, items: Iterable[Item]) -> Iterator[tuple[Send, list[Any]]]:
        def encode(item: Item) -> bytes:
            undated = self.now and item.get("predicted_at") is None
            return to_json(item | {"predicted_at": self.now} if undated else item)

        head = b'{"model":%b,"version":%b,"items":' % (to_json(self.model), to_json(self.version))
        for chunk, body in _chunks(head, items, encode):
            yield Send("POST", "predict/batch", body), [item.get("predicted_at") for item in chunk]

    def _as_arrow(self, items: FrameItems, write: Writer) -> Iterator[tuple[Send, list[Any]]]:
        named: dict[str, str | int | None] = {"model": self.model, "version": self.version}
        params = {name: value for name, value in named.items() if value is not None}
        # The server counts a row as JSON would spell it, with its keys.
        keys = sum(len(key) + 4 for each in items.fields.values() if isinstance(each, dict) for key in each)
        start, most = 0, min(CHUNK_ITEMS, CHUNK_BYTES // (keys + 1) + 1)
        count = most
        while times := items.times[start : start + count]:
            now = self.now.isoformat() if self.now else None
            texts: Texts = {
                "id": items.ids[start : start + count],
                "predicted_at": [each.isoformat() if each else now for each in times],
            }
            body = write(start, len(times), texts)
            if len(body) > CHUNK_BYTES and len(times) > 1:
                count = (len(times) + 1) // 2
                continue
            yield Send("POST", "predict/batch", body, params, {"Content-Type": ARROW_STREAM}), times
            start, count = start + len(times), min(2 * count, most)


def _chunks(
    head: bytes, items: Iterable[Item], encode: Callable[[Item], bytes]
) -> Iterator[tuple[list[Item], bytes]]:
    """Yields each request's items and its body. `head` is the body's JSON up to the list of items."""
    chunk: list[Item] = []
    encoded = bytearray()
    for item in items:
        text = encode(item)
        if chunk and (len(chunk) == CHUNK_ITEMS or len(encoded) + len(text) > CHUNK_BYTES):
            yield chunk, b"%b[%b]}" % (head, bytes(encoded[:-1]))
            # The reply may have given `encode` the batch's time.
            chunk, encoded, text = [], bytearray(), encode(item)
        chunk.append(item)
        encoded += text + b","
    if chunk:
        yield chunk, b"%b[%b]}" % (head, bytes(encoded[:-1]))


def _servers_time(times: list[Any], answers: list[Prediction]) -> datetime | None:
    for given, answer in zip(times, answers, strict=False):
        if given is None and all(each.code != "replayed" for each in answer.warnings):
            return answer.predicted_at
    return None


def _place_in_whole(error: CalibrantError, offset: int, completed: object) -> None:
    """Renumbers an error's pointers from the caller's first row, and attaches what was stored before it."""
    error.extra["completed"] = completed
    error.errors = [
        FieldProblem(re.sub(r"^(/\w+/)(\d+)", lambda m: f"{m[1]}{int(m[2]) + offset}", pointer), detail)
        for pointer, detail in error.errors
    ]
    for pointer, _ in error.errors[:1]:
        error.add_note(f"At {pointer} of the whole input; the first {offset:,} were stored.")
