"""One request with its retries, free of I/O, so that the blocking and the async client share it."""

import random
from collections.abc import Callable, Generator
from typing import NamedTuple, TypeVar

import httpx2
from pydantic import BaseModel, ValidationError

from calibrant.errors import CalibrantError, FieldProblem, Unavailable
from calibrant.schemas.base import Problem
from calibrant.schemas.retry_after import seconds_to_wait

T = TypeVar("T")
ReplyT = TypeVar("ReplyT", bound=BaseModel)

_RETRIED_STATUSES = (408, 429, 502, 503, 504)
_RETRIED_FAILURES = (httpx2.TimeoutException, httpx2.NetworkError, httpx2.RemoteProtocolError)
_FIRST_WAIT_SECONDS = 0.25
_LONGEST_WAIT_SECONDS = 60  # asked to wait longer, the client hands the decision to its caller


class Send(NamedTuple):
    """A request, which a client sends after `wait` seconds."""

    method: str
    path: str
    body: bytes | None = None
    params: dict[str, str | int] | None = None
    headers: dict[str, str] | None = None
    wait: float = 0


Received = httpx2.Response | httpx2.RequestError
Steps = Generator[Send, Received, T]


def exchange(request: Send, reply: type[ReplyT], retries: int) -> Steps[ReplyT]:
    return exchange_with(request, reply.model_validate_json, retries)


def exchange_with(request: Send, read: Callable[[bytes], T], retries: int) -> Steps[T]:
    """Every write carries ids or an idempotency key, so it may be repeated even if it arrived."""
    received = yield request
    for attempt in range(retries):
        wait = _wait_before_retry(received, attempt)
        if wait is None:
            break
        received = yield request._replace(wait=wait)
    if isinstance(received, httpx2.RequestError):
        detail = f"No answer from the server: {type(received).__name__}."
        raise Unavailable(detail, code="connection_failed") from received
    if not received.is_success:
        raise _error_from(received)
    try:
        return read(received.content)
    except ValidationError as error:
        raise _unexpected(received) from error


def _wait_before_retry(received: Received, attempt: int) -> float | None:
    # Jitter keeps callers that failed together from returning together.
    backoff = min(_FIRST_WAIT_SECONDS * 2.0**attempt, _LONGEST_WAIT_SECONDS) * random.uniform(0.5, 1)
    if isinstance(received, httpx2.RequestError):
        return backoff if isinstance(received, _RETRIED_FAILURES) else None
    asked = seconds_to_wait(received.headers.get("Retry-After", ""))
    if received.status_code not in _RETRIED_STATUSES or asked > _LONGEST_WAIT_SECONDS:
        return None
    return asked + backoff


def _error_from(response: httpx2.Response) -> CalibrantError:
    try:
        problem = Problem.model_validate_json(response.content)
    except ValidationError:
        return _unexpected(response)
    error = _class_for(response.status_code)(
        problem.detail,
        code=problem.code,
        errors=[FieldProblem(each.pointer, each.detail) for each in problem.errors],
        extra=problem.model_extra,
    )
    error.status = response.status_code
    return error


def _unexpected(response: httpx2.Response) -> CalibrantError:
    detail = f"The reply (HTTP {response.status_code}) is not Calibrant's; check the URL and any proxy."
    error = _class_for(response.status_code)(detail, code="unexpected_reply")
    error.status = response.status_code
    return error


def _class_for(status: int) -> type[CalibrantError]:
    status = Unavailable.status if status in _RETRIED_STATUSES else status
    return next((kind for kind in CalibrantError.__subclasses__() if kind.status == status), CalibrantError)
