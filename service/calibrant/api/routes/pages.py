"""What browsers load: the dashboard, the API reference, and their scripts."""

from functools import partial

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse, JSONResponse, RedirectResponse
from pydantic_core import to_json

from calibrant.api.browsers import page_response
from calibrant.api.dependencies import Running
from calibrant.api.examples import with_own_examples
from calibrant.api.problems import note_problem, parse
from calibrant.dashboard.address import OF_ONE_MODEL, Address, read_parameters
from calibrant.dashboard.assets import find_asset
from calibrant.dashboard.model_page import render_model
from calibrant.dashboard.overview import first_to_last, render_overview
from calibrant.dashboard.site import render_api_reference, render_problem
from calibrant.domain import times
from calibrant.errors import CalibrantError
from calibrant.operations.monitoring.dashboard import read_model_page, read_overview
from calibrant.operations.registry.describe import list_models
from calibrant.schemas.dashboard import PageQuery
from calibrant.storage.database import Database

router = APIRouter(include_in_schema=False)

_ASSET_HEADERS = {"Cache-Control": "private, max-age=31536000, immutable"}  # their addresses hold a hash


@router.get("/")
def dashboard(request: Request, service: Running) -> Response:
    """Reads its own query, so that a mistake in it gets a page rather than JSON."""
    database, signed_in = service.database, _is_signed_in(request)
    try:
        address = _read_address(request, database)
        if address.query.model is None:
            overview = read_overview(database, address.query, partial(first_to_last, address=address))
            port = request.scope["server"][1]
            return page_response(render_overview(overview, address, port=port, signed_in=signed_in))
        page = read_model_page(database, address.query)
        return page_response(render_model(page, address.notes, signed_in=signed_in))
    except CalibrantError as error:
        note_problem(request.scope, error)
        return page_response(render_problem(error, signed_in=signed_in), error.status)


def _is_signed_in(request: Request) -> bool:
    return "signed_in" in request.scope["state"]


def _read_address(request: Request, database: Database) -> Address:
    fields, notes = read_parameters(request.query_params, times.to_datetime(times.now()))
    if "model" not in fields and (narrowing := [name for name in OF_ONE_MODEL if name in fields]):
        if len(models := list_models(database).models) == 1:
            fields["model"] = models[0].name
        else:
            notes.append(f"A {narrowing[0]} belongs to one model. Open the model, and choose it there.")
            fields = {name: value for name, value in fields.items() if name not in narrowing}
    search, status = fields.pop("q", "").strip(), fields.pop("status", "")
    return Address(parse(PageQuery, to_json(fields)), search, status, tuple(notes))


@router.get("/docs")
def api_reference(request: Request) -> Response:
    return page_response(render_api_reference(signed_in=_is_signed_in(request)))


@router.get("/docs/")
def api_reference_with_a_slash() -> Response:
    return RedirectResponse("../docs")


@router.get("/docs/openapi.json")
def api_reference_document(request: Request, service: Running) -> Response:
    document = with_own_examples(request.app.openapi(), service.database)
    return JSONResponse(document, headers={"Cache-Control": "no-store"})


@router.get("/static/{name}")
def static_file(name: str) -> FileResponse:
    asset = find_asset(name)
    return FileResponse(asset.path, headers=_ASSET_HEADERS, media_type=asset.media_type)
