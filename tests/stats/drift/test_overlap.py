import numpy as np
import pytest
from scipy.special import expit

from calibrant.domain.model import Policy
from calibrant.stats.drift.assessment import assess
from calibrant.stats.drift.overlap import measure_overlap
from tests.support.polling import daily_alarms
from tests.support.scenarios import Customers, Scenario, odds_times
from tests.support.simulated_series import day, reference_at, series_of, stretches

REPEATED = [
    (Customers("daily", 2000), 30),
    (Customers("daily for 90 days", 2000, horizon=90), 90),
    (Customers("weekly", 2000, days_apart=7), 30 / 7),
    (Customers("each on a weekday of their own", 2000, days_apart=7, staggered=True), 30 / 7),
    (Customers("on three days in ten", 2000, scored_share=0.3), 1 + 0.3 * 29),
]


def factors(draw):
    counts = draw.counts().with_labels()
    return measure_overlap(counts, np.arange(len(counts))).possible


@pytest.mark.parametrize(("customers", "rows_an_event"), REPEATED, ids=[each.name for each, _ in REPEATED])
def test_repeated_customers_are_counted_once_and_raise_no_alarm(customers, rows_an_event):
    draws = [customers.draw(np.random.default_rng(seed), 0.1, 365, 0) for seed in range(5)]
    assert 0.8 < np.median([factors(draw)[-1] for draw in draws]) / rows_an_event < 1.7
    assert not any(daily_alarms(draw, reference_at(0.1)).any() for draw in draws)


@pytest.mark.parametrize(("base_rate", "odds"), [(0.003, 1), (0.1, 1), (0.1, 0.2), (0.4, 5)])
def test_independent_labels_are_not_discounted_even_if_the_probabilities_are_wrong(base_rate, odds):
    found = [factors(stretches(base_rate, (Scenario("", odds_times(odds)), 365), seed=n)) for n in range(5)]
    assert (np.array(found)[:, 60:] > 1).mean() < 0.03


def test_doubled_odds_among_repeated_customers_are_found():
    customers = Customers("", 5000, odds=2)
    for seed in range(5):
        alarms = daily_alarms(customers.draw(np.random.default_rng(seed), 0.1, 150, 120), reference_at(0.1))
        assert (alarms[:90].any(), alarms[90:].any()) == (False, True)


def test_customers_whose_scores_move_from_day_to_day_raise_no_alarm():
    """Row by row, with no part of the benchmark's own simulation."""
    for seed in range(3):
        rng = np.random.default_rng(seed)
        risk = expit(rng.normal(-2.8, 1.3, 1500))
        leaves = rng.random((230, 1500)) < 1 - (1 - risk) ** (1 / 30)
        within_a_month = np.array([leaves[first : first + 30].any(axis=0) for first in range(200)])
        scores = risk * np.exp(rng.normal(0, 0.15, within_a_month.shape) * (1 - risk))
        days = series_of(np.repeat(day(np.arange(200)), 1500), scores.ravel(), within_a_month.ravel())
        found = assess(days, None, reference_at(0.1), Policy(), day(200))
        assert (found.drift.episodes, found.base_rate_shift) == ((), None)
        assert 15 < found.drift.overlap[-1] < 45
