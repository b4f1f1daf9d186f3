"""Reading a request's body, and refusing one that passes a limit before the rest of it arrives."""

import numpy as np
from starlette.requests import ClientDisconnect
from starlette.types import Receive

from calibrant.api.access import Headers
from calibrant.errors import InvalidInput, TooLarge, Unavailable
from calibrant.schemas.base import MAX_BODY_BYTES, MAX_ITEMS, MAX_NESTING, MAX_VALUES

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},'))
_STEP = np.zeros(256, np.int8)
_STEP[list(b"[{")], _STEP[list(b"]}")] = 1, -1
# All the bodies that one worker holds at a time.
_MAX_HELD_BYTES = 8 * MAX_BODY_BYTES


def too_many_items() -> TooLarge:
    return TooLarge(
        f"A request may hold {MAX_ITEMS:,} items; send the rest in another.", code="too_many_items"
    )


def media_type(headers: Headers) -> bytes:
    return headers.get(b"content-type", b"").partition(b";")[0].strip().lower()


class JsonGauge:
    """Follows the nesting and the counts of JSON, or of JSON Lines, as it arrives. It does not parse."""

    def __init__(self) -> None:
        self._depth = self._documents = self._items = self._fields = self._values = 0
        self._in_string = False
        self._escape = b""

    def feed(self, chunk: bytes) -> None:
        marks = np.frombuffer(self._outside_strings(chunk), np.uint8)
        if not len(marks):
            return
        steps = _STEP[marks]
        depth = steps.cumsum() + self._depth
        self._depth = int(depth[-1])
        if depth.max() > MAX_NESTING:
            raise InvalidInput(f"JSON may nest {MAX_NESTING} levels deep.", code="too_deep")
        comma_depth = depth[steps == 0]
        self._documents += int(np.count_nonzero(depth[steps == 1] == 1))
        self._fields += int(np.count_nonzero(comma_depth <= 1))
        self._items += int(np.count_nonzero(comma_depth == 2))
        self._values += int(np.count_nonzero(steps >= 0))
        if self._items >= MAX_ITEMS or self._documents > MAX_ITEMS or self._fields > 10 * MAX_ITEMS:
            raise too_many_items()
        if self._values > MAX_VALUES:
            raise TooLarge(f"A request may hold {MAX_VALUES:,} JSON values; send fewer items at a time.")

    def _outside_strings(self, chunk: bytes) -> bytes:
        chunk = (self._escape + chunk).replace(b"\\\\", b"").replace(b'\\"', b"")
        self._escape = b"\\" if chunk.endswith(b"\\") else b""
        # Most strings hold no bracket or comma, and dropping those at once saves splitting at each.
        pieces = chunk.translate(None, _NOT_STRUCTURE).replace(b'""', b"").split(b'"')
        outside = b"".join(pieces[self._in_string :: 2])
        self._in_string ^= len(pieces) % 2 == 0
        return outside


class BodyReader:
    """Counts the bytes of the bodies it has given out, until they are released."""

    def __init__(self) -> None:
        self._held = 0

    async def read(self, receive: Receive, path: str, headers: Headers) -> bytes:
        _check_size(int(headers.get(b"content-length", 0)))
        gauge = None
        chunks: list[bytes] = []
        size = 0
        try:
            while True:
                message = await receive()
                if message["type"] != "http.request":
                    raise ClientDisconnect
                chunk: bytes = message.get("body", b"")
                more = message.get("more_body", False)
                size += len(chunk)
                self._held += len(chunk)
                if not (more or chunks) and _plainly_small(chunk):
                    return chunk
                _check_size(size)
                if self._held > _MAX_HELD_BYTES:
                    raise Unavailable("Too many large requests are waiting; try again.", code="queue_full")
                if path != "/outcomes" or media_type(headers) != b"text/csv":  # others parse JSON regardless
                    gauge = gauge or JsonGauge()
                    gauge.feed(chunk)
                chunks.append(chunk)
                if not more:
                    return b"".join(chunks)
        except BaseException:
            self._held -= size
            raise

    def release(self, body: bytes) -> None:
        self._held -= len(body)


def _plainly_small(body: bytes) -> bool:
    return len(body) < MAX_ITEMS and body.count(b"{") + body.count(b"[") <= MAX_NESTING


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise TooLarge(f"A body may hold {MAX_BODY_BYTES >> 20} MB; split the request.")
