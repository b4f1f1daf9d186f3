"""A quick, seeded part of the hold-out benchmark."""

import numpy as np
import pytest

from calibrant.domain.model import Policy
from tests.support.holdout_simulation import SHARE, Blocking
from tests.support.money_simulation import intervals_hold, warned_days


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    "stretches",
    [[(30, 1, SHARE)], [(15, 1, 0.2), (15, 2, 0.02)], [(15, 2, 0), (15, 2, SHARE)]],
    ids=["steady", "share changed", "turned on"],
)
def test_the_intervals_hold_the_truth_of_all_traffic(rng, stretches):
    holds, widest, bias = Blocking(0.05).coverage(rng, 100, stretches)
    assert holds.min() >= 0.9
    assert widest[0] <= 0.15
    assert np.abs(bias).max() < 0.01


def test_doubled_odds_among_the_flagged_are_caught_about_when_stated(rng):
    team = Blocking(0.02)
    delays = team.delays(rng, 20)
    assert np.mean(delays <= 60) >= 0.8
    assert np.median(delays) == pytest.approx(team.stated_delay(rng), rel=0.25)
    assert np.median(team.delays(rng, 10, policy=Policy())) > np.median(delays)


def test_a_calibrated_model_is_quiet(rng):
    assert Blocking(0.05).quiet_years(rng, 8) == 1


def test_the_intervals_of_loss_and_cost_allow_for_amounts(rng):
    assert np.mean([intervals_hold(rng, 10_000, 1.2) for _ in range(30)], axis=0).min() >= 0.9


@pytest.mark.parametrize("spread", [1, 2.5])
def test_heavy_tailed_amounts_alone_are_not_wrong_by_money(rng, spread):
    assert not any(any(warned_days(rng, 365, 300, spread)) for _ in range(4))


@pytest.mark.parametrize("odds", [3, 0.2])
def test_large_cases_with_other_odds_are_wrong_by_money(rng, odds):
    assert warned_days(rng, 30, 10_000, 1.5, odds)[-1]
