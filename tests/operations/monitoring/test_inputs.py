import json
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from sqlalchemy import text

from calibrant.domain import times
from calibrant.domain.times import DAY, to_datetime
from calibrant.operations.maintenance.check import check_database
from calibrant.operations.maintenance.prune import prune
from calibrant.operations.maintenance.undo import undo_some
from calibrant.operations.monitoring.inputs import read_inputs, summarise_inputs
from calibrant.operations.predictions.predict import predict
from calibrant.operations.predictions.stored import erase_prediction
from calibrant.operations.registry.models import delete_model
from calibrant.operations.registry.serving import load_served
from calibrant.runtime.alerts import record_statuses
from calibrant.runtime.input_keeper import InputKeeper
from calibrant.schemas.maintenance import UndoRequest
from calibrant.schemas.predictions import PredictItem
from calibrant.storage import registry, sampling
from tests.support.databases import on_both
from tests.support.fits import TESTER, register_rows, scored_rows, subscribers, train_subscribers
from tests.support.traffic import START, day, health_of


@pytest.fixture
def served(database):
    train_subscribers(database, subscribers(4000).assign(visits=np.resize([4, 5, 6, 5], 4000)))
    return load_served(database, "m")


def serve(database, served, first_day, days=1.0, a_day=300, **changes):
    """Each change is a value, or a function of the frame. Without a first day, the time is now."""
    frame = subscribers(round(days * a_day), seed=round(10 * (first_day or 0)) + 1).drop(columns="outcome")
    rows = frame.assign(**changes).to_dict("records")
    moments = [None if first_day is None else day(first_day + row / a_day) for row in range(len(rows))]
    items = [PredictItem(features=row, predicted_at=at) for row, at in zip(rows, moments, strict=True)]
    return [answer["id"] for answer in predict(database, served, items)]


def broken(database, **query):
    return {
        each.feature: each for each in health_of(database, **query).reasons if each.code == "input_broken"
    }


def stored(database, table="input_days"):
    with database.read() as connection:
        return connection.execute(text(f"SELECT * FROM {table}")).all()


def in_months(frame):
    return frame["age"] * 12


@on_both
def test_a_break_is_named_while_it_lasts_and_keeps_its_span(database, served):
    serve(database, served, 0, days=2.5)
    assert broken(database) == {}
    serve(database, served, 2.5, days=3, age=in_months)

    health = health_of(database)
    reason, (found,) = health.reasons[0], health.inputs.broken
    assert (health.status, reason.code, reason.feature) == ("warning", "input_broken", "age")
    assert health.summary == (
        "Since 12:00 UTC on 8 January 2025, the input 'age' has been about 12 times larger than usual, "
        "as after a change of unit."
    )
    assert (found.kind, found.since, found.until) == ("out_of_range", day(2.5), None)

    serve(database, served, 5.5)
    named = [bool(broken(database, as_of=day(number))) for number in (2.5, 3, 4, 5.5, 6, 6.5)]
    assert (named, broken(database)) == ([False, True, True, True, False, False], {})
    ((since, until),) = read_inputs(database, served.model, served.version).spans
    assert (since, until) == pytest.approx((START + 2.5 * DAY, START + 5.5 * DAY), abs=DAY / 250, rel=0)


@pytest.mark.parametrize("seen_between", [False, True])
def test_a_break_goes_with_the_import_that_is_undone_and_corrected(database, served, seen_between):
    def spans():
        return read_inputs(database, served.model, served.version).spans

    serve(database, served, 0)
    serve(database, served, 2)
    request = UndoRequest(what="predictions", received_since=to_datetime(times.now()), apply=True)
    serve(database, served, 1, age=in_months)
    assert spans()
    assert undo_some(database, "m", request, 0, TESTER)[0].counts.cases == 300
    assert not (seen_between and spans())
    serve(database, served, 1)
    assert not spans()


def test_the_decisions_moved_are_those_that_the_true_values_would_change(database, served):
    frame = subscribers(300, seed=1)
    serve(database, served, 0, age=in_months)
    sound = predict(database, served, [PredictItem(features=each) for each in frame.to_dict("records")])

    (found,) = health_of(database, as_of=day(1)).inputs.broken

    # Nobody of 216 or more is flagged, so every case that should have been is moved.
    assert found.decisions_moved == pytest.approx(np.mean([each["decision"] for each in sound]), abs=0.06)


