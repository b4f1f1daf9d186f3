"""Requests to a model of many classes."""

from contextlib import closing

import httpx2
import pytest

from calibrant.storage.schema import open_database
from tests.support.classes import store_class_model
from tests.support.server import Server

SCORES = {"billing": 0.7, "bug": 0.3, "spam": 0}


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    url = f"sqlite:///{tmp_path_factory.mktemp('classes') / 'calibrant.db'}"
    with closing(open_database(url)) as database:
        store_class_model(database)
    with Server(url) as server, httpx2.Client(base_url=server.url, trust_env=False) as client:
        yield client


def test_a_case_is_answered_retried_labelled_and_looked_up(http):
    assert http.post("/outcomes", json={"id": "t-9", "label": "Bug"}).json()["pending"] == 1
    first = http.post("/predict", json={"id": "t-9", "scores": SCORES}).json()
    assert (first["class"], first["decision"], first["threshold"]) == ("billing", False, 0.8)
    assert (first["probability"], first["probabilities"]) == (pytest.approx(0.7), pytest.approx(SCORES))
    again = http.post("/predict", json={"id": "t-9", "scores": dict(reversed(SCORES.items()))}).json()
    assert again | {"warnings": []} == first
    assert http.post("/predict", json={"id": "t-9", "scores": SCORES | {"bug": 0.29}}).status_code == 409
    stored = http.get("/predictions/t-9").json()
    assert (stored["class"], stored["scores"], stored["label"]) == ("billing", SCORES, "bug")


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({"scores": {"billing": 0.7, "bug": 0.3}}, "'spam'"),
        ({"scores": SCORES | {"other": 0}}, "'other'"),
        ({"scores": SCORES | {"bug": 0.9}}, "'bug'"),
        ({"scores": SCORES | {"spam": -0.01}}, "'spam'"),
        ({"scores": SCORES | {"spam": "many"}}, "spam"),
        ({"scores": SCORES | {"SPAM": 0}}, "'spam' has two"),
        ({"score": 0.7}, "send scores"),
    ],
)
def test_scores_that_do_not_fit_are_refused_by_name(http, body, named):
    reply = http.post("/predict", json=body)
    assert (reply.status_code, named in reply.text) == (422, True)


@pytest.mark.parametrize("label", [" ", "a\x00b", "x" * 129])
def test_a_label_that_can_name_no_class_is_refused(http, label):
    assert http.post("/outcomes", json={"id": "x", "label": label}).status_code == 422
