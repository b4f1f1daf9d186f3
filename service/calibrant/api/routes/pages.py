"""What browsers load: the dashboard, the API reference, and their scripts."""

from fastapi import APIRouter, Request
from fastapi.responses import FileResponse, HTMLResponse
from pydantic_core import to_json

from calibrant.api.dependencies import Running
from calibrant.api.problems import note_problem, parse
from calibrant.dashboard import pages
from calibrant.dashboard.assets import find_asset
from calibrant.dashboard.rendering import SERVED_POLICY
from calibrant.errors import CalibrantError
from calibrant.operations.monitoring.dashboard import read_model_page, read_overview
from calibrant.runtime.service import Service
from calibrant.schemas.dashboard import PageQuery

router = APIRouter(include_in_schema=False)

_PAGE_HEADERS = {"Content-Security-Policy": SERVED_POLICY, "Cache-Control": "no-store"}
_ASSET_HEADERS = {"Cache-Control": "private, max-age=31536000, immutable"}  # their addresses hold a hash


@router.get("/")
def dashboard(request: Request, service: Running) -> HTMLResponse:
    """Reads its own query, so that a mistake in it gets a page rather than JSON."""
    try:
        html = _render(service, parse(PageQuery, to_json(dict(request.query_params))))
    except CalibrantError as error:
        note_problem(request.scope, error)
        return HTMLResponse(pages.render_problem(error), error.status, _PAGE_HEADERS)
    return HTMLResponse(html, headers=_PAGE_HEADERS)


def _render(service: Service, query: PageQuery) -> str:
    if query.model is None:
        return pages.render_overview(read_overview(service.database, query), query)
    return pages.render_model(read_model_page(service.database, query))


@router.get("/docs")
def api_reference() -> HTMLResponse:
    return HTMLResponse(pages.render_api_reference(), headers=_PAGE_HEADERS)


@router.get("/static/{name}")
def static_file(name: str) -> FileResponse:
    asset = find_asset(name)
    return FileResponse(asset.path, headers=_ASSET_HEADERS, media_type=asset.media_type)