def test_an_input_that_the_model_hardly_uses_is_not_named(database, served):
    serve(database, served, 0, days=2, visits=None)
    assert broken(database) == {}
    summarise_inputs(database, served.model, served.version)
    assert "missing" in stored(database)[0].sightings


def test_the_newest_cases_of_a_busy_day_are_enough(database, served):
    serve(database, served, 0, days=0.9, a_day=10_000)
    serve(database, served, 0.9, days=0.05, a_day=10_000, plan="<b>gold</b>")
    assert "a category that the model never saw in 100% of cases" in broken(database)["plan"].detail


def test_health_reads_no_cases_once_the_server_has_summarised_them(database, served):
    serve(database, served, 0, days=2, plan="pro")
    InputKeeper(database).take_turn()
    serve(database, served, 1.99, days=0.01, plan="pro")
    with mock.patch.object(sampling, "sample_cases", side_effect=AssertionError):
        assert "stuck at one value" in broken(database)["plan"].detail


def test_cases_that_arrive_late_are_put_in_their_place(database, served):
    serve(database, served, 2, age=None)
    summarise_inputs(database, served.model, served.version)
    serve(database, served, 1, age=None)
    assert health_of(database).inputs.broken[0].since == day(1)


@on_both
def test_summaries_hold_no_value_and_follow_erasure_pruning_and_deletion(database, served):
    (alone,) = serve(database, served, 0, a_day=1, age=43.21, plan="private")
    ids = serve(database, served, 1, age=56.78, plan="private")
    prune(database, "m", DAY)
    record_statuses(database, announce=True)
    kept = str([stored(database, each) for each in ("input_days", "status_changes", "outbox", "cases")])
    assert not any(value in kept for value in ("43.21", "56.78", "private"))

    for each in (alone, ids[0]):
        erase_prediction(database, "m", each)
    summarise_inputs(database, served.model, served.version)
    assert [(each.day, each.cases) for each in stored(database)] == [(START + DAY, 299)]
    assert broken(database).keys() == {"age", "plan"}
    assert check_database(database).clean
    delete_model(database, "m")
    assert stored(database) == []


def test_a_damaged_summary_is_made_again(database, served):
    serve(database, served, 0, age=None)
    summarise_inputs(database, served.model, served.version)
    database.write(lambda c: c.execute(text("UPDATE input_days SET sightings = '[', summaries = '['")))
    assert broken(database).keys() == {"age"}


def test_each_broken_input_is_announced_once(database, served):
    for changes in ({"age": None}, {"age": None}, {"age": None, "plan": "gold"}):
        serve(database, served, None, **changes)
        record_statuses(database, announce=True)

    events = [json.loads(each.payload) for each in stored(database, "outbox")]
    first, second = (each for each in events if "input_broken" in each["data"]["new_reasons"])
    assert "'age' has been missing" in first["text"]
    assert (second["type"], second["data"]["new_reasons"]) == ("model.reason_added", ["input_broken"])
    assert "'plan'" in second["text"]
    assert "'age'" not in second["text"]


def test_a_version_without_a_profile_is_watched_from_its_first_traffic(database, served):
    document = json.loads(stored(database, "versions")[0].document)
    del document["estimator"]["profiles"]
    database.write(
        lambda c: c.execute(text("UPDATE versions SET document = :d"), {"d": json.dumps(document)})
    )
    serve(database, served, 0, days=3)
    assert broken(database) == {}
    serve(database, served, 3, age=lambda frame: frame["age"] / 100)
    assert broken(database).keys() == {"age"}
    serve(database, served, 4, plan="pro")
    assert broken(database).keys() == {"plan"}


def test_models_that_cannot_be_watched_are_told_so(database, served):
    register_rows(database, scored_rows(), model="scores")
    serve(database, served, 0, age=None)
    assert health_of(database, model="m").inputs.watched
    policy = replace(served.model.policy, store_features=False)
    database.write(lambda connection: registry.set_policy(connection, served.model.id, policy))

    for model, why in (("scores", "takes scores"), ("m", "not kept")):
        inputs = health_of(database, model=model).inputs
        assert (inputs.watched, inputs.broken) == (False, [])
        assert why in inputs.note


def test_the_route_and_the_metrics_name_the_feature(database, served, api):
    serve(database, served, None, age=None)
    (health,) = api.get("/calibration/health").json()["models"]
    assert health["reasons"][0]["feature"] == "age"
    assert to_datetime(times.now() - DAY).isoformat() < health["inputs"]["broken"][0]["since"]
    assert 'calibrant_input_broken{feature="age",kind="missing",model="m"} 0.' in api.get("/metrics").text
