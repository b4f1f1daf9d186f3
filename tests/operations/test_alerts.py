import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from sqlalchemy import text

from calibrant.domain import times
from calibrant.operations.alerts.status import record_status
from calibrant.operations.monitoring.health import read_health
from calibrant.operations.monitoring.results import refresh_result
from calibrant.runtime.alerts import record_statuses
from calibrant.schemas.health import HealthQuery, Reason
from calibrant.storage.status_changes import read_changes
from tests.support.databases import on_both
from tests.support.drift import add_labelled_days
from tests.support.models import store_model


def look(database, announce=True, max_age=0):
    record_statuses(database, announce=announce, max_age=max_age)


def statuses(database, served):
    with database.read() as connection:
        return [change.status for change in read_changes(connection, served.model.id, 0, 2**62, 100)]


def events(database):
    with database.read() as connection:
        return [
            json.loads(each) for each in connection.scalars(text("SELECT payload FROM outbox ORDER BY seq"))
        ]


def test_each_change_is_one_event_and_a_new_model_is_none(database):
    served = store_model(database)
    for positives in (None, 10, 60):
        if positives:
            add_labelled_days(database, served, positives_in_100=positives)
        look(database)
        look(database)
    assert statuses(database, served) == ["insufficient_data", "ok", "drift"]
    well, drifted = events(database)
    assert (well["data"]["previous_status"], well["data"]["status"]) == ("insufficient_data", "ok")
    assert drifted["text"].startswith("Calibrant: m is now drift (was ok). ")
    assert drifted["data"]["reasons"][0]["code"] == "miscalibrated"


def test_changes_are_recorded_without_a_webhook(database):
    served = store_model(database)
    add_labelled_days(database, served, positives_in_100=60)
    look(database, announce=False)
    assert (statuses(database, served), events(database)) == (["drift"], [])


@on_both
def test_replicas_that_look_at_once_make_one_event(database):
    served = store_model(database)
    add_labelled_days(database, served, positives_in_100=60)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(look, [database] * 4))
    assert (statuses(database, served), len(events(database))) == (["drift"], 1)


def test_predictions_that_stop_during_drift_are_announced(database, monkeypatch):
    add_labelled_days(database, store_model(database), positives_in_100=60, days_ago=range(1, 20))
    look(database)
    monkeypatch.setattr(times, "now", lambda now=times.now: now() + 10 * times.DAY)
    look(database)
    assert announced(database)[1:] == [("model.reason_added", ["predictions_stopped"])]


@pytest.fixture
def verdicts(database, monkeypatch):
    """Shows the loop one verdict after another, each some hours after the last."""
    served = store_model(database)
    real, clock = read_health(database, HealthQuery()), [times.now()]
    monkeypatch.setattr(times, "now", lambda: clock[0])

    def show(status, *codes, after_hours=1, replicas=1):
        clock[0] += after_hours * times.HOUR
        reasons = [Reason(code=code, detail=f"About {code}.") for code in codes]
        health = real.models[0].model_copy(update={"status": status, "reasons": reasons})
        monkeypatch.setattr(
            "calibrant.operations.alerts.status.refresh_result",
            lambda *_: SimpleNamespace(health=health),
        )
        with ThreadPoolExecutor(replicas) as pool:
            list(pool.map(look, [database] * replicas))

    show.served = served
    return show


def announced(database):
    return [(event["type"], event["data"]["new_reasons"]) for event in events(database)]


@on_both
def test_a_new_reason_for_the_same_status_is_one_event_and_no_change_of_status(database, verdicts):
    verdicts("warning", "score_shift")
    verdicts("warning", "ranking_fell", "score_shift", replicas=4)
    verdicts("warning", "ranking_fell", "score_shift", after_hours=100)
    assert announced(database) == [
        ("model.status_changed", ["score_shift"]),
        ("model.reason_added", ["ranking_fell"]),
    ]
    added = events(database)[-1]
    assert added["text"] == "Calibrant: m is still warning, and now has ranking_fell. About ranking_fell."
    assert added["data"]["sequence"] == 2
    assert statuses(database, verdicts.served) == ["warning"]


def test_a_reason_that_comes_and_goes_is_new_again_only_after_a_day_away(database, verdicts):
    verdicts("drift", "miscalibrated")
    for _ in range(4):
        verdicts("drift", "miscalibrated", "small_fit", after_hours=23)
        verdicts("drift", "miscalibrated")
    assert len(events(database)) == 2
    verdicts("drift", "miscalibrated", "small_fit", after_hours=25)
    assert announced(database)[1:] == [("model.reason_added", ["small_fit"])] * 2


def test_waiting_for_labels_is_no_news_but_an_unchecked_side_of_an_ok_model_is(database, verdicts):
    for code in ("few_labels", "labels_immature", "one_class_reported"):
        verdicts("insufficient_data", code)
    verdicts("warning", "score_shift")
    verdicts("warning", "score_shift", "few_labels")
    verdicts("ok")
    verdicts("ok", "one_class_reported")
    assert announced(database) == [
        ("model.status_changed", ["score_shift"]),
        ("model.status_changed", []),
        ("model.reason_added", ["one_class_reported"]),
    ]


def test_a_slow_replica_does_not_undo_a_newer_verdict(database, monkeypatch):
    served = store_model(database)
    add_labelled_days(database, served, positives_in_100=10)

    def overtaken(*arguments):
        monkeypatch.undo()
        older = refresh_result(*arguments)
        add_labelled_days(database, served, positives_in_100=60)
        look(database)
        return older

    monkeypatch.setattr("calibrant.operations.alerts.status.refresh_result", overtaken)
    record_status(database, served.model, announce=True)
    assert statuses(database, served) == ["drift"]


def test_a_recent_result_spares_a_look_but_never_makes_an_alert(database):
    served = store_model(database)
    add_labelled_days(database, served, positives_in_100=10)
    look(database)
    # One segment's excess is the other's shortfall, so the whole stays calibrated.
    add_labelled_days(database, served, positives_in_100=0, segments={"shop": "<!channel> @everyone"})
    add_labelled_days(database, served, positives_in_100=20)
    look(database, max_age=times.HOUR)
    assert statuses(database, served) == ["ok"]
    refresh_result(database, served.model)  # as a scrape does
    look(database, max_age=times.HOUR)
    assert statuses(database, served) == ["ok", "warning"]
    warning = events(database)[-1]
    assert "<!channel> @everyone" in warning["data"]["summary"]
    assert not {"<", "@"} & set(warning["text"])


def test_a_replica_whose_clock_lags_waits(database, monkeypatch):
    served = store_model(database)
    look(database)
    add_labelled_days(database, served, positives_in_100=60)
    with monkeypatch.context() as lagging:
        lagging.setattr(times, "now", lambda now=times.now: now() - 4 * times.MINUTE)
        look(database)
    assert statuses(database, served) == ["insufficient_data"]


def test_one_models_failure_does_not_stop_the_others(database):
    broken, sound = store_model(database, "broken"), store_model(database, "sound")
    add_labelled_days(database, broken, positives_in_100=10)
    database.write(lambda connection: connection.execute(text("UPDATE rollups SET slots = x'00'")))
    add_labelled_days(database, sound, positives_in_100=60)
    with pytest.raises(ValueError, match="buffer"):
        look(database)
    assert statuses(database, sound) == ["drift"]
