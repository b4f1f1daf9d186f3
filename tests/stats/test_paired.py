import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from calibrant.stats.drift.selection import to_one_rate
from calibrant.stats.metrics import log_losses, quality_of
from calibrant.stats.paired import auc_of, ece_of, mean_of, share_of
from tests.support.shadowing import two_models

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
