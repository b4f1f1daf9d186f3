"""Signing in, and what the cookie does and does not open."""

import base64

import pytest
from fastapi.testclient import TestClient
from sqlalchemy import select

from calibrant.api.app import create_api, create_app
from calibrant.api.browsers import PAGES
from calibrant.domain import times
from calibrant.operations.maintenance.keys import create_key, digest_of_key, revoke_key
from calibrant.schemas.keys import Scope
from calibrant.settings import Settings
from calibrant.storage import sessions, tables
from tests.support.dashboard import MARKUP, Parsed
from tests.support.databases import on_both
from tests.support.models import store_model
from tests.support.network import eventually

BROWSER = {"Accept": "text/html,application/xhtml+xml,*/*;q=0.8"}
PROBLEM = "application/problem+json"


@pytest.fixture
def keys(database):
    store_model(database)
    return {scope: create_key(database, scope, [Scope(scope)]) for scope in ("read", "admin", "predict")}


@pytest.fixture
def visitor(keys, api):
    api.follow_redirects = False
    api.headers.update(BROWSER)
    return api


def sign_in(visitor, key, target="", **headers):
    return visitor.post("/sign-in", data={"key": key, "next": target}, headers=headers)


def basic(key):
    return {"Authorization": "Basic " + base64.b64encode(f"anyone:{key}".encode()).decode()}


def test_a_wrong_key_or_scope_gets_the_form_again_and_no_cookie(visitor, keys):
    asked = visitor.get("/?model=m&window=7d")
    assert (asked.status_code, asked.headers["www-authenticate"]) == (401, "Bearer")
    assert 'value="?model=m&amp;window=7d"' in asked.text
    for key, status, said in ((MARKUP, 401, "not known"), (keys["predict"], 403, "lacks the scope")):
        for reply in (sign_in(visitor, key), visitor.get("/", headers=basic(key))):
            assert reply.status_code == status
            assert said in reply.text
            assert "form" in Parsed(reply.text).tags
            assert key not in reply.text
    assert not visitor.cookies


def test_even_an_admins_cookie_opens_only_pages(visitor, keys, database):
    assert sign_in(visitor, f" {keys['admin']}\n").status_code == 303
    for page in ("/", "/?model=m", "/docs", "/docs/openapi.json", "/static/dashboard.css"):
        assert visitor.get(page).status_code == 200, page
    routes = create_api(Settings()).openapi()["paths"] | {"/": ["post"], "/static/../predictions": ["get"]}
    opened = {
        (method, path)
        for path, methods in routes.items()
        for method in methods
        if visitor.request(method, path).status_code != 401
    }
    assert opened == {("get", "/healthz"), ("get", "/readyz"), ("get", "/calibration/validation")}
    (token,) = visitor.cookies.values()
    assert visitor.get("/models", headers={"Authorization": f"Bearer {token}"}).status_code == 401
    with database.read() as connection:
        (stored,) = connection.scalars(select(tables.sessions.c.digest))
    assert len({token, stored, keys["admin"], digest_of_key(keys["admin"].encode())}) == 4


@on_both
def test_a_session_holds_on_every_replica_until_it_is_signed_out(visitor, keys, database_url):
    sign_in(visitor, keys["read"])
    copied = dict(visitor.cookies)
    with TestClient(create_app(Settings(database_url=database_url)), cookies=copied) as replica:
        assert "Sign out" in replica.get("/").text
        assert visitor.post("/sign-out").headers["location"] == "./sign-in"
        assert not visitor.cookies
        assert "session has ended" in replica.get("/", headers=BROWSER).text


def test_a_session_ends_after_twelve_hours_or_with_its_key(visitor, keys, database, monkeypatch):
    sign_in(visitor, keys["read"])
    now = times.now()
    for hours, status in ((12.1, 401), (11.9, 200)):
        with monkeypatch.context() as patch:
            patch.setattr(times, "now", lambda hours=hours: now + int(hours * times.HOUR))
            assert visitor.get("/docs").status_code == status
    revoke_key(database, "read")
    eventually(lambda: visitor.get("/docs").status_code == 401)


def test_sessions_cannot_fill_the_database(visitor, keys, database, monkeypatch):
    monkeypatch.setattr(sessions, "MAX_SESSIONS", 3)
    for _ in range(5):
        sign_in(visitor, keys["read"])
    with database.read() as connection:
        assert len(connection.execute(select(tables.sessions)).all()) == 3
    assert visitor.get("/docs").status_code == 200


def test_signing_in_leads_only_to_our_own_pages(visitor, keys):
    led = {"?model=m&segment=a%3Db": "./?model=m&segment=a%3Db", "docs?": "./docs", "?a\r\nb": "./?a%0D%0Ab"}
    others = (
        "//elsewhere.invalid",
        "https://elsewhere.invalid",
        "/\\elsewhere.invalid",
        "../x",
        "predictions",
    )
    for target, location in (led | dict.fromkeys(others, "./")).items():
        assert sign_in(visitor, keys["read"], target).headers["location"] == location


def test_the_cookie_is_hidden_from_scripts_and_kept_to_https_and_the_prefix(visitor, keys):
    def attributes(**headers):
        return set(sign_in(visitor, keys["read"], **headers).headers["set-cookie"].split("; ")[1:])

    plain = {"HttpOnly", "Max-Age=43200", "SameSite=lax"}
    assert attributes(Origin="http://127.0.0.1:8000") == plain
    assert attributes(Origin="https://127.0.0.1") == plain | {"Secure"}
    assert attributes(**{"X-Forwarded-Proto": "https"}) == plain | {"Secure"}


def test_another_site_can_neither_sign_in_nor_out_and_the_form_is_small(visitor, keys):
    other = {"Sec-Fetch-Site": "cross-site"}
    assert sign_in(visitor, keys["read"], **other).status_code == 403
    assert sign_in(visitor, "x" * 20_000).status_code == 413
    sign_in(visitor, keys["read"])
    assert visitor.post("/sign-out", headers=other).status_code == 403
    assert visitor.get("/docs", headers=other).status_code == 200


def test_programs_still_send_keys_and_get_problem_json(keys, api):
    for path in ("/", "/models"):
        for headers in (basic(keys["read"]), {"Authorization": f"Bearer {keys['read']}"}):
            assert api.get(path, headers=headers).status_code == 200
        refused = api.get(path)
        assert refused.headers["content-type"] == PROBLEM
        assert refused.headers["www-authenticate"].startswith("Basic")
        scoped = api.get(path, headers=BROWSER | {"Authorization": f"Bearer {keys['predict']}"})
        assert scoped.json()["code"] == "scope_missing"
    for path in create_api(Settings()).openapi()["paths"].keys() - PAGES:
        assert api.post(path, headers=BROWSER).headers["content-type"] == PROBLEM, path
    assert api.get("/models/absent", headers=BROWSER | basic(keys["read"])).json()["status"] == 404
