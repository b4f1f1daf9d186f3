"""Reading a request's body, and refusing one that passes a limit before the rest of it arrives."""

import asyncio
import io
import zlib
from collections.abc import Iterator

import numpy as np
from starlette.requests import ClientDisconnect
from starlette.types import Receive

from calibrant.api.access import Headers, operation_at
from calibrant.domain.memory import return_freed_memory
from calibrant.errors import InvalidInput, TooLarge, Unavailable
from calibrant.schemas.base import ARROW_STREAM, MAX_BODY_BYTES, MAX_ITEMS, MAX_UPLOAD_BYTES

MAX_STRING_BYTES = 4 * 1024 * 1024  # reading and refusing a string takes several copies of it
MAX_NESTING = 16
MAX_VALUES = 2_000_000  # parsed, a value takes about 100 bytes however short its JSON is
MAX_ITEM_VALUES = 60_000  # in one item of a batch, or in any other request; the most outcomes take 50,000

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},'))
_STEP = np.zeros(256, np.int8)
_STEP[list(b"[{")], _STEP[list(b"]}")] = 1, -1
# All the bodies that one worker holds at a time.
_MAX_HELD_BYTES = 8 * MAX_BODY_BYTES
_WORTH_RETURNING_BYTES = 400_000  # a request takes over ten times its size while it is handled
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_PACKED_PIECE_BYTES = 1024  # unpacks to a megabyte at most


def too_many_items() -> TooLarge:
    return TooLarge(
        f"A request may hold {MAX_ITEMS:,} items; send the rest in another.", code="too_many_items"
    )


def media_type(headers: Headers) -> bytes:
    return headers.get(b"content-type", b"").partition(b";")[0].strip().lower()


class JsonGauge:
    """Follows the nesting and the counts of JSON, or of JSON Lines, as it arrives. It does not parse."""

    def __init__(self, most_values: int = MAX_VALUES) -> None:
        self._most_values = most_values
        self._depth = self._documents = self._items = self._fields = self._values = 0
        self._values_before_item = self._string_bytes = 0
        self._in_string = False
        self._escape = b""

    def feed(self, chunk: bytes) -> None:
        marks = np.frombuffer(self._outside_strings(chunk), np.uint8)
        self._string_bytes = self._string_bytes + len(chunk) if self._in_string and not len(marks) else 0
        if self._string_bytes > MAX_STRING_BYTES:
            raise TooLarge(f"A JSON string may hold {MAX_STRING_BYTES >> 20} MB; shorten it or leave it out.")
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
        values = (steps >= 0).cumsum() + self._values
        self._values = int(values[-1])
        item_starts = np.r_[self._values_before_item, values[(steps == 0) & (depth == 2)]]
        self._values_before_item = int(item_starts[-1])
        if self._items >= MAX_ITEMS or self._documents > MAX_ITEMS or self._fields > 10 * MAX_ITEMS:
            raise too_many_items()
        if self._values > self._most_values:
            raise TooLarge(f"This request may hold {self._most_values:,} JSON values; send fewer at a time.")
        if np.diff(item_starts, append=self._values).max() > MAX_ITEM_VALUES:
            raise TooLarge(f"An item may hold {MAX_ITEM_VALUES:,} JSON values; leave out the unused ones.")

    def _outside_strings(self, chunk: bytes) -> bytes:
        if b"\\" in (chunk := self._escape + chunk):  # far quicker than the searches for pairs
            chunk = chunk.replace(b"\\\\", b"").replace(b'\\"', b"")
        self._escape = b"\\" if chunk.endswith(b"\\") else b""
        # Most strings hold no bracket or comma, and dropping those at once saves splitting at each.
        pieces = chunk.translate(None, _NOT_STRUCTURE).replace(b'""', b"").split(b'"')
        outside = b"".join(pieces[self._in_string :: 2])
        self._in_string ^= len(pieces) % 2 == 0
        return outside


