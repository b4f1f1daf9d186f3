"""Signing in to the pages with a key, and signing out."""

from urllib.parse import parse_qsl

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from starlette.concurrency import run_in_threadpool

from calibrant.api.access import holder_of
from calibrant.api.browsers import own_page, page_response, session_tokens, set_session_cookie
from calibrant.api.dependencies import Running
from calibrant.api.problems import note_problem
from calibrant.dashboard.site import render_sign_in
from calibrant.errors import Forbidden, TooLarge, Unauthorized
from calibrant.schemas.keys import Scope

router = APIRouter(include_in_schema=False)

_MAX_FORM_BYTES = 16 * 1024


@router.get("/sign-in")
def sign_in_page(service: Running) -> Response:
    return page_response(render_sign_in()) if service.keyring.required else RedirectResponse("./", 303)


@router.post("/sign-in")
async def sign_in(request: Request, service: Running) -> Response:
    form = await _read_form(request)
    secret, target = form.get("key", "").strip().encode(), own_page(form.get("next", ""))
    caller = await holder_of(service.keyring, secret)
    if caller is None or not caller.has_any([Scope.READ]):
        refusal = Forbidden("", code="scope_missing") if caller else Unauthorized("")
        note_problem(request.scope, refusal)
        return page_response(render_sign_in("./", target, "scope" if caller else "key"), refusal.status)
    request.state.caller = caller  # for the log
    response = RedirectResponse(f"./{target}", 303)
    set_session_cookie(response, request.scope, await run_in_threadpool(service.keyring.sign_in, secret))
    return response


async def _read_form(request: Request) -> dict[str, str]:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _MAX_FORM_BYTES:
            raise TooLarge(f"This form takes up to {_MAX_FORM_BYTES >> 10} kB. Paste only the key.")
    return dict(parse_qsl(body.decode(errors="replace")))


@router.post("/sign-out")
def sign_out(request: Request, service: Running) -> Response:
    response = RedirectResponse("./sign-in", 303)
    if tokens := session_tokens(request.scope):
        service.keyring.sign_out(tokens)
        set_session_cookie(response, request.scope, None)
    return response
