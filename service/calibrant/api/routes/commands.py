"""The route through which the `calibrant` command acts on a server."""

from contextlib import suppress
from importlib.metadata import version
from inspect import signature
from typing import Annotated, Any

from fastapi import APIRouter, Header, Request, Response
from fastapi.concurrency import run_in_threadpool

from calibrant.api.bodies import MAX_VALUES
from calibrant.api.dependencies import Actor, Running
from calibrant.api.problems import parse
from calibrant.errors import CalibrantError, Conflict, NotFound, TooLarge, Unavailable
from calibrant.operations.registry.options import Author
from calibrant.operations.remote import OPERATIONS, signature_of
from calibrant.runtime.service import Service
from calibrant.schemas.keys import Scope

# It is no part of the API that programs may rely on, so the API's reference leaves it out.
router = APIRouter(include_in_schema=False)

_RELEASE = version("calibrant")
_BULK_WRITES = ("store_file_items", "store_file_outcomes")


@router.post("/commands/{operation}")
async def run_operation(
    operation: str,
    request: Request,
    service: Running,
    actor: Actor,
    calibrant_release: Annotated[str | None, Header()] = None,
) -> Response:
    """Both ends must be one release, or a part of a version that only one of them knows would be lost."""
    if calibrant_release != _RELEASE:
        raise Conflict(
            f"The server runs Calibrant {_RELEASE}, and takes commands only from that release. Install "
            f"calibrant=={_RELEASE} here, or upgrade the server.",
            code="release_differs",
        )
    if operation not in OPERATIONS:
        raise NotFound("The server has no such operation; upgrade it.", code="operation_not_found")
    body = await request.body()
    try:
        if operation in _BULK_WRITES:
            reply = await service.in_bulk_queue(lambda: _run(service, actor, operation, body))
        else:
            reply = await run_in_threadpool(_run, service, actor, operation, body)
    except CalibrantError as error:
        if error.status < 500 and error.value is not None:  # the command shows it, as it does locally
            error.extra["value"] = str(error.value)[:300]
        raise
    return Response(reply, media_type="application/json")


def _run(service: Service, actor: str, name: str, body: bytes) -> bytes:
    operation, wire = OPERATIONS[name], signature_of(name)
    most_values = MAX_VALUES * (2 if operation.uploads else 1)
    if sum(map(body.count, (b",", b"[", b"{"))) > most_values:
        raise TooLarge(f"This request may hold {most_values:,} JSON values; give fewer rows or columns.")
    arguments = dict(parse(wire.arguments, body))
    own: dict[str, Any] = {
        "settings": service.settings,
        "load": service.catalog.load_version,
        "actor": actor,
    }
    if "author" in arguments:
        own["author"] = Author(actor, arguments["author"].reason)
    arguments |= {key: own[key] for key in own.keys() & signature(wire.function).parameters.keys()}
    result = wire.function(service.database, **arguments)
    if operation.scopes == (Scope.ADMIN,):
        with suppress(Unavailable):  # the change is committed, and the next periodic refresh will find it
            service.catalog.refresh()
    return wire.result.dump_json((result,), by_alias=True, warnings=False)
