import numpy as np
import pytest

from calibrant.domain.model import Policy
from calibrant.domain.times import DAY, HOUR, to_micros
from calibrant.operations.monitoring.reports import read_history
from calibrant.schemas.history import HistoryQuery
from calibrant.storage import status_changes
from tests.support.databases import on_both
from tests.support.models import store_model
from tests.support.traffic import START, day, draw, health_of, send


def read(database, **query):
    return read_history(database, HistoryQuery(**query))


@on_both
@pytest.mark.parametrize("interval", ["5h", "1d", "1w"])
def test_periods_equal_direct_sums(database, interval):
    batch = send(database, store_model(database), draw(20, 50))
    inside = batch[(batch.times >= to_micros(day(1.3))) & (batch.times < to_micros(day(17.6)))]
    periods = read(database, interval=interval, since=day(1.3), until=day(17.6)).periods
    assert sum(period.counts.predictions for period in periods) == len(inside.ids)
    for period in periods:
        rows = inside[(inside.times >= to_micros(period.since)) & (inside.times < to_micros(period.until))]
        assert (period.counts.labelled, period.counts.positives) == (len(rows.ids), rows.labels.sum())
        assert period.base_rate.predicted == pytest.approx(rows.scores.mean())
        assert interval != "1w" or period.since.weekday() == 0


def test_immature_periods_are_listed_without_metrics(database):
    send(database, store_model(database, policy=Policy(label_maturity=5 * DAY)), draw(12, 40))
    periods = read(database, as_of=day(12)).periods
    assert [period.ece is None for period in periods] == [False] * 7 + [True] * 5
    assert [period.evidence is None for period in periods] == [False] * 7 + [True] * 5
    assert {period.coverage for period in periods} == {1}
    assert periods[-1].counts.immature == periods[-1].counts.predictions


def test_a_repair_ends_the_episode_and_shows_as_a_new_version(database):
    first = store_model(database)
    send(database, first, draw(10, 100))
    send(database, first, draw(10, 100, first_day=10, odds=4))
    history = read(database)
    (episode,) = history.episodes
    assert (episode.since, episode.ended_at) == (day(10), None)
    assert history.periods[-1].evidence == health_of(database).drift.evidence

    send(database, store_model(database, origin="recalibrate"), draw(10, 100, first_day=20))
    history = read(database)
    assert [(each.versions, each.ended_at) for each in history.episodes] == [([1], day(20))]
    assert [(each.at, each.version, each.origin) for each in history.version_changes] == [
        (day(20), 2, "recalibrate")
    ]
    assert np.array([period.evidence for period in history.periods[-12:]]).argmax() < 2
    assert read(database, version=2).episodes == []


@on_both
def test_stored_status_changes_are_listed(database):
    served = store_model(database)
    send(database, served, draw(3, 10))

    def append(connection):
        latest = status_changes.latest_change(connection, served.model.id)
        number = latest.number + 1 if latest else 1
        change = status_changes.Change(
            number, START + number * HOUR, 1, ["ok", "drift"][number % 2], "why", {}
        )
        status_changes.append_change(connection, served.model.id, change)

    for _ in range(3):
        database.write(append)
    assert [each.status for each in read(database).status_changes] == ["drift", "ok", "drift"]
    assert [each.status for each in read(database, since=day(0.05)).status_changes] == ["ok", "drift"]
