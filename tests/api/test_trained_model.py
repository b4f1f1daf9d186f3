from dataclasses import replace
from importlib.metadata import version

import pytest

from calibrant.operations.registry.serving import load_served
from calibrant.storage import registry
from tests.support.fits import register_rows, scored_rows, subscribers, train_subscribers
from tests.support.network import eventually

YOUNG = {"age": 20, "plan": "basic", "visits": 5}


def probability(api, features):
    return api.post("/predict", json={"features": features}).json()["probability"]


@pytest.mark.parametrize("recipe", ["boosting", "logistic"])
def test_features_bind_as_callers_expect(database, api, recipe):
    train_subscribers(database, subscribers(600), recipe)
    assert probability(api, YOUNG) > 0.5 > 0.2 > probability(api, YOUNG | {"age": 68, "plan": "pro"})
    assert probability(api, dict(reversed(YOUNG.items()))) == probability(api, YOUNG)

    gap = YOUNG | {"age": None}
    batch = api.post("/predict/batch", json={"items": [{"features": gap}, {"features": YOUNG | {"age": 30}}]})
    assert batch.json()["predictions"][0]["probability"] == probability(api, gap)

    (warning,) = api.post("/predict", json={"features": YOUNG | {"plan": "team"}}).json()["warnings"]
    assert (warning["code"], warning["feature"]) == ("unseen_category", "plan")

    for number in ("NaN", "1e999", '"NaN"', "true"):
        body = f'{{"id": "bad", "features": {{"age": {number}, "plan": "pro", "visits": 1}}}}'
        reply = api.post("/predict", content=body, headers={"content-type": "application/json"})
        assert (reply.status_code, reply.json()["errors"][0]["pointer"]) == (422, "/features/age")
    assert api.get("/predictions/bad").status_code == 404


def test_a_retry_gets_its_first_answer_after_a_promotion_to_other_features(database, api):
    train_subscribers(database, subscribers(300), drop=("visits",))
    train_subscribers(database, subscribers(300))
    request = {"id": "a", "features": {"age": 20, "plan": "basic"}}
    first = api.post("/predict", json=request).json()
    assert (
        api.post("/models/m/promote", json={"version": 2, "force": True, "reason": "Test"}).status_code == 200
    )
    assert api.post("/predict", json=request | {"id": "b"}).status_code == 422
    again = api.post("/predict", json=request).json()
    assert [warning["code"] for warning in again["warnings"]] == ["replayed"]
    assert again | {"warnings": []} == first


def test_a_version_whose_probes_no_longer_reproduce_is_refused_while_the_rest_goes_on(
    database, api, calibrant
):
    train_subscribers(database, subscribers(200))
    register_rows(database, scored_rows(200), model="other")
    served = load_served(database, "m")
    spec = served.version.estimator
    stale = replace(
        spec, packages={"scikit-learn": "1.0.2"}, probe_scores=[s + 0.01 for s in spec.probe_scores]
    )

    def upgrade(connection):
        changed = replace(served.version, number=2, scores_of=2, probabilities_of=2, estimator=stale)
        registry.add_version(connection, served.model.id, changed)
        registry.set_activations(connection, served.model.id, (1, 2))

    database.write(upgrade)
    eventually(lambda: api.post("/predict", json={"features": YOUNG}).status_code == 503)
    detail = api.post("/predict", json={"features": YOUNG}).json()["detail"]
    assert "scikit-learn 1.0.2" in detail
    assert f"scikit-learn {version('scikit-learn')}" in detail
    assert api.get("/models/m/versions/2").json()["scoring"] == {"path": "refused", "reason": detail}
    assert "scikit-learn 1.0.2" in calibrant("models", "m").stdout

    assert api.post("/predict", json={"model": "other", "score": 0.1}).status_code == 200
    assert api.post("/outcomes", json={"model": "m", "id": "a", "label": "churn"}).status_code == 200
    assert len(api.get("/calibration/health").json()["models"]) == 2
    assert api.post("/models/m/rollback").json()["active_version"] == 1
    assert api.post("/predict", json={"features": YOUNG}).json()["version"] == 1
