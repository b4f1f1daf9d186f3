import pytest

from tests.support.databases import on_both
from tests.support.models import store_model
from tests.support.traffic import batch_of, draw, send

ROUTES = [f"/calibration/{name}" for name in ("health", "reliability", "history", "segments", "thresholds")]


def test_health_is_200_with_no_model_and_the_others_say_why_not(api):
    health, *others = map(api.get, ROUTES)
    assert (health.status_code, health.json()["status"]) == (200, "insufficient_data")
    assert {(answer.status_code, answer.json()["code"]) for answer in others} == {(404, "model_not_found")}


def test_fail_on_gives_a_503_with_the_same_body(database, api):
    send(database, store_model(database, "broken"), draw(5, 200, odds=5))
    store_model(database, "idle")
    assert api.get("/calibration/health").status_code == 200
    failed = api.get("/calibration/health?fail_on=stale")
    assert (failed.status_code, failed.json()["status"]) == (503, "drift")
    assert api.get("/calibration/health?fail_on=warning&model=idle").status_code == 200
    declared = api.get("/openapi.json").json()["paths"]["/calibration/health"]["get"]["responses"]["503"]
    assert declared["content"]["application/json"]["schema"]["$ref"].endswith("/Health")


@on_both
def test_a_time_with_an_offset_counts_on_its_utc_day(database, api):
    store_model(database)
    api.post("/predict", json={"score": 0.3, "predicted_at": "2026-03-01T23:30:00-08:00"}).raise_for_status()
    for interval, since in [("1d", "2026-03-02T00:00:00Z"), ("1h", "2026-03-02T07:00:00Z")]:
        (period,) = api.get("/calibration/history", params={"interval": interval}).json()["periods"]
        assert (period["since"], period["counts"]["predictions"]) == (since, 1)


def test_an_answer_includes_the_outcome_just_acknowledged(database, api):
    store_model(database)
    for number in range(1, 4):
        api.post("/predict", json={"id": number, "score": 0.3})
        api.post("/outcomes", json={"id": number, "label": 1})
        assert api.get("/calibration/health").json()["models"][0]["counts"]["labelled"] == number


def test_bad_queries_are_refused_naming_the_parameter(database, api):
    send(database, store_model(database), draw(100, 2), {"region": "eu"})
    shared = {
        "window=7d&last=5": "/last",
        "window=7d&until=2025-01-01T00:00:00Z": "/until",
        "since=2025-02-01T00:00:00Z&until=2025-01-01T00:00:00Z": "/since",
        "window=0d": "/window",
        "window=soon": "/window",
        "windw=7d": "/windw",
        "last=0": "/last",
        "as_of=2025-01-01T00:00:00": "/as_of",
        "as_of=8000-01-01T00:00:00Z": "/as_of",
        "segment=eu": "/segment",
        "segment=a=%00": "/segment",
    }
    asked = {f"{route}?{query}": pointer for route in ROUTES for query, pointer in shared.items()} | {
        "/calibration/reliability?bins=1000000000": "/bins",
        "/calibration/history?interval=1m": "/interval",
        "/calibration/history?interval=1h&window=100d": "/interval",
        "/calibration/history?interval=1h&segment=region=eu": "/interval",
        "/calibration/thresholds?fp_cost=1": "/fn_cost",
        "/calibration/thresholds?threshold=nan": "/threshold",
    }
    for url, pointer in asked.items():
        answer = api.get(url)
        assert (answer.status_code, answer.json()["errors"][0]["pointer"]) == (422, pointer), url
    for route in ROUTES:
        for query in ("model=other", "version=9", "segment=region=us"):
            assert api.get(f"{route}?{query}").status_code == 404


@on_both
@pytest.mark.parametrize("scores", [[], [0.0] * 3, [1.0] * 30, [5e-324, 0.5, 1 - 1e-16]])
def test_extreme_data_and_windows_get_an_answer(database, api, scores):
    served = store_model(database)
    if scores:
        send(database, served, batch_of(scores, [n % 2 for n in range(len(scores))]), {"a": "b"})
    queries = ["", "as_of=1700-01-01T00:00:00Z&window=36500d", "last=1000000", "window=1m", "version=1"]
    queries += ["since=1700-01-01T00:00:00Z&until=9000-01-01T00:00:00Z", "since=8999-01-01T00:00:00Z"]
    queries += ["until=1700-01-01T00:00:00Z", *["segment=a=b"] * bool(scores)]
    urls = [f"{route}?{query}" for route in ROUTES for query in queries]
    urls += [f"/calibration/reliability?bins=1000&strategy={name}" for name in ("quantile", "adaptive")]
    urls += ["/calibration/history?interval=5214w", "/calibration/thresholds?fp_cost=1e15&fn_cost=5e-324"]
    for url in urls:
        assert api.get(url).status_code == 200, url
