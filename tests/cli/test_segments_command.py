import json
from pathlib import Path

import pytest

from calibrant.operations.maintenance.check import check_database
from calibrant.operations.maintenance.segments import settle_segments
from calibrant.operations.maintenance.tags import forget_some_tags
from calibrant.operations.outcomes.record import Observation, record_outcomes
from calibrant.operations.predictions.predict import predict
from calibrant.operations.predictions.stored import get_prediction
from calibrant.operations.registry.options import Author
from calibrant.schemas.predictions import PredictItem
from calibrant.storage import sweep
from tests.support.classes import NAMES, store_class_model
from tests.support.databases import on_both
from tests.support.models import store_model


@pytest.fixture
def served(database, monkeypatch):
    monkeypatch.setattr(sweep, "_FOUND_ROWS", 40)
    served = store_model(database)
    tags = [{"shop": ["1", "1%", 'é"'][n % 3], "email": f"u{n}@example.com"} for n in range(120)]
    items = [PredictItem(id=n, score=0.5, segments=each) for n, each in enumerate(tags)]
    for each in (store_model(database, "other"), served):
        predict(database, each, items)
    record_outcomes(database, served.model, [Observation(str(n), n % 2 == 0) for n in range(60)])
    return served


def listed(calibrant, model="m"):
    found = json.loads(calibrant("segments", model, "--json").stdout)
    return {each["tag"]: each["predictions"] for each in found["monitored"]}, found["unmonitored"]


def test_the_list_counts_monitored_tags_and_sums_up_the_others(served, calibrant):
    monitored, (others,) = listed(calibrant)
    assert (len(monitored), monitored["shop=1%"], monitored["email=u5@example.com"]) == (100, 40, 1)
    assert (others["key"], others["values"]) == ("email", 23)
    assert "shop=1%" in calibrant("segments", "m").stdout


@on_both
def test_a_key_and_then_one_value_are_forgotten(served, database, calibrant):
    before = listed(calibrant, "other")
    done = calibrant("segments", "m", "--forget", "email", "--reason", "Personal")
    assert "Cases that lost the tag: 120. Monitored segments removed: 97." in done.stdout
    assert "Cases that lost the tag: 40." in calibrant("segments", "m", "--forget", 'shop=é"').stdout
    assert "Cases that lost the tag: 40." in calibrant("segments", "m", "--forget", "shop=1").stdout
    assert listed(calibrant) == ({"shop=1%": 40}, [])
    assert [get_prediction(database, "m", n).segments for n in "012"] == [{}, {"shop": "1%"}, {}]
    assert listed(calibrant, "other") == before
    assert check_database(database).clean
    trail = json.loads(calibrant("models", "m", "--json").stdout)["audit_trail"]
    assert [(each["summary"], each["reason"]) for each in trail] == [
        ("Forgot every value of the tag email. Cases changed: 120.", "Personal"),
        *[("Forgot one value of the tag shop. Cases changed: 40.", None)] * 2,
    ]


def test_forgetting_can_be_stopped_and_leaves_no_bytes(served, database, calibrant):
    forget_some_tags(database, "m", "email", 0, Author("me"))
    assert check_database(database).clean
    assert "Cases that lost the tag: 80." in calibrant("segments", "m", "--forget", "email").stdout
    assert "No case has that tag" in calibrant("segments", "m", "--forget", "email").stdout
    calibrant("segments", "other", "--forget", "email")
    assert not any(b"example.com" in file.read_bytes() for file in Path().glob("calibrant.db*"))
    assert "--forget takes a tag's key" in calibrant("segments", "m", "--forget", "=1").stderr


def test_a_freed_place_is_filled_without_harm_to_the_sums_of_classes(database, calibrant):
    served, scores = store_class_model(database), dict.fromkeys(NAMES, 1 / 3)
    tags = [{"email": n} for n in range(100)] + [{"shop": "late"}]
    predict(database, served, [PredictItem(scores=scores, segments=each) for each in tags])
    calibrant("segments", "m", "--forget", "email")
    settle_segments(database, served.model.id)
    assert listed(calibrant) == ({"shop=late": 1}, [])
    assert check_database(database).clean
