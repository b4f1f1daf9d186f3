import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.metrics import log_loss, roc_auc_score

from calibrant.domain.model import Policy
from calibrant.domain.reference import Reference
from calibrant.domain.tally import Cases, Series, State
from calibrant.domain.times import DAY
from calibrant.stats.drift.assessment import assess
from calibrant.stats.drift.selection import at_one_rate, to_one_rate
from calibrant.stats.metrics import log_losses, quality_of
from calibrant.stats.paired import auc_of, ece_of, mean_of, share_of
from tests.support.shadowing import two_models
from tests.support.traffic import START

FIGURES = {
    "log_loss": lambda p, labels, weights: mean_of(log_losses(p, labels), weights),
    "auc": auc_of,
    "ece": ece_of,
}


def test_the_figures_are_those_of_scikit_learn():
    random = np.random.default_rng(0)
    p, _, labels = two_models(random, 2000)
    p, weights = p.round(2).clip(0.01), random.choice([1.0, 20.0], 2000)
    found = {name: figure(p, labels, weights).value for name, figure in FIGURES.items()}
    assert found["log_loss"] == pytest.approx(log_loss(labels, p, sample_weight=weights))
    assert found["auc"] == pytest.approx(roc_auc_score(labels, p, sample_weight=weights))
    assert found["ece"] == pytest.approx(quality_of(p, labels, weights).error.ece)


@pytest.mark.parametrize("name", FIGURES)
def test_the_interval_of_a_difference_holds_the_truth_under_a_holdout(name):
    def difference(seed, size, share):
        random = np.random.default_rng(seed)
        active, shadow, labels = two_models(random, size, strength=1.3)
        kept = (active < 0.25) | (random.random(size) < share)
        weights = np.where(active < 0.25, 1, 1 / share)[kept]
        before, after = (FIGURES[name](p[kept], labels[kept], weights) for p in (active, shadow**1.2))
        return after - before

    truth = difference(1000, 600_000, 1).value
    intervals = np.array([difference(seed, 8000, 0.2).interval() for seed in range(150)])
    assert np.mean((intervals[:, 0] <= truth) & (truth <= intervals[:, 1])) >= 0.9
    assert np.median(intervals[:, 1] - intervals[:, 0]) < 0.1


def test_a_version_does_not_differ_from_itself():
    p, _, labels = two_models(np.random.default_rng(0), 500)
    for figure in FIGURES.values():
        assert (figure(p, labels, np.ones(500)) - figure(p, labels, np.ones(500))).interval() == (0, 0)


def test_groups_give_the_interval_of_their_cases():
    chosen, counts = np.array([True, False]), np.array([30.0, 170.0])
    assert share_of(chosen, counts).interval() == pytest.approx(
        mean_of(chosen.repeat([30, 170]), np.ones(200)).interval()
    )


def test_both_sides_are_brought_to_the_lower_rate_of_labels():
    cases, labels = np.array([[900.0, 900, 900], [100, 100, 0]]), np.array([[900.0, 900, 450], [5, 0, 0]])
    assert to_one_rate(cases, labels) == pytest.approx(np.array([[0.05, 0, 1], [1, 0, 0.5]]))


def test_a_shadow_under_a_small_holdout_is_quiet_if_calibrated_and_soon_caught_if_not():
    def is_alarmed(seed, odds, reweight):
        random, times = np.random.default_rng(seed), START + np.arange(30).repeat(3000) * DAY
        active, shadow, labels = two_models(random, len(times))
        is_blocked = (active >= 0.15) & (random.random(len(times)) >= 0.05)
        state = np.where(is_blocked, State.TREATED, State.NEGATIVE + labels)
        cases = Cases(times, expit(logit(shadow) - np.log(odds)), active >= 0.15, state, 0 * times)
        fit = Reference(base_rate=0.1, rows=100_000, weight=7500.0, centre=-1.7, spread=12_000.0)
        days, policy = Series.from_cases(cases, DAY), Policy(label_maturity=0)
        return assess(days, None, fit, policy, START + 30 * DAY, reweight=reweight).drift.alarmed

    def weighted(sides):
        return at_one_rate(sides, np.ones(30, bool), np.ones(30, bool))

    assert is_alarmed(0, 1, None)
    assert not any(is_alarmed(seed, 1, weighted) for seed in range(8))
    assert all(is_alarmed(seed, 2, weighted) for seed in range(8))
