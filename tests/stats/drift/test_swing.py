import numpy as np
import pytest

from benchmarks.detection_scenarios import DOUBLED, PERFECT, Scenario, odds_times
from calibrant.stats.drift.swing import Swing
from tests.support.simulated_series import assess_draw, stretches


def measure(residuals, variance=100.0, earlier=(), earlier_variance=100.0):
    days = len(residuals)
    return Swing.measure(
        residuals * np.sqrt(variance), np.full(days, variance), np.arange(days), earlier, earlier_variance
    )


def test_the_factor_is_the_documented_one():
    residuals = np.random.default_rng(0).standard_t(2, 90) * 3
    for today, found in enumerate(measure(residuals).usual):
        squares = sorted(np.diff(residuals[:today])[-60:] ** 2)
        m = len(squares)
        if m >= 20:
            squares[-2:] = [min(square, sum(squares[:-2]) / 2) for square in squares[-2:]]
        assert found == pytest.approx(
            max(1, np.mean(squares) / 2 / (1 + 2 * (3 / m) ** 0.5)) if m >= 5 else 1
        )


def test_independent_outcomes_and_a_lasting_shift_are_hardly_discounted():
    residuals = np.random.default_rng(1).normal(size=365) + 3 * (np.arange(365) > 200)
    assert measure(residuals).usual.mean() < 1.02


def test_swing_seen_in_a_small_fit_sample_is_scaled_to_the_full_volume():
    earlier = tuple(np.random.default_rng(2).normal(0, 3, 60))
    same, tenfold = (measure(np.zeros(1), volume, earlier).usual[0] for volume in (100.0, 1000.0))
    assert tenfold - 1 == pytest.approx(10 * (same - 1))
    assert same > 3


def test_daily_shocks_at_a_million_labels_a_day_are_no_drift():
    shocks = Scenario("", shock_sd=0.2, per_day=10**6)
    for seed in range(5):
        drift = assess_draw(stretches(0.1, (shocks, 365), seed=seed), 0.1).drift
        assert drift.daily_evidence[30:].max() < 20


def test_one_more_storm_is_only_suspected_but_a_stormy_fortnight_is_drift():
    storm = Scenario("", odds_times(6))
    seasons = [(PERFECT, 30), (storm, 1), (PERFECT, 20), (storm, 1), (PERFECT, 70)]
    assert assess_draw(stretches(0.1, *seasons, (storm, 1)), 0.1).drift.state == "suspected"
    assert assess_draw(stretches(0.1, *seasons, (storm, 14)), 0.1).drift.state == "drift"


def test_one_day_of_corrupt_labels_does_not_deafen_the_detector():
    corrupt = Scenario("", odds_times(1000))
    before = [(PERFECT, 40), (corrupt, 1), (PERFECT, 25)]
    assert not assess_draw(stretches(0.1, *before), 0.1).drift.alarmed
    assert assess_draw(stretches(0.1, *before, (DOUBLED, 7)), 0.1).drift.state == "drift"
