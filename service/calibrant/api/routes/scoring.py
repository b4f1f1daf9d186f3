"""POST /predict and /predict/batch. They parse their own bodies, in one pass from bytes."""

import asyncio
from typing import Annotated

import orjson
from fastapi import APIRouter, Query, Request, Response

from calibrant.api.batches import Batch, as_batch, read_json_batch, read_json_single
from calibrant.api.bodies import media_type
from calibrant.api.dependencies import ModelQuery, Running, one_model
from calibrant.api.openapi import json_body
from calibrant.api.previews import preview_of
from calibrant.api.problems import within_list
from calibrant.errors import CalibrantError, refusal
from calibrant.operations.predictions.answers import Answer
from calibrant.operations.predictions.items import Items
from calibrant.operations.predictions.predict import check_items
from calibrant.operations.predictions.retries import Result
from calibrant.operations.registry.serving import Served
from calibrant.runtime.catalog import Choice
from calibrant.runtime.service import Service
from calibrant.schemas.base import ARROW_STREAM, VersionNumber
from calibrant.schemas.predictions import BatchReply, BatchRequest, Prediction, PredictRequest

router = APIRouter(tags=["Predictions"])

# Up to this size a batch is about as quick as a group of single predictions, and joins them.
_SMALL_BODY_BYTES = 8192
_JSON = "application/json"


async def answer_one(service: Service, body: bytes, model: str | None = None) -> bytes:
    if len(body) <= _SMALL_BODY_BYTES:
        batch = read_json_single(body)
    else:
        batch = await asyncio.to_thread(read_json_single, body)
    try:
        answers = await _join_group(service, batch, model)
    except CalibrantError as error:
        raise within_list(error, None) from None
    return orjson.dumps(answers[0], option=orjson.OPT_UTC_Z)


@router.post("/predict", response_model=Prediction, openapi_extra=json_body(PredictRequest))
async def predict(request: Request, service: Running, model: ModelQuery = None) -> Response:
    """Score one case. The reply follows the commit, and a retry with the same id is safe."""
    return Response(await answer_one(service, await request.body(), model), media_type=_JSON)


@router.post(
    "/predict/batch",
    response_model=BatchReply,
    openapi_extra=json_body(BatchRequest),
    responses={200: {"content": {ARROW_STREAM: {}}}},
)
async def predict_batch(
    request: Request,
    service: Running,
    model: ModelQuery = None,
    version: Annotated[VersionNumber | None, Query(description="The default is the active version.")] = None,
) -> Response:
    """Score up to 10,000 cases, in order. All are stored or none.

    The body may also be an Arrow IPC stream, with a column for each field of the items.
    """
    body = await request.body()
    is_arrow = media_type(dict(request.scope["headers"])) == ARROW_STREAM.encode()
    reply_type = ARROW_STREAM if ARROW_STREAM in request.headers.get("accept", "").lower() else _JSON

    def loaded(batch: Batch) -> tuple[Served, Items]:
        choice = _choice(batch, model, version)
        return service.catalog.find(choice) or service.catalog.load(choice), batch.items

    def answer_in_turn() -> bytes:
        """Parsed only when its turn comes: waiting bytes take a tenth of the memory of waiting objects."""
        if not is_arrow and (preview := preview_of(body)):
            check_items(service.database, *loaded(as_batch(preview)))
        batch = _arrow_batch(body) if is_arrow else read_json_batch(body)
        return _batch_reply(service.predict_group([loaded(batch)])[0], reply_type)

    try:
        if len(body) <= _SMALL_BODY_BYTES and not is_arrow and reply_type == _JSON:
            reply = _batch_reply(await _join_group(service, read_json_batch(body), model, version), _JSON)
        else:
            reply = await service.in_bulk_queue(answer_in_turn)
    except CalibrantError as error:
        raise within_list(error, "items") from None
    return Response(reply, media_type=reply_type)


def _choice(batch: Batch, model: str | None, version: int | None) -> Choice:
    """`model` and `version` are the query's. Also marks the items of a request that names its version."""
    if batch.version and version and batch.version != version:
        raise refusal("version", "The body and the query name different versions; name it once.")
    batch.items.pinned = bool(batch.version or version)
    return one_model(batch.model, model), batch.version or version


async def _join_group(
    service: Service, batch: Batch, model: str | None, version: int | None = None
) -> list[Answer]:
    choice = _choice(batch, model, version)
    served = service.catalog.find(choice) or await asyncio.to_thread(service.catalog.load, choice)
    return await service.predictions.submit((served, batch.items))


def _batch_reply(result: Result, reply_type: str) -> bytes:
    if isinstance(result, CalibrantError):
        raise result
    if reply_type == _JSON:
        return orjson.dumps({"predictions": result}, option=orjson.OPT_UTC_Z)
    from calibrant.api.arrow import write_answers

    return write_answers(result)


def _arrow_batch(body: bytes) -> Batch:
    from calibrant.api.arrow import read_items

    return Batch(None, None, read_items(body))
