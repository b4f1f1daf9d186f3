"""Closed-loop load on loopback from wrk, which leaves most of the machine to the server."""

import json
import math
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from calibrant.schemas.base import ARROW_STREAM

_SCRIPT = Path(__file__).with_name("load.lua")


class Load(NamedTuple):
    requests: int  # those that succeeded
    failures: int
    seconds: float
    p50_ms: float
    p99_ms: float

    @property
    def rate(self):
        return self.requests / self.seconds


def post_repeatedly(port, path, bodies, *, concurrency, seconds):
    """Each connection posts the next body as soon as its last one is answered. Bytes are Arrow streams."""
    is_arrow = isinstance(bodies[0], bytes)
    with tempfile.NamedTemporaryFile() as file:
        for body in bodies if is_arrow else (json.dumps(each).encode() for each in bodies):
            file.write(b"%d\n%b" % (len(body), body))
        file.flush()
        options = ["-t1", f"-c{concurrency}", f"-d{seconds}s", "--timeout", "60s", "-s", _SCRIPT]
        command = ["wrk", *options, f"http://127.0.0.1:{port}{path}", "--", file.name]
        command.append(ARROW_STREAM if is_arrow else "application/json")
        output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return Load(*json.loads(output.splitlines()[-1]))


def family(pid):
    parent = psutil.Process(pid)
    return [parent, *parent.children(recursive=True)]


def resident_mb(pid):
    """Of a process and its children."""
    total = 0
    for process in family(pid):
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total / 2**20


def print_table(header, rows):
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(_cell, row)) + " |", flush=True)
    print()


def _cell(value):
    if isinstance(value, str):
        return value
    if math.isnan(value):
        return ""
    return f"{value:,.0f}" if value >= 100 or isinstance(value, int) else f"{value:.3g}"
