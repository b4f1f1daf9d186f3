"""Verdicts across promotions, rollbacks and recalibrations."""

import numpy as np
import pytest
from sqlalchemy import Text, cast, event, update

from calibrant.domain import times
from calibrant.domain.calibrator import Calibrator
from calibrant.domain.threshold import ThresholdRule
from calibrant.domain.times import DAY
from calibrant.errors import Unavailable
from calibrant.operations.monitoring.health import read_health
from calibrant.operations.monitoring.reports import read_history, read_segments
from calibrant.operations.registry.activation import roll_back
from calibrant.operations.registry.options import Author
from calibrant.operations.registry.promote import promote
from calibrant.operations.registry.serving import load_served
from calibrant.schemas.health import HealthQuery
from calibrant.schemas.history import HistoryQuery
from calibrant.schemas.windows import WindowQuery
from calibrant.settings import Settings
from calibrant.storage import registry, tables
from tests.support.models import store_model
from tests.support.traffic import START, codes, day, draw, health_of, label, score, send


def promote_another(database):
    """Stores a version and promotes it as a user would, so that the audit trail has it."""
    served = store_model(database, rule=ThresholdRule(fixed=0.25))
    before = served.model.activations[:-1]
    database.write(lambda connection: registry.set_activations(connection, served.model.id, before))
    promote(database, "m", served.version.number, Author("test", "a test"), Settings(), force=True)
    return load_served(database, "m")


@pytest.mark.parametrize("live", [True, False], ids=["as it happened", "loaded afterwards"])
def test_a_past_day_is_judged_by_the_version_that_served_then(database, monkeypatch, live):
    def it_is_day(number):
        if live:
            monkeypatch.setattr(times, "now", lambda: START + round(number * DAY))

    def as_of(number):
        health = health_of(database, as_of=day(number))
        return health.version, health.status

    it_is_day(0)
    first = store_model(database)
    it_is_day(10)
    send(database, first, draw(10, 150, odds=5))
    second = promote_another(database)
    it_is_day(20)
    assert as_of(9) == (1, "drift")
    (episode,) = read_history(database, HistoryQuery(as_of=day(9))).episodes
    assert episode.ended_at is None

    send(database, second, draw(10, 150, first_day=10))
    roll_back(database, "m", Author("test"))
    it_is_day(30)
    assert (as_of(9), as_of(19.5)) == ((1, "drift"), (2, "ok"))
    score(database, first, draw(2, 10, first_day=20))
    assert (as_of(19.5)[0], as_of(20.5)[0], health_of(database).version) == (2, 1, 1)
    if live:
        assert as_of(10.01)[0] == 2


def recalibrated(database, odds):
    return store_model(
        database, origin="recalibrate", scores_of=1, calibrator=Calibrator("sigmoid", c=float(np.log(odds)))
    )


def statuses(database):
    return {each.segment: each.status for each in read_segments(database, WindowQuery()).segments}


def test_a_segments_alarm_outlasts_a_recalibration_that_does_not_put_it_right(database):
    served = store_model(database)
    send(database, served, draw(20, 300, odds=2), {"shop": "web"})
    send(database, served, draw(20, 40, odds=8, seed=1), {"shop": "kiosk"})
    assert statuses(database) == {"shop=web": "drift", "shop=kiosk": "drift"}

    repaired = recalibrated(database, 2)
    assert statuses(database) == {"shop=web": "insufficient_data", "shop=kiosk": "drift"}
    assert codes(health_of(database))[0] == "segment_drift"
    assert "does not put this segment right" in health_of(database, segment="shop=kiosk").reasons[0].detail
    assert len(read_history(database, HistoryQuery(segment="shop=kiosk")).episodes) == 1

    send(database, repaired, draw(20, 100, first_day=20, odds=2, seed=2), {"shop": "kiosk"})
    assert statuses(database)["shop=kiosk"] == "ok"


def test_a_new_versions_early_positives_do_not_make_its_predecessors_labels_mature(database):
    served, batch = store_model(database), draw(60, 150)
    score(database, served, batch)
    label(database, served, batch[batch.labels | (batch.times < START + 33 * DAY)])
    served, batch = store_model(database), draw(3, 150, first_day=60)
    score(database, served, batch)
    label(database, served, batch[batch.labels])
    health = health_of(database, as_of=day(63))
    assert (health.status, health.judged_versions, health.labels.mature_until) == ("ok", [1, 2], day(33))


@pytest.mark.parametrize("document", ["{", cast(b"\xff", Text)], ids=["not JSON", "not text"])
def test_a_version_that_cannot_be_read_costs_no_other_its_verdict(database, document):
    send(database, store_model(database), draw(10, 150))
    store_model(database)
    store_model(database, "broken")
    damage = update(tables.versions).filter_by(number=1).values(document=document)
    database.write(lambda connection: connection.execute(damage))

    health = read_health(database, HealthQuery(as_of=times.to_datetime(times.now())))
    assert ([each.judged_versions for each in health.models], health.unreadable) == ([[1, 2]], ["broken"])
    with pytest.raises(Unavailable):
        read_health(database, HealthQuery(model="broken"))


def test_a_team_that_retrains_weekly_is_not_in_its_first_week_for_ever(database):
    for week in range(3):
        served = store_model(database)
        send(database, served, draw(7, 300, first_day=7 * week, odds=2 if week == 2 else 1), {"shop": "web"})
    health = health_of(database)
    assert (health.judged_versions, health.status, statuses(database)) == (
        [3],
        "drift",
        {"shop=web": "drift"},
    )


def test_more_versions_take_no_more_queries(database):
    def queries_after(days):
        for number in days:
            served = recalibrated(database, 1) if number else store_model(database)
            send(database, served, draw(1, 100, first_day=number, odds=8), {"shop": "web"})
        statements = []
        with database.read() as connection:
            event.listen(connection.engine, "after_cursor_execute", lambda *each: statements.append(each[2]))
        health_of(database, since=day(0))
        return len(statements)

    assert 0 < queries_after(range(3)) == queries_after(range(3, 12))


def test_a_segment_has_a_history_before_the_newest_recalibration_has_served(database):
    send(database, store_model(database), draw(20, 60, odds=8), {"shop": "kiosk"})
    send(database, recalibrated(database, 1.1), draw(1, 5, first_day=20), {"shop": "kiosk"})
    recalibrated(database, 1.2)
    episodes = read_history(database, HistoryQuery(segment="shop=kiosk")).episodes
    assert [each.versions for each in episodes if each.ended_at is None] == [[1, 2, 3]]
