import dataclasses

import numpy as np
import pytest

from calibrant.domain.threshold import ThresholdRule
from calibrant.domain.times import DAY, HOUR
from calibrant.operations.monitoring.thresholds import read_thresholds
from calibrant.schemas.thresholds import ThresholdsQuery
from calibrant.stats.capacity import days_spanned
from tests.support.databases import on_both
from tests.support.models import store_model
from tests.support.traffic import draw, label, score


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
        ([*range(5 * 24), *range(25 * 24, 30 * 24)], None, 30),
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
    ],
)
def test_a_batch_stands_for_the_time_until_the_next(hours, since_previous, days):
    assert days_spanned(np.array(hours) * HOUR, since_previous) == pytest.approx(days)
