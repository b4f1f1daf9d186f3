"""POST /predict and /predict/batch. They parse their own bodies, in one pass from bytes."""

import asyncio
from typing import Any, cast

import orjson
from fastapi import APIRouter, Request, Response

from calibrant.api.batches import Batch, as_batch, read_json_batch
from calibrant.api.dependencies import ModelQuery, Running, one_model
from calibrant.api.openapi import json_body
from calibrant.api.previews import preview_of
from calibrant.api.problems import parse, within_list
from calibrant.errors import CalibrantError
from calibrant.operations.predictions.items import Items
from calibrant.operations.predictions.predict import Answer, Result, check_items
from calibrant.operations.registry.serving import Served
from calibrant.runtime.service import Service
from calibrant.schemas.predictions import BatchReply, BatchRequest, Prediction, PredictRequest

router = APIRouter(tags=["Predictions"])

# Up to this size a batch is about as quick as a group of single predictions, and joins them.
_SMALL_BODY_BYTES = 8192


async def answer_one(service: Service, body: bytes, model: str | None = None) -> bytes:
    if len(body) <= _SMALL_BODY_BYTES:
        request = parse(PredictRequest, body)
    else:
        request = await asyncio.to_thread(parse, PredictRequest, body)
    batch = Batch(request.model, request.version, Items.of((request,), pinned=request.version is not None))
    try:
        answers = await _join_group(service, batch, model)
    except CalibrantError as error:
        raise within_list(error, None) from None
    return orjson.dumps(answers[0], option=orjson.OPT_UTC_Z)


@router.post("/predict", response_model=Prediction, openapi_extra=json_body(PredictRequest))
async def predict(request: Request, service: Running, model: ModelQuery = None) -> Response:
    """Score one case. The reply follows the commit, and a retry with the same id is safe."""
    return Response(await answer_one(service, await request.body(), model), media_type="application/json")


@router.post("/predict/batch", response_model=BatchReply, openapi_extra=json_body(BatchRequest))
async def predict_batch(request: Request, service: Running, model: ModelQuery = None) -> Response:
    """Score up to 10,000 cases, in order. All are stored or none."""
    body = await request.body()
    try:
        if len(body) <= _SMALL_BODY_BYTES:
            reply = _batch_reply(await _join_group(service, read_json_batch(body), model))
        else:
            reply = await service.in_bulk_queue(lambda: _answer_large_batch(service, body, model))
    except CalibrantError as error:
        raise within_list(error, "items") from None
    return Response(reply, media_type="application/json")


async def _join_group(service: Service, batch: Batch, model: str | None) -> list[Answer]:
    choice = (one_model(batch.model, model), batch.version)
    served = service.catalog.find(choice) or await asyncio.to_thread(service.catalog.load, choice)
    return await service.predictions.submit((served, cast(Any, batch.items)))


def _answer_large_batch(service: Service, body: bytes, model: str | None) -> bytes:
    """Parsed only when its turn comes: waiting bytes take a tenth of the memory of waiting objects."""

    def served_for(batch: Batch) -> Served:
        choice = (one_model(batch.model, model), batch.version)
        return service.catalog.find(choice) or service.catalog.load(choice)

    if preview := preview_of(body):
        first = as_batch(preview)
        check_items(service.database, served_for(first), first.items)
    batch = read_json_batch(body)
    return _batch_reply(service.predict_group([(served_for(batch), cast(Any, batch.items))])[0])


def _batch_reply(result: Result) -> bytes:
    if isinstance(result, CalibrantError):
        raise result
    return orjson.dumps({"predictions": result}, option=orjson.OPT_UTC_Z)
