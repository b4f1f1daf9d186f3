import json
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from sqlalchemy import func, select, text

from calibrant.domain import times
from calibrant.domain.model import Policy
from calibrant.domain.selection import Selection
from calibrant.domain.times import DAY, HOUR, floor_to, to_datetime
from calibrant.errors import Conflict
from calibrant.operations.maintenance.check import check_database, repair_database
from calibrant.operations.maintenance.prune import prune
from calibrant.operations.maintenance.retention import remove_old_cases
from calibrant.operations.monitoring.reports import read_history
from calibrant.operations.outcomes.record import Observation, record_outcomes
from calibrant.operations.predictions.predict import predict
from calibrant.operations.registry.models import change_policy, delete_model
from calibrant.operations.registry.serving import load_model, load_served
from calibrant.runtime import case_keeper
from calibrant.schemas.history import HistoryQuery
from calibrant.schemas.models import PolicyChange
from calibrant.schemas.predictions import PredictItem
from calibrant.storage import feed, pruning, removal, tables, windows
from tests.support.classes import NAMES, store_class_model
from tests.support.databases import on_both
from tests.support.models import store_model
from tests.support.traffic import START, draw, health_of, label, score

TODAY = floor_to(times.now(), DAY)


def add_days(database, served, ages, *, per_day=4, delay=HOUR, labelled=lambda age, n: True):
    """Each case's id is its age in days and its number."""
    cases = [(age, n, TODAY - age * DAY + n * HOUR // 2) for age in ages for n in range(per_day)]
    many = bool(served.model.class_names)
    items = [
        PredictItem(
            id=f"{age}-{n}",
            predicted_at=to_datetime(at),
            segments={"shop": n % 2},
            amount=n,
            **(
                {"scores": dict(zip(NAMES, (0.7, 0.2, 0.1), strict=True))}
                if many
                else {"score": 0.2 + n % 4 / 5}
            ),
        )
        for age, n, at in cases
    ]
    predict(database, served, items)
    outcomes = [
        Observation(f"{age}-{n}", NAMES[n % 3] if many else n % 2 == 1, None, at + delay)
        for age, n, at in cases
        if labelled(age, n)
    ]
    record_outcomes(database, served.model, outcomes)


def keep(database, duration, **policy):
    change_policy(database, "m", PolicyChange(keep_cases=duration, **policy), "me")
    return load_model(database, "m")


def kept_ages(database):
    with database.read() as connection:
        return sorted({int(each.split("-")[0]) for each in connection.scalars(select(tables.cases.c.id))})


def statistics(database, model):
    with database.read() as connection:
        tallies = [windows.read_tally(connection, Selection(model.id, segment=n)) for n in range(-3, 3)]
        counts = feed.read_feed(connection, model.id)
    return [*(vars(each) for each in tallies), vars(counts)]


@on_both
@pytest.mark.parametrize("store", [store_model, store_class_model])
def test_old_cases_go_and_their_statistics_stay(database, store, monkeypatch):
    monkeypatch.setattr(removal, "_STEP_CASES", 3)
    served = store(database)
    add_days(database, served, range(2, 9))
    before = statistics(database, served.model)
    for _ in remove_old_cases(database, keep(database, "5d"), patient=False):
        assert check_database(database).clean
    assert kept_ages(database) == [2, 3, 4, 5]
    np.testing.assert_equal(statistics(database, served.model), before)
    database.write(lambda connection: connection.execute(text("DELETE FROM rollups WHERE shard >= 0")))
    assert repair_database(database, "me").models[0].repaired
    np.testing.assert_equal(statistics(database, served.model), before)


def test_the_verdict_and_the_history_stay(database):
    add_days(database, store_model(database), range(2, 40), per_day=20)

    def read():
        health = health_of(database)
        history = read_history(database, HistoryQuery(since=to_datetime(TODAY - 50 * DAY)))
        return health.status, health.drift, history.periods

    before = read()
    keep(database, "1d")
    assert prune(database, "m", None).removed.cases == 760
    assert read() == before


@pytest.mark.parametrize("store", [store_model, store_class_model])
def test_reports_on_removed_days_are_whole_or_say_where_they_start(database, api, store):
    add_days(database, store(database), range(2, 12))

    def read(route, **query):
        reply = api.get(f"/calibration/{route}", params=query)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def span(route, **query):
        found = read(route, **query)
        return (to_datetime(TODAY) - datetime.fromisoformat(found["since"])) / timedelta(1), found["counts"][
            "predictions"
        ]

    keep(database, "5d", label_maturity="0d")
    prune(database, "m", None)
    ragged, past = (to_datetime(TODAY - age * DAY + HOUR // 4).isoformat() for age in (10, 8))
    assert span("reliability", since=ragged) == span("thresholds", since=ragged) == (10, 36)
    assert span("reliability", as_of=past, window="1d") in [(8, 4), (9, 8)]
    assert span("reliability", since=ragged, strategy="quantile") == (5, 16)
    assert span("thresholds", since=ragged, threshold=0.12345) == span("reliability", last=30) == (5, 16)
    assert span("reliability", since=ragged, until=past, strategy="quantile")[1] == 0

    keep(database, "1d")
    prune(database, "m", None)
    assert span("reliability", window="3d") == (4, 12)
    for route in ("health", "history", "segments", "thresholds", "explain"):
        read(route)
    assert api.get("/?model=m").status_code == 200


@on_both
def test_the_retry_of_a_removed_case_is_refused_with_its_batch(database):
    add_days(database, store_model(database), [9])
    keep(database, "5d")
    prune(database, "m", None)
    with pytest.raises(Conflict) as refusal:
        predict(
            database, load_served(database, "m"), [PredictItem(id=each, score=0.2) for each in ("1-0", "9-0")]
        )
    assert (refusal.value.code, refusal.value.extra["item"]) == ("case_removed", 1)
    assert kept_ages(database) == []


def test_a_late_outcome_is_counted_as_such_even_after_the_policy_is_off(database):
    add_days(database, store_model(database), [2, 9])
    keep(database, "5d")
    prune(database, "m", None)
    model = keep(database, "forever")
    counts = record_outcomes(
        database, model, [Observation(each, True) for each in ("9-0", "2-0", "1-0")]
    ).counts
    assert (counts.too_late, counts.corrected, counts.pending) == (1, 1, 1)
    assert kept_ages(database) == [1, 2]
    delete_model(database, "m")
    with database.read() as connection:
        assert connection.scalar(select(func.count()).select_from(tables.removed_ids)) == 0


@pytest.mark.parametrize(
    ("policy", "delay", "oldest_kept"),
    [({"label_maturity": "20d"}, 1, 20), ({}, 30, 31), ({}, None, 100)],
    ids=["stated", "estimated", "no label yet"],
)
def test_a_case_stays_while_its_label_may_come(database, policy, delay, oldest_kept):
    """Most labels come at once, a few after the delay, and some never."""
    served, batch = store_model(database), draw(100, 20, first_day=(TODAY - START) // DAY - 100, centre=0)
    place = np.arange(len(batch.ids))
    score(database, served, batch)
    if delay:
        observed_at = batch.times + np.where(place % 50 == 1, delay * DAY, 0)
        arrived = (place % 5 > 0) & (observed_at < TODAY)
        label(database, served, batch[arrived], observed_at[arrived])
    keep(database, "5d", **policy)
    removed = prune(database, "m", None).removed
    since = times.to_micros(removed.labels_awaited_since)
    assert oldest_kept <= (TODAY - since) // DAY <= oldest_kept + 2
    assert removed.cases == (batch.times < since).sum()


def test_outcomes_go_once_they_have_been_pending_for_that_long(database, monkeypatch):
    model, now = store_model(database, policy=Policy(keep_cases=5 * DAY)).model, times.now()
    for age in (9, 2):
        with monkeypatch.context() as patch:
            patch.setattr(times, "now", lambda age=age: now - age * DAY)
            record_outcomes(database, model, [Observation(f"{age}-0", True, None, now - 30 * DAY)])
    assert prune(database, "m", None).removed.pending_outcomes == 1
    assert kept_ages(database) == [2]
    assert check_database(database).clean


def test_a_server_removes_what_was_stored_but_gives_a_back_dated_case_a_day(database, monkeypatch):
    monkeypatch.setattr(case_keeper, "_NOTICE_SECONDS", 0)
    monkeypatch.setattr(case_keeper, "_TURN_SECONDS", 60)
    served = store_model(database)
    add_days(database, served, [2, 8])
    case_keeper.CaseKeeper(database).take_turn()
    assert kept_ages(database) == [2, 8]
    keep(database, "5d")
    add_days(database, served, [9])
    case_keeper.CaseKeeper(database).take_turn()
    assert kept_ages(database) == [2, 9]
    tomorrow = times.now() + DAY + HOUR
    monkeypatch.setattr(times, "now", lambda: tomorrow)
    case_keeper.CaseKeeper(database).take_turn()
    assert kept_ages(database) == [2]


@on_both
def test_a_server_expires_the_keys_of_requests_but_not_those_of_files(database, monkeypatch):
    monkeypatch.setattr(case_keeper, "_NOTICE_SECONDS", 0)
    monkeypatch.setattr(case_keeper, "_TURN_SECONDS", 60)
    monkeypatch.setattr(pruning, "_BATCH_ROWS", 1)
    model, now = store_model(database, policy=Policy(keep_cases=5 * DAY)).model, times.now()
    for key, age in {"file:a": 9, "http:a": 9, "http:b": 2, "http:c": 6}.items():
        with monkeypatch.context() as patch:
            patch.setattr(times, "now", lambda age=age: now - age * DAY)
            record_outcomes(database, model, [Observation(key, True)], key)
    case_keeper.CaseKeeper(database).take_turn()
    with database.read() as connection:
        assert set(connection.scalars(select(tables.idempotency_keys.c.key))) == {"file:a", "http:b"}


def test_what_needs_cases_says_that_all_were_removed(database, calibrant):
    add_days(database, store_model(database), [8, 9])
    keep(database, "5d")
    prune(database, "m", None)
    assert "no case that --keep-cases has kept" in calibrant("backtest", "--model", "m").stderr


def test_switching_it_off_stops_a_removal_under_way(database):
    add_days(database, store_model(database), [7, 8, 9])
    for done in remove_old_cases(database, keep(database, "5d"), patient=False):
        if done.cases:
            keep(database, "off")
    assert kept_ages(database) == [7, 8]


def test_the_commands_set_it_apply_it_and_forget_a_removed_cases_tag(database, calibrant):
    add_days(database, store_model(database), [2, 9])
    assert "Give --older-than" in calibrant("prune", "m").stderr
    assert "1d or longer" in calibrant("policy", "m", "--keep-cases", "6m").stderr
    assert "calibrant prune m" in calibrant("policy", "m", "--keep-cases", "5d").stdout
    assert "Cases removed: 4." in calibrant("prune", "m").stdout
    Path("again.csv").write_text("id,score,label\n9-0,0.2,1\n")
    assert "has removed their cases: 1." in calibrant("outcomes", "again.csv", "--model", "m").stdout
    refused = calibrant("predict", "again.csv", "--model", "m", "--id-column", "id")
    assert "Row 2: This id was scored long ago" in refused.stderr
    calibrant("segments", "m", "--forget", "shop=0")
    listed = json.loads(calibrant("segments", "m", "--json").stdout)["monitored"]
    assert listed == [{"tag": "shop=1", "predictions": 4}]
    assert calibrant("db", "check").returncode == 0
