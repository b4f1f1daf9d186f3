"""A look at the start of a large batch. Parsing all of it takes over ten times its size in memory."""

from typing import Any

from pydantic_core import from_json, to_json

from calibrant.api.problems import parse
from calibrant.errors import InvalidInput
from calibrant.schemas.predictions import BatchRequest

_WORTH_A_PREVIEW_BYTES = 512 * 1024
# A body whose first item outgrows the last of these has few items, and each has a limit of its own.
_START_BYTES = (64 * 1024, 4 * 1024 * 1024)


def preview_of(body: bytes) -> BatchRequest | None:
    """The request with only its first item, or None if the body is cheap to parse whole.

    Raises InvalidInput only for a fault that the whole body has too.
    """
    if len(body) <= _WORTH_A_PREVIEW_BYTES:
        return None
    for size in _START_BYTES:
        start = _read_start(body[:size])
        is_batch = isinstance(start, dict) and start.keys() <= BatchRequest.model_fields.keys()
        if not is_batch or not isinstance(items := start.get("items") or [], list):
            return parse(BatchRequest, to_json(start))
        if len(items) > 1:  # the last one may be cut off
            return parse(BatchRequest, to_json(start | _fields_after_items(body) | {"items": items[:1]}))
    return None


def _read_start(start: bytes) -> Any:
    try:
        return from_json(start, allow_partial=True) if start.strip() else {}
    except ValueError as error:
        raise InvalidInput(f"The body is not JSON: {error}.", code="invalid_json") from None


def _fields_after_items(body: bytes) -> dict[str, Any]:
    """No other field of a batch can hold a bracket, so the last one closes the items."""
    end = body.rfind(b"]") + 1
    try:
        return dict(from_json(b'{"items":[]' + body[end : end + _START_BYTES[-1]]))
    except ValueError:
        raise InvalidInput(
            "The body is not JSON: its list of items does not end properly.", code="invalid_json"
        ) from None
