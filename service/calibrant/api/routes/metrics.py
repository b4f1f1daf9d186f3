"""GET /metrics, for Prometheus."""

import asyncio
from contextlib import suppress

from fastapi import APIRouter
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from calibrant.api.dependencies import Running
from calibrant.api.exposition import render
from calibrant.errors import Unavailable
from calibrant.operations.readings import take_readings

router = APIRouter(tags=["Operations"])


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(service: Running) -> PlainTextResponse:
    """Counts from every worker, and each model's verdict. It also answers while the database is away."""
    readings = None
    if service.database_answers:  # otherwise every thread may be stuck waiting for it
        with suppress(Unavailable):
            readings = await run_in_threadpool(
                take_readings, service.database, service.segment_cache.drifting
            )
    body = await asyncio.to_thread(render, service.meters, readings, service.catalog.refused())
    return PlainTextResponse(body, media_type=CONTENT_TYPE_PLAIN_0_0_4)
