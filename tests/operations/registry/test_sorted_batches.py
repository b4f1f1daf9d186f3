"""However a sorted batch was sent, the rows that fit a recalibration and those that gate it are fair."""

import numpy as np
import pytest

from calibrant.domain.times import DAY, HOUR, MINUTE
from calibrant.operations.registry import production
from calibrant.operations.registry.models import change_policy
from calibrant.operations.registry.promote import promote
from calibrant.operations.registry.recalibrate import recalibrate
from calibrant.operations.registry.serving import load_served
from calibrant.schemas.models import PolicyChange, RecalibrateRequest
from calibrant.settings import Settings
from calibrant.storage import replay
from tests.support.fits import TESTER, register_rows, scored_rows
from tests.support.traffic import START, batch_of, draw, send

LIMITS = Settings()


@pytest.fixture
def served(database):
    register_rows(database, scored_rows())
    change_policy(database, "m", PolicyChange(label_maturity="0d"), "tester")
    return load_served(database, "m")


def sorted_batch(by, start, per_request, apart, seed=0):
    rows = draw(1, 4000, odds=2.5, seed=seed)
    rows = rows[np.argsort(getattr(rows, by), kind="stable")]
    return batch_of(rows.scores, rows.labels, start + np.arange(4000) // per_request * apart)


def assert_fair(database, rate):
    candidate = recalibrate(database, "m", RecalibrateRequest(window="30d"), LIMITS, "tester")
    fit, gate = candidate.fit.data, candidate.gate
    assert fit.positives / fit.rows == pytest.approx(rate, rel=0.1)
    assert gate.positives / gate.rows == pytest.approx(rate, rel=0.2)
    later = promote(database, "m", 2, TESTER, LIMITS).gate
    assert (later.verdict, later.rows, later.positives) == ("passed", gate.rows, gate.positives)


@pytest.mark.parametrize(
    ("by", "per_request", "apart"),
    [("labels", 500, 2_000_000), ("scores", 100, 20 * MINUTE), ("labels", 1, 5000)],
)
def test_requests_that_are_seconds_or_minutes_apart_are_one_batch(database, served, by, per_request, apart):
    batch = send(database, served, sorted_batch(by, START + 23 * HOUR, per_request, apart))
    assert_fair(database, batch.labels.mean())


def test_a_batch_amid_a_steady_stream(database, served):
    send(database, served, draw(6, 200, odds=2.5, seed=1))
    batch = send(database, served, sorted_batch("labels", START + 4 * DAY, 200, 5 * MINUTE))
    assert_fair(database, batch.labels.mean())


def test_a_window_does_not_begin_inside_last_months_batch(database, served):
    send(database, served, sorted_batch("labels", START, 200, 5 * MINUTE, seed=1))
    batch = send(database, served, sorted_batch("labels", START + 30 * DAY - 15 * MINUTE, 200, 5 * MINUTE))
    assert_fair(database, batch.labels.mean())


def test_the_limit_on_rows_does_not_cut_a_batch(database, served, monkeypatch):
    monkeypatch.setattr(production, "_MOST_ROWS", 1000)
    monkeypatch.setattr(replay, "_PAGE_ROWS", 500)
    batch = send(database, served, sorted_batch("labels", START, 4000, 0))
    assert_fair(database, batch.labels.mean())
