import dataclasses

import numpy as np
import pytest

from calibrant.domain.threshold import ThresholdRule
from calibrant.domain.times import DAY, HOUR
from calibrant.operations.monitoring.reports import read_thresholds
from calibrant.schemas.thresholds import ThresholdsQuery
from calibrant.stats.capacity import days_spanned
from tests.support.databases import on_both
from tests.support.models import store_model
from tests.support.traffic import START, batch_of, draw, label, score


def read(database, **query):
    return read_thresholds(database, ThresholdsQuery(**query))


@on_both
def test_every_row_is_exact_even_where_probabilities_tie_with_it(database):
    batch = draw(10, 200, centre=-1)
    batch = dataclasses.replace(batch, scores=batch.scores.round(1))
    first = store_model(database, threshold=0.2)
    second = store_model(database, threshold=0.4, probabilities_of=1, rule=ThresholdRule(2, 3))
    score(database, first, batch[:1000])
    score(database, second, batch[1000:])
    known = batch[::2]
    label(database, second, known)

    reply = read(database, threshold=0.6)
    assert (reply.current.threshold, reply.requested.threshold, reply.days) == (0.4, 0.6, 10)
    assert reply.current in reply.thresholds
    for row in reply.thresholds:
        flagged, hit = batch.scores >= row.threshold, known.scores >= row.threshold
        cost = 2 * (1 - batch.scores[flagged]).sum() + 3 * batch.scores[~flagged].sum()
        assert (row.flagged, row.flagged_per_day) == (flagged.sum(), flagged.sum() / 10)
        assert row.expected.cost_per_day == pytest.approx(cost / 10)
        assert row.realised.false_positives == (hit & ~known.labels).sum()
        assert row.realised.false_negatives == (~hit & known.labels).sum()


def test_expected_figures_need_no_labels_and_follow_the_callers_costs(database):
    batch = draw(5, 200)
    score(database, store_model(database), batch)
    assert read(database).current.expected.cost_per_case is None

    reply = read(database, fp_cost=1, fn_cost=7)
    assert reply.current.flagged == (batch.scores >= 0.25).sum()
    assert (reply.requested.threshold, reply.requested.realised) == (0.125, None)
    assert reply.requested == min(reply.thresholds, key=lambda row: row.expected.cost_per_case)


@pytest.mark.parametrize(
    ("hours", "since_previous", "days"),
    [
        (range(7 * 24), None, 7),
        ([24 * day + 2 for day in range(7)], None, 7),
        ([24 * day + hour for day in range(5) for hour in range(9, 17)], None, 5),
        ([0, 1, 30 * 24, 30 * 24 + 1], None, 60),
        ([3, 4], 30 * DAY, 30),
        ([3, 4], HOUR, 1 / 24),
        ([3], 1000, None),
        ([3, 4], None, 1),
        ([*range(5 * 24), *range(25 * 24, 30 * 24)], None, 10),
        ([24 * day + 9 for day in range(14) if day % 7 < 5], None, 12),
    ],
    ids=[
        "steady",
        "nightly",
        "office hours",
        "monthly",
        "one of monthly",
        "an hour",
        "a slice",
        "first batch",
        "outage",
        "weekends",
    ],
)
def test_a_batch_stands_for_the_time_until_the_next(hours, since_previous, days):
    assert days_spanned(np.array(hours) * HOUR, since_previous) == pytest.approx(days)


def test_what_came_before_tells_an_outage_from_a_rhythm():
    hourly, two_days = np.arange(-900, -500) * HOUR, np.arange(48) * HOUR
    assert days_spanned(two_days[:6], 21 * DAY, hourly) == 0.25
    monthly = np.concatenate([two_days + month * 30 * DAY for month in range(-3, 2)])
    assert days_spanned(monthly[-96:], None, monthly[:-96]) == 32


@pytest.mark.parametrize("stints", [(15, 65, 5), (3, 1, 3)])
def test_figures_a_day_leave_out_the_time_before_a_rollback(database, stints):
    first, second = store_model(database), store_model(database)
    own = [draw(stints[0], 100), draw(stints[2], 100, first_day=stints[0] + stints[1])]
    score(database, second, draw(stints[1], 100, first_day=stints[0]))
    for batch in own:
        score(database, first, batch)
    reply, days = read(database, version=1, window="90d"), stints[0] + stints[2]
    flagged = sum((batch.scores >= 0.25).sum() for batch in own)
    assert reply.current.flagged_per_day == pytest.approx(flagged / days, rel=0.02)


@pytest.mark.parametrize(("cases", "days"), [(100, 60), (1, 120)])
def test_another_versions_monthly_batch_is_left_out_but_a_trial_request_is_not(database, cases, days):
    first, second = store_model(database), store_model(database)
    for served, size, month in ((first, 100, 0), (second, cases, 1), (first, 100, 2)):
        score(database, served, batch_of([0.1] * size, [0] * size, START + month * 30 * DAY))
    assert read(database, version=1, window="90d").days == days
