"""What the infrastructure polls: liveness and readiness, for any caller, and metrics, for Prometheus."""

import asyncio
from contextlib import suppress
from typing import Literal

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from calibrant.api.dependencies import Running
from calibrant.api.exposition import render, render_outage
from calibrant.errors import Unavailable
from calibrant.operations.monitoring.metrics import take_readings
from calibrant.schemas.base import Reply

router = APIRouter(tags=["Operations"])


class Probe(Reply):
    status: Literal["ok"] = "ok"


@router.get("/healthz")
async def liveness() -> Probe:
    """The process answers."""
    return Probe()


@router.get("/readyz")
async def readiness(service: Running) -> Probe:
    """The database takes writes, and the active versions are loaded. Drift never makes this fail."""
    service.require_ready()
    return Probe()


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request, service: Running) -> PlainTextResponse:
    """Counts from every worker, and each model's verdict. It also answers while the database is away."""
    if not hasattr(request.state, "caller"):  # no key can be checked before the database has been read
        body = await asyncio.to_thread(render_outage, service.meters)
        return PlainTextResponse(body, media_type=CONTENT_TYPE_PLAIN_0_0_4)
    readings = None
    if service.database_answers:  # otherwise every thread may be stuck waiting for it
        with suppress(Unavailable):
            readings = await run_in_threadpool(take_readings, service.database)
    refused, writable = service.catalog.refused(), service.database_takes_writes
    body = await asyncio.to_thread(render, service.meters, readings, refused, writable=writable)
    return PlainTextResponse(body, media_type=CONTENT_TYPE_PLAIN_0_0_4)
