"""What every request passes through: an id, access control, limits, then a count and a log line."""

import re
import time
from random import getrandbits
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from calibrant.api import access
from calibrant.api.bodies import BodyReader
from calibrant.api.browsers import FORMS, problem_page
from calibrant.api.problems import internal_error, note_problem, problem_response
from calibrant.api.routes.scoring import answer_one
from calibrant.errors import CalibrantError
from calibrant.runtime.logs import describe_bug, log_event
from calibrant.runtime.service import Service

_USABLE_ID = re.compile(rb"[A-Za-z0-9._:-]{1,64}")
_METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"})
_JSON = (b"content-type", b"application/json")
_NO_SNIFFING = (b"x-content-type-options", b"nosniff")
_CLIENT_LEFT = 499  # nginx's number for it, since HTTP has none


class Gateway:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._bodies = BodyReader()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started = time.perf_counter()
        service: Service = scope["state"]["service"]
        headers = dict(scope["headers"])
        given_id = headers.get(b"x-request-id")
        request_id = given_id if given_id and _USABLE_ID.fullmatch(given_id) else b"%016x" % getrandbits(64)
        entry: dict[str, Any] = {"request_id": request_id, "status": _CLIENT_LEFT}

        async def send_marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                entry["status"] = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id), _NO_SNIFFING]
            await send(message)

        try:
            await self._dispatch(service, scope, headers, receive, send_marked)
        except ClientDisconnect:
            entry["status"] = scope.get("cut_off_with", entry["status"])
        except Exception as error:
            if not isinstance(error, CalibrantError):
                entry |= describe_bug(error)
                error = internal_error()
            note_problem(scope, error)
            if entry["status"] == _CLIENT_LEFT:
                await (problem_page(scope, error) or problem_response(error))(scope, receive, send_marked)
        _record(service, scope, entry, time.perf_counter() - started)

    async def _dispatch(
        self, service: Service, scope: Scope, headers: access.Headers, receive: Receive, send: Send
    ) -> None:
        # Metrics must tell of a database that is away. Until the keys are known, they tell of nothing else.
        is_scrape = scope["path"] == "/metrics"
        if scope["path"] not in access.PROBES and (service.opened or not is_scrape):
            if (not service.opened or service.database_hangs) and not is_scrape:
                service.require_ready()
            scope["state"]["caller"] = await access.admit(service.keyring, scope, headers)
        elif scope["method"] in ("GET", "HEAD"):
            await self._app(scope, receive, send)
            return
        if scope["path"] in FORMS:  # they need no key, so they read their own few bytes
            await self._app(scope, receive, send)
            return
        # Nobody may make the service hold a body without a key, not even on a probe.
        body = b""
        if "caller" in scope["state"]:
            body = await self._bodies.read(receive, scope["method"], scope["path"], headers)
        try:
            if scope["path"] == "/predict" and scope["method"] == "POST" and not scope["query_string"]:
                # FastAPI's layers cost as much as scoring and committing do, and this route needs none.
                reply = await answer_one(service, body)
                length = (b"content-length", b"%d" % len(reply))
                await send({"type": "http.response.start", "status": 200, "headers": (_JSON, length)})
                await send({"type": "http.response.body", "body": reply})
            else:
                if scope["path"].startswith("/models/"):
                    # JSON whatever it is called, as on the other routes: `curl -d` calls it a form.
                    scope["headers"] = list((headers | dict([_JSON])).items())
                await self._app(scope, _replaying(body, receive), send)
        finally:
            self._bodies.release(body)


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay


def _record(service: Service, scope: Scope, entry: dict[str, Any], seconds: float) -> None:
    """The route's template stands for the path, which can hold a case's id."""
    route = scope["path"]
    if route not in access.WRITE_SCOPES:  # a write counts as one even if it was refused before routing
        route = getattr(scope.get("route"), "path_format", "other")
    method = scope["method"] if scope["method"] in _METHODS else "other"
    status = entry["status"]
    service.meters.count_request(method, route, status, seconds)
    if route in access.PROBES:  # polled all day; the database's troubles have log lines of their own
        return
    entry["method"], entry["route"], entry["ms"] = method, route, int(seconds * 1e5) / 100
    if caller := scope["state"].get("caller"):
        entry["caller"] = caller.name
    if problem := scope.get("problem"):
        entry |= problem
    log_event("error" if status >= 500 else "info", entry)
