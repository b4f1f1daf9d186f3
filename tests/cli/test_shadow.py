"""Choosing a shadow version, by the command and over HTTP."""

import json

from calibrant.domain.threshold import ThresholdRule
from calibrant.operations.registry.serving import load_served
from calibrant.storage.tables import versions
from tests.support.dashboard import Parsed
from tests.support.models import store_model, store_shadow
from tests.support.shadowing import draw_shadowed, send_shadowed


def with_candidate(database, **fields):
    store_model(database)
    store_model(database, **fields)


def test_the_command_starts_compares_and_ends(calibrant, database):
    with_candidate(database, rule=ThresholdRule(fp_cost=1, fn_cost_per_amount=1))
    calibrant("rollback", "m")
    started = " ".join(calibrant("shadow", "m", 2, "--reason", "A challenger").stdout.split())
    assert "shadow_score" in started
    assert "must send the amount" in started
    send_shadowed(database, load_served(database, "m"), draw_shadowed(2, 500, strength=2), amount=5.0)
    shown = calibrant("shadow", "m").stdout
    assert "Cost per case" in shown
    assert "Next: calibrant promote m 2" in shown
    assert json.loads(calibrant("models", "m", "--json").stdout)["versions"][1]["state"] == "shadow"

    assert "no longer the shadow" in calibrant("shadow", "m", "--off").stdout
    assert json.loads(calibrant("shadow", "m", "--json").stdout)["scored"] == 1000
    trail = json.loads(calibrant("models", "m", "--json").stdout)["audit_trail"][-2:]
    assert [(each["action"], each["reason"]) for each in trail] == [
        ("shadow", "A challenger"),
        ("end_shadow", None),
    ]
    for arguments, cause in (([2, "--off"], "not both"), ([2, "--window", "7d"], "--window is for")):
        assert cause in calibrant("shadow", "m", *arguments).stderr


def test_a_version_that_cannot_be_the_shadow_is_refused_with_the_cause(request, database):
    with_candidate(database)
    database.write(lambda c: c.execute(versions.update().filter_by(number=1).values(document="{}")))
    api = request.getfixturevalue("api")  # only now, or it could have loaded the version while it was whole
    replies = [api.put("/models/m/shadow", json={"version": number}) for number in (1, 2, 3)]
    assert [reply.status_code for reply in replies] == [409, 409, 404]
    assert "cannot be loaded" in replies[0].json()["detail"]
    assert replies[1].json()["code"] == "version_is_active"
    assert api.get("/models/m").json()["shadow_version"] is None


def test_over_http_the_shadow_scores_at_once_and_is_shown(api, database):
    store_model(database)
    store_shadow(database)
    assert api.delete("/models/m/shadow").json()["previous_shadow_version"] == 2
    assert api.get("/calibration/shadow").json()["code"] == "no_shadow"
    assert api.put("/models/m/shadow", json={"version": 2}).json()["shadow_version"] == 2
    items = [{"score": 0.1, "shadow_score": score} for score in (0.1, 0.1, 0.1, 0.9, None)]
    api.post("/predict/batch", json={"items": items})

    found = api.get("/calibration/shadow").json()
    assert (found["scored"], found["unscored"], found["disagreements"]["share"]) == (4, 1, 0.25)
    assert api.get("/models").json()["models"][0]["shadow_version"] == 2
    metrics = api.get("/metrics").text
    assert 'calibrant_shadow_unscored_ratio{model="m"} 0.2' in metrics
    assert 'calibrant_predictions_total{model="m"' in metrics
    for query in ("model=m", "model=m&version=2"):
        assert found["summary"] in Parsed(api.get(f"/?{query}").text).text
    assert "As the shadow, it answered no case" in Parsed(api.get("/?model=m&version=2").text).text


def test_a_rollback_ends_the_shadowing_only_if_it_restores_the_shadow(api, database):
    for _ in range(3):
        store_model(database)
    api.put("/models/m/shadow", json={"version": 1})
    shadows = []
    for _ in range(2):
        api.post("/models/m/rollback")
        shadows.append(api.get("/models/m").json()["shadow_version"])
    assert shadows == [1, None]
    assert "no longer the shadow" in api.get("/models/m").json()["audit_trail"][-1]["summary"]


def test_a_threshold_is_priced_on_shadowed_cases_until_the_version_has_answered(calibrant, database):
    store_model(database)
    served = store_shadow(database, rule=ThresholdRule(fp_cost=1, fn_cost=3))
    send_shadowed(database, served, draw_shadowed(2, 500, strength=2))
    assert calibrant("promote", "m", 2, "--force", "--reason", "A test").returncode == 0
    worse = calibrant("threshold", "m", "--fp-cost", 1, "--fn-cost", 20, "--threshold", 0.9, "--promote")
    assert (worse.returncode, load_served(database, "m").version.number) == (1, 2), (
        worse.stdout + worse.stderr
    )