class Inflater:
    """Unpacks a compressed body as it arrives, a piece at a time, so that a bomb meets the size limit."""

    def __init__(self) -> None:
        self._member = zlib.decompressobj(_GZIP_OR_ZLIB)
        self._members = 1

    def unpack(self, chunk: bytes, *, last: bool) -> Iterator[bytes]:
        for start in range(0, len(chunk), _PACKED_PIECE_BYTES):
            rest = chunk[start : start + _PACKED_PIECE_BYTES]
            while rest:
                if self._member.eof:
                    self._start_member()
                try:
                    yield self._member.decompress(rest)
                except zlib.error:
                    raise _damaged() from None
                rest = self._member.unused_data
        if last and not self._member.eof:
            raise _damaged()

    def _start_member(self) -> None:
        """Gzip files that were joined end to end are one valid file."""
        self._member, self._members = zlib.decompressobj(_GZIP_OR_ZLIB), self._members + 1
        if self._members > MAX_ITEMS:
            raise TooLarge(f"A body may join {MAX_ITEMS:,} gzip files; split the request.")


def _damaged() -> InvalidInput:
    return InvalidInput("The body is not whole gzip data, as its header or first bytes say; send it again.")


def _inflater_for(headers: Headers, start: bytes) -> Inflater | None:
    coding = headers.get(b"content-encoding", b"").strip().lower()
    if coding in (b"br", b"zstd", b"compress"):
        raise InvalidInput("Of the content encodings, only gzip and deflate are read; use one, or none.")
    # `curl --data-binary @outcomes.csv.gz` names no encoding, and no text starts with these bytes.
    return Inflater() if coding in (b"gzip", b"x-gzip", b"deflate") or start.startswith(b"\x1f\x8b") else None


class BodyReader:
    """Counts the bytes of the bodies it has given out, until they are released."""

    def __init__(self) -> None:
        self._held = 0

    async def read(self, receive: Receive, method: str, path: str, headers: Headers) -> bytes:
        """The limits hold both for what is sent and for what it unpacks to."""
        operation = operation_at(path)
        limit = MAX_UPLOAD_BYTES if operation and operation.uploads and method == "POST" else MAX_BODY_BYTES
        _check_size(int(headers.get(b"content-length", 0)), limit)
        chunk, more = await _next_chunk(receive)
        inflater = _inflater_for(headers, chunk) if chunk else None
        if not more and inflater is None and _plainly_small(chunk):
            self._held += len(chunk)
            return chunk
        gauge = None if operation else _gauge_for(path, headers)  # that route counts the values itself
        body, sent = io.BytesIO(), 0  # unlike a list of chunks, it gives up its bytes without a copy
        try:
            while True:
                _check_size(sent := sent + len(chunk), limit)
                for piece in inflater.unpack(chunk, last=not more) if inflater else (chunk,):
                    self._held += body.write(piece)
                    _check_size(body.tell(), limit)
                    if self._held > _MAX_HELD_BYTES:
                        raise Unavailable(
                            "Too many large requests are waiting; try again.", code="queue_full"
                        )
                    if gauge:
                        gauge.feed(piece)
                if not more:
                    return body.getvalue()
                chunk, more = await _next_chunk(receive)
        except BaseException:
            self._held -= body.tell()
            body.close()
            raise

    def release(self, body: bytes) -> None:
        self._held -= len(body)
        if len(body) > _WORTH_RETURNING_BYTES:
            asyncio.get_running_loop().run_in_executor(None, return_freed_memory)


def _gauge_for(path: str, headers: Headers) -> JsonGauge | None:
    if path == "/outcomes" and media_type(headers) == b"text/csv":  # other routes parse JSON regardless
        return None
    if path == "/predict/batch" and media_type(headers) == ARROW_STREAM.encode():
        return None  # its reader counts the values
    return JsonGauge(MAX_VALUES if path == "/predict/batch" else MAX_ITEM_VALUES)


async def _next_chunk(receive: Receive) -> tuple[bytes, bool]:
    """Some bytes, and whether more follow. Only the last chunk may be empty."""
    while True:
        message = await receive()
        if message["type"] != "http.request":
            raise ClientDisconnect
        chunk, more = message.get("body", b""), message.get("more_body", False)
        if chunk or not more:
            return chunk, more


def _plainly_small(body: bytes) -> bool:
    return len(body) < MAX_ITEMS and body.count(b"{") + body.count(b"[") <= MAX_NESTING


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise TooLarge(f"A body may hold {limit >> 20} MB; split the request.")
