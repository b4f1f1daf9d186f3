import re
import resource
import select
import socket
import sys
from pathlib import Path

import pytest

from calibrant.schemas.base import MAX_BODY_BYTES
from tests.support.models import store_model

MB = 1 << 20
HEADROOM = 128 * MB


def memory(server, field):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+) kB", status)[1]) * 1024


def open_request(server, path, framing):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n{framing}\r\n\r\n"
    connection.sendall(head.encode())
    return connection


def status_after_the_start_of(server, path, length, start):
    """The rest of the body is never sent, so a server that waited for it would time out."""
    with open_request(server, path, f"Content-Length: {length}") as connection:
        connection.sendall(start)
        return int(connection.recv(4096).split()[1])


def status_of_an_endless_string(server, path):
    with open_request(server, path, "Transfer-Encoding: chunked") as connection:
        connection.sendall(b'7\r\n{"id":"\r\n')
        for _ in range(2 * MAX_BODY_BYTES // MB):
            connection.sendall(b"%x\r\n%s\r\n" % (MB, b"a" * MB))
            if select.select([connection], [], [], 0)[0]:
                break
        return int(connection.recv(4096).split()[1])


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit and /proc")
def test_oversize_and_deep_bodies_are_refused_unread_under_a_memory_cap(database, serve):
    store_model(database)
    server = serve()
    server.http.post("/predict", json={"score": 0.3}).raise_for_status()
    cap, resident = memory(server, "VmData") + HEADROOM, memory(server, "VmHWM")
    resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (cap, cap))

    for path in ("/predict", "/predict/batch", "/outcomes"):
        assert status_after_the_start_of(server, path, 10_000 * MB, b"") == 413
        assert status_after_the_start_of(server, path, 30 * MB, b"[" * 1000) == 422
        assert status_after_the_start_of(server, path, 30 * MB, b'{"a":' * 1000) == 422
        assert status_after_the_start_of(server, path, 30 * MB, b'{"items":[' + b"{}," * 11_000) == 413
        assert status_of_an_endless_string(server, path) == 413

    assert server.http.post("/predict", json={"score": 0.3}).status_code == 200
    assert memory(server, "VmHWM") - resident < 2 * MAX_BODY_BYTES
