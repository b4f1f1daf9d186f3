"""JSON logs on stderr. They hold no key, password, feature value or case id."""

import atexit
import contextlib
import functools
import logging
import os
import sys
import threading
import time
import traceback
from collections import deque
from datetime import UTC, datetime
from typing import Any

from pydantic_core import to_json

# A thread writes the lines, so a stuck log collector costs the oldest of them and never a request.
# logging's QueueHandler would build a record and wake that thread for each request, which costs far more.
_lines: deque[tuple[float, str, dict[str, Any]]] = deque(maxlen=20_000)
_WRITE_EVERY_SECONDS = 0.05
# Up to this size, a write to a pipe is not interleaved with another worker's.
_ATOMIC_BYTES = 4096


def log_event(level: str, fields: dict[str, Any]) -> None:
    _lines.append((time.time(), level, fields))


def describe_bug(error: BaseException) -> dict[str, Any]:
    """Without the exception's message, since libraries quote the values that they choke on."""
    frames = traceback.extract_tb(error.__traceback__)
    return {"error": type(error).__name__, "at": [f"{f.filename}:{f.lineno} {f.name}" for f in frames[-12:]]}


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        fields = {"logger": record.name, "message": record.getMessage()}
        if record.exc_info and record.exc_info[1]:
            fields |= describe_bug(record.exc_info[1])
        log_event(record.levelname.lower(), fields)


@functools.cache
def start_logging() -> None:
    """Takes effect once a process."""
    logging.basicConfig(handlers=[_Handler()], level=logging.WARNING, force=True)
    logging.getLogger("calibrant").setLevel(logging.INFO)
    logging.captureWarnings(capture=True)
    threading.Thread(target=_keep_writing, name="logs", daemon=True).start()
    atexit.register(flush_logs)


def _keep_writing() -> None:
    while True:
        time.sleep(_WRITE_EVERY_SECONDS)
        flush_logs()


def flush_logs() -> None:
    pending = b""
    while True:
        try:
            at, level, fields = _lines.popleft()
        except IndexError:
            break
        line = to_json({"time": datetime.fromtimestamp(at, UTC), "level": level, **fields}) + b"\n"
        if len(pending) + len(line) > _ATOMIC_BYTES:
            _write(pending)
            pending = b""
        pending += line
    if pending:
        _write(pending)


def _write(lines: bytes) -> None:
    with contextlib.suppress(OSError):  # a full disk must not end logging for good
        os.write(sys.stderr.fileno(), lines)
