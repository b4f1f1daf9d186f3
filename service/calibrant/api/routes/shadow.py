"""Trying a version on the live cases, and comparing it with the one that answers."""

from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Depends, Query

from calibrant.api.dependencies import Actor, Running, refuse_unknown_parameters
from calibrant.api.routes.models import Name
from calibrant.errors import Unavailable
from calibrant.operations.monitoring.shadow import read_comparison
from calibrant.operations.registry import shadow
from calibrant.operations.registry.options import Author
from calibrant.runtime.service import Service
from calibrant.schemas.base import Line
from calibrant.schemas.shadow import ShadowChange, ShadowComparison, ShadowRequest
from calibrant.schemas.windows import WindowQuery

router = APIRouter(tags=["Shadow versions"])

_STRICT = [Depends(refuse_unknown_parameters)]


@router.put("/models/{name}/shadow", dependencies=_STRICT)
def start_shadow(name: Name, body: ShadowRequest, service: Running, actor: Actor) -> ShadowChange:
    """Let a version score the live cases too. It never changes an answer."""
    author, load = Author(actor, body.reason), service.catalog.load_version
    return _served(service, shadow.start_shadow(service.database, name, body.version, author, load))


@router.get("/calibration/shadow")
def compare_shadow(service: Running, query: Annotated[WindowQuery, Query()]) -> ShadowComparison:
    """The shadow against the active version, on the same cases. `version` names an earlier shadow."""
    return read_comparison(service.database, query)


@router.delete("/models/{name}/shadow", dependencies=_STRICT)
def end_shadow(
    name: Name,
    service: Running,
    actor: Actor,
    reason: Annotated[Line | None, Query(description="Why, for the audit trail.")] = None,
) -> ShadowChange:
    """End the shadowing. What the version scored stays."""
    return _served(service, shadow.end_shadow(service.database, name, Author(actor, reason)))


def _served(service: Service, change: ShadowChange) -> ShadowChange:
    with suppress(Unavailable):  # the change is committed, and the next periodic refresh will find it
        service.catalog.refresh()
    return change
