import pytest

from calibrant.operations.registry.serving import load_served
from tests.support.databases import on_both
from tests.support.fits import scored_rows
from tests.support.imports import modules_loaded_by
from tests.support.models import store_model
from tests.support.traffic import draw, send


def register(api, frame, **fields):
    return api.post(
        "/models/m/versions", json={"rows": frame.to_dict("records"), "fp_cost": 1, "fn_cost": 4} | fields
    )


def answering(api):
    return api.post("/predict", json={"score": 0.1}).json()["version"]


@on_both
def test_a_score_only_models_whole_life(api, database):
    assert api.get("/models").json() == {"models": []}
    first = register(api, scored_rows(), reason="Launch")
    assert (first.status_code, first.json()["active"], answering(api)) == (201, True, 1)
    assert api.post("/models/m/recalibrate").json()["code"] == "too_few_labels"

    send(database, load_served(database, "m"), draw(10, 400, odds=2.5))
    assert api.post("/models/m/recalibrate", json={"promote": True}).json()["promoted"]
    assert answering(api) == 2
    assert api.post("/models/m/threshold", json={"threshold": 0.5}).json()["version"] == 3
    assert answering(api) == 2
    assert api.post("/models/m/promote", json={"version": 3}).status_code == 200
    assert answering(api) == 3
    assert api.post("/models/m/rollback", json={"reason": "Too few flags"}).status_code == 200
    assert answering(api) == 2
    assert api.patch("/models/m", json={"tolerance": 1.5}).json()["policy"]["tolerance"] == 1.5

    model = api.get("/models/m").json()
    assert (model["active_version"], model["rollback_version"]) == (2, 1)
    assert [(each["action"], each["version"], each["reason"]) for each in model["audit_trail"]] == [
        ("register", 1, "Launch"),
        ("recalibrate", 2, None),
        ("promote", 2, None),
        ("threshold", 3, None),
        ("promote", 3, None),
        ("rollback", 2, "Too few flags"),
        ("policy", None, None),
    ]
    assert {each["actor"] for each in model["audit_trail"]} == {"loopback"}
    assert api.get("/models/m/versions/1").json()["evaluation"]["bins"] == first.json()["bins"]
    assert api.get("/models/m/versions/4").status_code == api.get("/models/x").status_code == 404


def test_a_refused_promotion_is_a_409_with_the_checks(api):
    register(api, scored_rows(seed=1))
    register(api, scored_rows(seed=2))
    problem = api.post("/models/m/promote", json={"version": 2}).json()
    assert problem["code"] == "no_verdict"
    assert all(f"`{field}`" in problem["detail"] for field in ("rows", "score", "baseline_score"))
    rows = scored_rows(seed=3).eval("baseline_score = score")
    reply = api.post(
        "/models/m/promote", json={"version": 2, "rows": rows.eval("score = score / 3").to_dict("records")}
    )
    assert (reply.status_code, reply.json()["code"], answering(api)) == (409, "gate_failed", 1)
    brier = next(check for check in reply.json()["checks"] if check["name"] == "brier")
    assert brier["candidate"] > brier["limit"] > brier["baseline"]
    assert (
        api.post("/models/m/promote", json={"version": 2, "rows": rows.to_dict("records")}).status_code == 200
    )


@pytest.mark.parametrize(
    ("method", "path", "body", "pointer"),
    [
        ("POST", "/threshold", {}, "/fp_cost"),
        ("POST", "/threshold", {"fp_cost": 1, "fn_cost": -77}, "/fn_cost"),
        ("POST", "/threshold", {"max_flag_rate": 77}, "/max_flag_rate"),
        ("POST", "/promote", {"version": 1, "force": True}, "/force"),
        ("POST", "/recalibrate", {"window": "77 days"}, "/window"),
        (
            "POST",
            "/versions",
            {"rows": [{"score": 0.5, "label": x} for x in (0, 1, 77)], "threshold": 0.5},
            "/rows",
        ),
        (
            "POST",
            "/versions",
            {"estimator": "77.skops", "rows": [{"score": 0, "label": 0}] * 2},
            "/estimator",
        ),
        ("POST", "/versions", {"rows": [{"score": 0, "label": "77\0"}] * 2}, "/rows/0/label"),
        ("PATCH", "", {"missing_label": "negative"}, "/missing_label"),
        ("PATCH", "", {"label_maturity": "77"}, "/label_maturity"),
    ],
)
def test_bad_input_names_its_field_repeats_no_value_and_changes_nothing(api, method, path, body, pointer):
    register(api, scored_rows(100))
    reply = api.request(method, f"/models/m{path}", json=body)
    assert (reply.status_code, reply.json()["errors"][0]["pointer"]) == (422, pointer)
    assert "77" not in reply.text
    assert "--" not in reply.text
    assert len(api.get("/models/m").json()["audit_trail"]) == 1


def test_repairing_a_score_only_model_loads_neither_scikit_learn_nor_pandas():
    modules = [
        "api.routes.models",
        *(f"operations.registry.{name}" for name in ("promote", "recalibrate", "threshold")),
    ]
    assert not {"sklearn", "pandas"} & modules_loaded_by(
        "\n".join(f"import calibrant.{name}" for name in modules)
    )


def test_a_body_is_json_even_if_curl_calls_it_a_form(api, database):
    store_model(database)
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    reply = api.patch("/models/m", content='{"label_maturity": "30d"}', headers=form)
    assert reply.json()["policy"]["label_maturity"] == "30d"
