import json
import socket

from tests.support.models import store_model
from tests.support.network import eventually


def test_logs_are_json_with_request_ids_and_hold_nothing_submitted(database, calibrant, serve):
    store_model(database)
    key = calibrant("keys", "create", "app", "--scope", "admin").stdout.strip()
    server = serve()
    server.http.headers["Authorization"] = f"Bearer {key}"
    sent = {"id": "private-id", "score": 0.1, "features": {"name": "private-value"}}
    made = server.http.post("/predict", json=sent).headers["X-Request-ID"]
    server.http.post("/predict", json=sent | {"score": "private-score"})
    server.http.get("/predictions/private-id", headers={"X-Request-ID": "given-1"})
    eventually(lambda: "given-1" in server.log())
    lines = {line.get("request_id"): line for line in map(json.loads, server.log().splitlines())}
    assert (lines[made]["status"], lines[made]["caller"]) == (200, "key:app")
    assert lines["given-1"]["route"] == "/predictions/{id}"
    assert "private" not in server.log()
    assert key not in server.log()


def test_http_1_0_looks_proxied(serve):
    with socket.create_connection(("127.0.0.1", serve().port)) as connection:
        connection.sendall(b"GET /models HTTP/1.0\r\nHost: localhost\r\n\r\n")
        assert b" 403 " in connection.recv(100)


def test_a_port_in_use_is_a_one_line_error(calibrant):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = calibrant("serve", "--port", taken.getsockname()[1])
    assert done.returncode == 2
    assert len(done.stderr.splitlines()) == 1
    assert "--port" in done.stderr
