import contextlib

import pytest
from fastapi.testclient import TestClient

from calibrant.api.app import create_api, create_app
from calibrant.settings import Settings
from tests.support.models import store_model
from tests.support.network import eventually

PREDICTION = {"score": 0.1}
ADMIN_KEY = "an-admin-key-from-a-secret-store-0123456789"


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.fixture
def remote(database_url):
    """The application, told in-process that its caller is another machine."""
    with contextlib.ExitStack() as stack:
        yield lambda **settings: stack.enter_context(
            TestClient(
                create_app(Settings(database_url=database_url, **settings)),
                base_url="http://localhost",
                client=("192.0.2.7", 50000),
            )
        )


@pytest.fixture
def new_key(calibrant):
    def create(name, *scopes):
        done = calibrant("keys", "create", name, *(f"--scope={scope}" for scope in scopes))
        assert done.returncode == 0, done.stderr
        return done.stdout.removesuffix("\n")

    return create


def test_without_a_key_other_machines_get_only_the_probes(remote):
    client = remote()
    assert client.get("/predictions").json()["code"] == "key_needed"
    assert client.post("/predict", json=PREDICTION).status_code == 403
    assert client.get("/healthz").status_code == client.get("/readyz").status_code == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "localhost.example:8000"},
        {"Forwarded": "for=192.0.2.7"},
        {"X-Forwarded-For": "127.0.0.1"},
        {"Via": "1.1 proxy"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:9999"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
)
def test_without_a_key_a_request_must_be_plainly_local(api, database, headers):
    store_model(database)
    assert api.post("/predict", json=PREDICTION, headers=headers).status_code == 403
    assert api.get("/predictions").json()["predictions"] == []


@pytest.mark.parametrize(
    "headers", [{"Host": "localhost"}, {"Host": "[::1]:8000"}, {"Origin": "http://127.0.0.1:8000"}]
)
def test_loopback_names_are_served(api, database, headers):
    store_model(database)
    assert api.post("/predict", json=PREDICTION, headers=headers).status_code == 200


def test_once_a_key_exists_every_route_but_the_probes_needs_one(api, new_key):
    new_key("first", "read")
    eventually(lambda: api.get("/predictions").status_code == 401)
    routes = create_api(Settings()).openapi()["paths"] | dict.fromkeys(
        ["/", "/docs", "/openapi.json"], ("get",)
    )
    for path, methods in routes.items():
        for method in methods:
            expected = 200 if path in ("/healthz", "/readyz") else 401
            assert api.request(method, path).status_code == expected, (method, path)
    assert api.get("/").headers["WWW-Authenticate"].startswith("Basic")


@pytest.mark.parametrize(
    ("scope", "statuses"),
    [
        ("predict", [200, 403, 403, 403]),
        ("outcomes", [403, 200, 403, 403]),
        ("read", [403, 403, 200, 403]),
        ("admin", [200, 200, 200, 204]),
    ],
)
def test_a_key_opens_its_scope_alone(database, remote, new_key, scope, statuses):
    store_model(database)
    headers = bearer(new_key("caller", scope))
    client = remote()
    replies = [
        client.post("/predict", json=PREDICTION, headers=headers),
        client.post("/outcomes", json={"id": "a", "label": 1}, headers=headers),
        client.get("/predictions", headers=headers),
        client.delete("/predictions/a", headers=headers),
    ]
    assert [reply.status_code for reply in replies] == statuses


def test_revoking_the_last_key_does_not_open_the_service(api, database, calibrant, new_key):
    store_model(database)
    key = new_key("only", "read")
    eventually(lambda: api.get("/predictions").status_code == 401)
    assert api.get("/predictions", auth=("anyone", key)).status_code == 200
    assert calibrant("keys", "revoke", "only").returncode == 0
    eventually(lambda: api.get("/predictions", headers=bearer(key)).status_code == 401)
    assert api.get("/predictions").status_code == 401


def test_a_key_is_stored_hashed_and_its_name_is_unique(calibrant, new_key, tmp_path):
    key = new_key("app", "predict", "outcomes")
    assert all(key.encode() not in file.read_bytes() for file in tmp_path.iterdir())
    listing = calibrant("keys", "list").stdout
    assert "outcomes predict" in listing
    assert key not in listing
    assert calibrant("keys", "create", "app", "--scope", "read").returncode == 2


def test_the_admin_key_setting_is_a_first_key(database, remote):
    store_model(database)
    client = remote(admin_key=ADMIN_KEY)
    assert client.post("/predict", json=PREDICTION).status_code == 401
    assert client.post("/predict", json=PREDICTION, headers=bearer(ADMIN_KEY)).status_code == 200
    foreign = {"Origin": "http://other.example"}
    assert client.post("/predict", json=PREDICTION, auth=("", ADMIN_KEY), headers=foreign).status_code == 403
