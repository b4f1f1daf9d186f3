"""The application: its routes, behind the gateway."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

import anyio.to_thread
from fastapi import Depends, FastAPI
from starlette.types import ASGIApp

from calibrant.api.dependencies import refuse_unknown_parameters
from calibrant.api.gateway import Gateway
from calibrant.api.openapi import complete
from calibrant.api.problems import install_handlers
from calibrant.api.routes import (
    calibration,
    commands,
    models,
    outcomes,
    pages,
    predictions,
    probes,
    scoring,
    sessions,
    shadow,
)
from calibrant.runtime.service import Service
from calibrant.settings import Settings

# Reports share the interpreter with predictions. Further ones wait their turn instead of starving those.
_REPORT_THREADS = 4


class Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        return self.openapi_schema or complete(super().openapi())


def create_app(settings: Settings) -> ASGIApp:
    return Gateway(create_api(settings))


def create_api(settings: Settings) -> FastAPI:
    """The routes alone, with no access control."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Service]]:
        anyio.to_thread.current_default_thread_limiter().total_tokens = _REPORT_THREADS
        async with Service.running(settings) as service:
            yield {"service": service}

    app = Api(
        title="Calibrant",
        version=version("calibrant"),
        summary="Calibrated probabilities, their outcomes, and a verdict on whether they still hold.",
        lifespan=lifespan,
        docs_url=None,  # FastAPI's own page loads from a CDN
        redoc_url=None,
        redirect_slashes=False,  # or deleting the id "a/" would erase "a"
        generate_unique_id_function=lambda route: route.name,
    )
    modules = (scoring, predictions, outcomes, calibration, models, shadow, commands, probes, pages, sessions)
    for module in modules:
        # The queries of calibration's routes are models, which refuse unknown fields themselves.
        strict = module in (scoring, predictions, outcomes, models)
        app.include_router(module.router, dependencies=[Depends(refuse_unknown_parameters)] * strict)
    install_handlers(app)
    return app
