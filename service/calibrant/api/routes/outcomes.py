"""POST /outcomes, in each of its three formats."""

import re
from typing import Annotated

from fastapi import APIRouter, Header, Request
from pydantic_core import from_json

from calibrant.api.access import Headers
from calibrant.api.bodies import media_type, too_many_items
from calibrant.api.dependencies import ExampleModelQuery, Running, one_model
from calibrant.api.openapi import reference_to
from calibrant.api.problems import parse, within_list
from calibrant.errors import CalibrantError
from calibrant.operations.outcomes.record import REQUEST_KEY_PREFIX, read_observations, record_outcomes
from calibrant.operations.registry.serving import load_model
from calibrant.runtime.service import Service
from calibrant.schemas.base import MAX_ITEMS
from calibrant.schemas.outcomes import BareOutcome, Outcome, OutcomeCounts, OutcomesRequest

router = APIRouter(tags=["Outcomes"])

IdempotencyKey = Annotated[
    str | None,
    Header(pattern=r"^[ -~]{1,255}$", description="With a key, a retry cannot undo a later correction."),
]

_FORMATS = {
    "application/json": {
        "schema": {"anyOf": [reference_to(OutcomesRequest), reference_to(BareOutcome)]},
        "example": {"model": "steady", "outcomes": [{"id": "order-1042", "label": 1}]},
    },
    "text/csv": {"schema": {"type": "string"}, "example": "id,label\norder-1042,1\n"},
    "application/x-ndjson": {"schema": {"type": "string"}, "example": '{"id": "order-1042", "label": 1}\n'},
}


@router.post("/outcomes", openapi_extra={"requestBody": {"required": True, "content": _FORMATS}})
async def post_outcomes(
    request: Request,
    service: Running,
    model: ExampleModelQuery = None,
    idempotency_key: IdempotencyKey = None,
) -> OutcomeCounts:
    """Record labels, early, late, repeated or corrected. The one observed last wins."""
    body, headers = await request.body(), dict(request.scope["headers"])
    return await service.in_bulk_queue(
        lambda: _record(service, body, headers, model, idempotency_key), "outcomes"
    )


def _record(
    service: Service, body: bytes, headers: Headers, name: str | None, key: str | None
) -> OutcomeCounts:
    kind = media_type(headers)
    if kind == b"text/csv":
        from calibrant.operations.outcomes.import_file import observations_from_csv  # loads pandas

        model = load_model(service.database, name)
        observations = observations_from_csv(service.database, model, body, _charset(headers))
    else:
        named, outcomes, field = _from_json(body, kind)
        model = load_model(service.database, one_model(named, name))
        try:
            observations = read_observations(model, outcomes)
        except CalibrantError as error:
            raise within_list(error, field) from None
    counts, replayed = record_outcomes(
        service.database, model, observations, key and REQUEST_KEY_PREFIX + key
    )
    if not replayed:
        service.meters.count_outcomes(model.name, counts)
    return counts


def _charset(headers: Headers) -> str | None:
    """Only a Windows code page is believed. Clients call any text UTF-8 or Latin-1 unless told otherwise."""
    named = re.search(rb'charset="?(?:windows-|cp)(125[0-8])\b', headers[b"content-type"], re.IGNORECASE)
    return f"windows-{named[1].decode()}" if named else None


def _from_json(body: bytes, kind: bytes) -> tuple[str | None, list[Outcome], str | None]:
    """The model that the body names, its outcomes, and the field that lists them."""
    if kind in (b"application/x-ndjson", b"application/jsonl"):
        return None, _from_lines(body), "outcomes"
    if _is_bare(body):
        bare = parse(BareOutcome, body)
        return bare.model, [bare], None
    listed = parse(OutcomesRequest, body)
    return listed.model, listed.outcomes, "outcomes"


def _is_bare(body: bytes) -> bool:
    try:
        # The start is enough: no field of a bare outcome is long.
        start = from_json(body[:4096], allow_partial=True)
    except ValueError:
        return False
    return isinstance(start, dict) and "outcomes" not in start and bool(start.keys() - {"model"})


def _from_lines(body: bytes) -> list[Outcome]:
    outcomes = []
    for index, line in enumerate(re.finditer(rb"\S[^\n]*", body.removeprefix(b"\xef\xbb\xbf"))):
        if index == MAX_ITEMS:
            raise too_many_items()
        try:
            outcomes.append(parse(Outcome, line[0]))
        except CalibrantError as error:
            error.extra["item"] = index
            raise within_list(error, "outcomes") from None
    return outcomes
