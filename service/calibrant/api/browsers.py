"""What is particular to a browser: the pages it may open, its cookie, and failures shown as pages."""

from urllib.parse import quote, urlsplit

from starlette.datastructures import Headers
from starlette.responses import HTMLResponse, Response
from starlette.types import Scope as Call

from calibrant.dashboard.rendering import SERVED_POLICY
from calibrant.dashboard.site import render_problem, render_sign_in
from calibrant.errors import CalibrantError, NotFound
from calibrant.runtime.keyring import SESSION_SECONDS

# All that a cookie opens. None of them changes anything or shows a case.
PAGES = frozenset({"/", "/docs", "/docs/", "/docs/openapi.json", "/openapi.json", "/calibration/validation"})
FORMS = frozenset({"/sign-in", "/sign-out"})

_API_PATHS = (
    "/predict",
    "/outcomes",
    "/calibration/",
    "/models",
    "/commands/",
    "/metrics",
    "/healthz",
    "/readyz",
)
_COOKIE = "calibrant_session"
_MOST_COOKIES = 16


def is_page(path: str) -> bool:
    return path in PAGES or path.startswith("/static/")


def page_response(html: str, status: int = 200) -> HTMLResponse:
    # Basic is left out of the challenge, or the browser would cover the page with its own prompt.
    challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    headers = {"Content-Security-Policy": SERVED_POLICY, "Cache-Control": "no-store", **challenge}
    return HTMLResponse(html, status, headers)


def problem_page(call: Call, error: CalibrantError) -> Response | None:
    """Returns the failure as a page if a browser asked for one. The API's routes always answer in JSON."""
    headers, path = Headers(scope=call), call["path"]
    authorization = headers.get("authorization", "").lower()
    if "text/html" not in headers.get("accept", "") or authorization.startswith("bearer"):
        return None
    if not (is_page(path) or path in FORMS):
        if path.startswith(_API_PATHS):
            return None
        error = NotFound("There is no page at this address.")
    if error.status == 401 or error.code == "scope_missing":
        cause = "scope" if error.status == 403 else "key" if authorization else ""
        cause = "ended" if session_tokens(call) else cause
        target = f"{quote(path[1:])}?{call['query_string'].decode('latin-1')}"
        return page_response(render_sign_in(home_from(path), own_page(target), cause), error.status)
    return page_response(render_problem(error, home_from(path)), error.status)


def home_from(path: str) -> str:
    """Returns the overview's address. It is relative, since a proxy may have taken a prefix off the path."""
    return "../" * (path.count("/") - 1) or "./"


def own_page(target: str) -> str:
    """Returns `target`, an address relative to the overview, if it is one of our pages, or else a blank."""
    path, _, query = target.partition("?")
    if f"/{path}" not in PAGES:
        return ""
    return path + ("?" + quote(query, safe="=&%+:,")) * bool(query)


def session_tokens(call: Call) -> list[str]:
    """A browser sends the cookies of every Calibrant on the host, whatever its port, so all are tried."""
    pairs = ";".join(Headers(scope=call).getlist("cookie")).split(";")
    return [pair.partition("=")[2] for pair in pairs if pair.lstrip().startswith(_COOKIE)][:_MOST_COOKIES]


def set_session_cookie(response: Response, call: Call, token: str | None) -> None:
    """None removes the cookie. With no Path, it belongs to the form's folder, which is any proxy's prefix."""
    headers = Headers(scope=call)
    try:
        origin = urlsplit(headers.get("origin", ""))
        scheme, port = origin.scheme, origin.port
    except ValueError:
        scheme, port = "", None
    response.set_cookie(
        f"{_COOKIE}_{port}" if port else _COOKIE,  # or signing in on one port would sign out of another
        token or "",
        max_age=SESSION_SECONDS if token else 0,
        path=None,
        secure="https" in (scheme, headers.get("x-forwarded-proto")),
        httponly=True,
        samesite="lax",  # a link in a chat or a ticket must open the page
    )
