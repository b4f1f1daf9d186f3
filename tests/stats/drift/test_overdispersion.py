from dataclasses import replace

import numpy as np
import pytest

from calibrant.domain.model import Policy
from calibrant.domain.times import DAY, HOUR
from calibrant.stats.drift.assessment import assess
from calibrant.stats.drift.overdispersion import Overdispersion
from tests.support.polling import daily_alarms
from tests.support.scenarios import DOUBLED, PERFECT, Scenario, odds_times
from tests.support.simulated_series import assess_draw, day, reference_at, stretches


def measure(residuals, variance=100.0, earlier=(), earlier_variance=100.0):
    days = len(residuals)
    return Overdispersion.measure(
        residuals * np.sqrt(variance), np.full(days, variance), np.arange(days), earlier, earlier_variance
    )


@pytest.mark.parametrize("scale", [0.7, 3])
def test_the_factor_is_the_documented_one(scale):
    residuals = np.random.default_rng(0).standard_t(2, 90) * scale
    for today in range(len(residuals)):
        found = measure(residuals[: today + 1]).usual[-1]
        squares = sorted(np.diff(residuals[:today])[-60:] ** 2)
        m = len(squares)
        if m >= 20:
            squares[-2:] = [min(square, sum(squares[:-2]) / 2) for square in squares[-2:]]
        measured, assumed = 1, 1 + 0.25**2 * 100
        if m >= 5:
            s = np.mean(squares) / 2
            low = s / (1 + 2 * (3 / m) ** 0.5)
            measured = max(1, min(s, 2 * low - 1))
        if today >= 7:
            assumed = min(assumed, low + s * (12 / m) ** 2)
        assert found == pytest.approx(max(measured, assumed))


def test_independent_outcomes_and_a_lasting_shift_are_hardly_discounted():
    residuals = np.random.default_rng(1).normal(size=365) + 3 * (np.arange(365) > 200)
    assert measure(residuals).usual[30:].mean() < 1.02


def test_overdispersion_seen_in_a_small_fit_sample_is_scaled_to_the_full_volume():
    earlier = tuple(np.random.default_rng(2).normal(0, 3, 60))
    same, tenfold = (measure(np.zeros(1), volume, earlier).usual[0] for volume in (100.0, 1000.0))
    assert tenfold - 1 == pytest.approx(10 * (same - 1))
    assert same > 3


@pytest.mark.parametrize("per_day", [10**4, 10**6])
@pytest.mark.parametrize(
    "stream", [{}, {"weekend_factor": 2}, {"days_apart": 30}], ids=["daily", "risky weekends", "monthly"]
)
def test_shocks_are_no_drift_from_the_first_day(stream, per_day):
    shocks = Scenario("", shock_sd=0.2, per_day=per_day, **stream)
    for seed in range(6):
        assert not daily_alarms(stretches(0.1, (shocks, 120), seed=seed), reference_at(0.1)).any()


def test_a_small_pilot_does_not_rule_out_the_shocks_of_a_full_launch():
    pilot, launch = (Scenario("", shock_sd=0.2, per_day=per_day) for per_day in (50, 10**5))
    for seed in range(10):
        assert not daily_alarms(stretches(0.1, (pilot, 60), (launch, 20), seed=seed), reference_at(0.1)).any()


@pytest.mark.parametrize("steady_days", [0, 3, 60])
def test_a_gross_error_is_drift_within_a_day_at_any_age(steady_days):
    usual = Scenario("", shock_sd=0.2, per_day=10_000)
    draw = stretches(0.1, (usual, steady_days), (replace(usual, error=odds_times(5)), 1))
    assert assess_draw(draw, 0.1).drift.state == "drift"


def test_a_lesser_error_is_suspected_in_the_first_week_and_drift_after_it():
    wrong = Scenario("", odds_times(1.5), per_day=2000)
    states = [assess_draw(stretches(0.1, (wrong, days)), 0.1).drift.state for days in (5, 10)]
    assert states == ["suspected", "drift"]


def test_a_shock_of_a_familiar_size_is_not_even_suspected():
    days = stretches(0.1, (Scenario("", shock_sd=0.2, per_day=10**5), 120)).series()
    drifts = [assess(days, None, reference_at(0.1), Policy(), day(n)).drift for n in range(30, 120, 2)]
    assert sum(drift.state != "quiet" for drift in drifts) <= 1


def test_a_risky_night_in_a_day_that_is_right_is_no_drift():
    days = stretches(0.1, (Scenario("", per_day=10**5), 70)).series()
    night = stretches(0.1, (Scenario("", odds_times(1.7), per_day=4000), 6)).series(HOUR)
    night = replace(night, starts=night.starts + 70 * DAY)
    assert assess(days, night, reference_at(0.1), Policy(), day(70) + 6 * HOUR).drift.state == "suspected"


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
