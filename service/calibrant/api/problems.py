"""Failures as RFC 9457 problem details, which never repeat a submitted value."""

from collections.abc import Mapping, MutableMapping, Sequence
from http import HTTPStatus
from typing import Any, TypeVar

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException

from calibrant.api.browsers import problem_page
from calibrant.errors import CalibrantError, FieldProblem, InvalidInput, pointer_to
from calibrant.schemas.base import FieldError, Problem

PROBLEM_JSON = "application/problem+json"
_MAX_LISTED = 50
_HEADERS = {
    # Basic makes a browser ask for the key, but only from a header line of its own.
    401: [("WWW-Authenticate", 'Basic realm="Calibrant"'), ("WWW-Authenticate", "Bearer")],
    503: [("Retry-After", "1")],
}

Body = TypeVar("Body", bound=BaseModel)


def problem_response(error: CalibrantError, headers: Mapping[str, str] | None = None) -> Response:
    problem = Problem(
        title=HTTPStatus(error.status).phrase,
        status=error.status,
        code=error.code,
        detail=error.detail,
        errors=[FieldError(pointer=pointer, detail=detail) for pointer, detail in error.errors[:_MAX_LISTED]],
        **error.extra,
    )
    body = problem.model_dump_json(exclude=None if problem.errors else {"errors"})
    response = Response(body, error.status, headers, PROBLEM_JSON)
    for name, value in _HEADERS.get(error.status, ()):
        response.headers.append(name, value)
    return response


def note_problem(call: MutableMapping[str, Any], error: CalibrantError) -> None:
    """Keeps what the log needs. The traceback goes, or a cycle through it would hold on to the body."""
    call["problem"] = {"code": error.code}
    if error.code == "database_unavailable":
        call["problem"]["cause"] = error.value
    elif error.status == 500:
        call["problem"]["cause"] = error.detail
    error.__traceback__ = error.__context__ = None


def internal_error() -> CalibrantError:
    return CalibrantError("Something went wrong. The server's log has details under this X-Request-ID.")


def parse(shape: type[Body], body: bytes) -> Body:
    try:
        return shape.model_validate_json(body)
    except ValidationError as error:
        if error.error_count() > 100 * _MAX_LISTED:  # describing each would cost more than the request did
            raise InvalidInput("The body has thousands of fields that the route does not take.") from None
        raise _invalid(error.errors(include_input=False, include_url=False)) from None


def within_list(error: CalibrantError, field: str | None) -> CalibrantError:
    """Points an error about one item at its place in the body; no field means that the body is the item."""
    index = error.extra.pop("item", None)
    if index is not None and field is not None:
        prefix = pointer_to(field, index)
        error.errors = [FieldProblem(prefix + pointer, detail) for pointer, detail in error.errors]
        error.detail = f"{field}[{index}]: {error.detail}"
    return error


def _invalid(errors: Sequence[Mapping[str, Any]]) -> InvalidInput:
    if errors[0]["type"] == "json_invalid":
        detail = f"The body is not JSON: {errors[0]['ctx']['error']}."
        return InvalidInput(detail, code="invalid_json", errors=[FieldProblem("", detail)])
    problems = []
    for error in errors[:_MAX_LISTED]:
        path = [str(part)[:64].encode(errors="replace").decode() for part in error["loc"] if part != "[key]"]
        rule = "the route takes no such field" if error["type"] == "extra_forbidden" else error["msg"]
        detail = f"{'.'.join(path) or 'body'}: {rule.removeprefix('Value error, ').rstrip('.')}."
        problems.append(FieldProblem(pointer_to(*path), detail))
    return InvalidInput(problems[0].detail, errors=problems)


def install_handlers(app: FastAPI) -> None:
    @app.exception_handler(RequestValidationError)
    async def invalid_request(_: Request, error: RequestValidationError) -> Response:
        # FastAPI starts each location with "body", "query" or "path".
        return problem_response(_invalid([{**each, "loc": each["loc"][1:]} for each in error.errors()]))

    @app.exception_handler(HTTPException)
    async def refused_by_framework(request: Request, refusal: HTTPException) -> Response:
        status = HTTPStatus(refusal.status_code)
        error = CalibrantError(f"{status.description}. /docs lists the routes.", code=status.name.lower())
        error.status = status.value
        return problem_page(request.scope, error) or problem_response(error, refusal.headers)

    @app.exception_handler(CalibrantError)
    async def refused(request: Request, error: CalibrantError) -> Response:
        note_problem(request.scope, error)
        return problem_page(request.scope, error) or problem_response(error)

    @app.exception_handler(Exception)
    async def failed(request: Request, _: Exception) -> Response:
        """Starlette raises the exception again afterwards, and the gateway logs it."""
        return problem_page(request.scope, internal_error()) or problem_response(internal_error())
