import random

import pytest
from sqlalchemy import select

from calibrant.domain import times
from calibrant.domain.model import Policy
from calibrant.domain.times import DAY, HOUR, MINUTE
from calibrant.operations.monitoring import health, results
from calibrant.operations.monitoring.dashboard import read_overview
from calibrant.operations.monitoring.inputs import Backlog
from calibrant.operations.monitoring.results import read_results, refresh_result
from calibrant.operations.monitoring.snapshot import open_snapshot
from calibrant.operations.outcomes.record import Observation, record_outcomes
from calibrant.operations.predictions.predict import predict
from calibrant.operations.predictions.stored import erase_prediction
from calibrant.schemas.dashboard import PageQuery
from calibrant.schemas.health import HealthQuery
from calibrant.schemas.predictions import PredictItem
from calibrant.storage import registry, tables
from tests.support.drift import add_labelled_days
from tests.support.models import store_model
from tests.support.scraping import scrape


@pytest.fixture
def clock(monkeypatch):
    now = [times.floor_to(times.now(), DAY) - 3 * HOUR + 1234]
    monkeypatch.setattr(times, "now", lambda: now[0])
    return now


def calls_to(monkeypatch, module, name):
    calls, real = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: calls.append(arguments) or real(*arguments))
    return calls


def reported(database):
    return health.read_health(database, HealthQuery()).models[0]


def from_scratch(database):
    with open_snapshot(database, HealthQuery()) as (connection, snapshot):
        return health.judge_model(connection, snapshot, HealthQuery(), {}, Backlog())


def test_health_uses_a_result_until_any_write_changes_the_model(database, clock, monkeypatch):
    served = store_model(database)
    model, judged = served.model, calls_to(monkeypatch, health, "assess_model")
    changes = [
        lambda: add_labelled_days(database, served, positives_in_100=10, days_ago=[2], segments={"a": "b"}),
        lambda: predict(database, served, [PredictItem(id="new", score=0.5)]),
        lambda: record_outcomes(database, model, [Observation("new", True)]),
        lambda: record_outcomes(database, model, [Observation("early", True)]),
        lambda: erase_prediction(database, "m", "new"),
        lambda: database.write(lambda c: registry.set_policy(c, model.id, Policy(label_maturity=DAY))),
        lambda: store_model(database),
    ]
    for change in changes:
        clock[0] += 1
        before = refresh_result(database, model).health
        judged.clear()
        assert (reported(database), judged) == (before, [])
        change()
        assert before != reported(database) == from_scratch(database)


@pytest.mark.parametrize(
    "policy",
    [Policy(), Policy(label_maturity=45 * MINUTE, stale_after=90 * MINUTE, missing_label="negative")],
)
def test_a_result_that_is_used_again_is_what_judging_would_give_then(database, clock, monkeypatch, policy):
    served, draws = store_model(database, policy=policy), random.Random(0)
    refresh_result(database, served.model)
    clock[0] += MINUTE
    assert reported(database) == from_scratch(database)
    clock[0] += 6 * MINUTE
    predict(database, served, [PredictItem(id=str(n), score=0.1, segments={"a": "b"}) for n in range(300)])
    record_outcomes(database, served.model, [Observation(str(n), n < 90) for n in range(200)])
    judged, seen = calls_to(monkeypatch, results, "judge_model"), set()
    for _ in range(40):
        clock[0] += draws.randrange(12 * MINUTE)
        found = refresh_result(database, served.model).health
        assert found == from_scratch(database)
        seen.add(found.status)
    assert len(judged) < 35
    assert len(seen) > 1 or policy == Policy()


def test_only_segments_that_changed_are_judged_again_and_none_lags(database, clock, monkeypatch):
    served = store_model(database)
    add_labelled_days(database, served, positives_in_100=10, segments={"shop": "a"})
    add_labelled_days(database, served, positives_in_100=11, segments={"shop": "b"})
    add_labelled_days(database, served, positives_in_100=9, segments={"shop": "c"})
    assert refresh_result(database, served.model).health.status == "ok"
    # Every label of one segment moves to another, which leaves the sums of all traffic as they were.
    pairs = [(f"11/{ago}/{n}", f"10/{ago}/{n + 50}") for ago in range(2, 8) for n in range(11)]
    swaps = [Observation(case_id, case_id == gains) for loses, gains in pairs for case_id in (loses, gains)]
    record_outcomes(database, served.model, swaps)
    judged = calls_to(monkeypatch, health, "segment_alarm")
    assert "segment_drift" in [reason.code for reason in reported(database).reasons]
    assert [segment.tag for _, _, segment in judged] == ["shop=a", "shop=b"]


def test_a_read_refreshes_the_oldest_within_its_budget_and_the_rest_say_their_age(
    api, database, clock, monkeypatch
):
    everyone = {name: store_model(database, name) for name in "abc"}
    for name in "bca":
        clock[0] += MINUTE
        work = refresh_result(database, everyone[name].model).work
        predict(database, everyone[name], [PredictItem(score=0.5)])
    clock[0] += MINUTE
    monkeypatch.setattr(results, "_WORK_OF_A_READ", work + 100)
    overview = read_overview(database, PageQuery())
    assert [each.counts.predictions for each in overview.models] == [0, 1, 0]
    assert overview.as_of == overview.judged_at["c"] == times.to_datetime(clock[0] - 2 * MINUTE)
    found = scrape(api)
    assert [found["calibrant_result_age_seconds", name] for name in "abc"] == [60, 0, 0]


@pytest.mark.parametrize("erased_meanwhile", [False, True])
def test_no_result_keeps_an_erased_tag(database, monkeypatch, erased_meanwhile):
    served, judge = store_model(database), results.judge_model
    add_labelled_days(database, served, positives_in_100=10)
    items = [PredictItem(id=str(n), score=0.001, segments={"name": "Ada"}) for n in range(12)]
    predict(database, served, [item.model_copy(update={"predicted_at": _two_days_ago()}) for item in items])
    record_outcomes(database, served.model, [Observation(item.id, True) for item in items])

    def erase():
        for item in items:
            erase_prediction(database, "m", item.id)

    if erased_meanwhile:
        monkeypatch.setattr(results, "judge_model", lambda *arguments: (judge(*arguments), erase())[0])
    assert "name=Ada" in read_results(database)["m"].health.model_dump_json()
    if not erased_meanwhile:
        erase()
    with database.read() as connection:
        assert connection.execute(select(tables.results)).all() == []


def _two_days_ago():
    return times.to_datetime(times.now() - 2 * DAY)
