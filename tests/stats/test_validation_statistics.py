import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from calibrant.domain.cells import CELLS, cell_of
from calibrant.stats import validation


def sample(seed, rows=400):
    random = np.random.default_rng(seed)
    probability = random.beta(1, random.uniform(1, 30), rows).round(2 + seed % 3)
    truth = probability if seed % 4 else 0.3 - probability
    return probability, random.random(rows) < truth


def by_group(group, labels, size=0):
    return (np.bincount(group, side, size).astype(float) for side in (labels, ~labels))


@pytest.mark.parametrize("seed", range(12))
def test_auc_and_ks_are_exact_from_rows_and_within_the_stated_error_from_cells(seed):
    probability, labels = sample(seed)
    auc = roc_auc_score(labels, probability)
    ks = stats.ks_2samp(probability[labels], probability[~labels], method="asymp").statistic
    exact = validation.discrimination(*by_group(np.unique(probability, return_inverse=True)[1], labels))
    assert (exact.auc, exact.ks) == pytest.approx((auc, ks), abs=1e-12)
    rough = validation.discrimination(*by_group(cell_of(probability), labels, CELLS))
    assert abs(rough.auc - auc) <= rough.auc_error < 0.1
    assert rough.ks - 1e-12 <= ks <= rough.ks + rough.ks_error + 1e-12


def test_the_interval_is_delongs_from_every_pair():
    probability, labels = sample(3)
    wins = (np.sign(probability[labels, None] - probability[~labels]) + 1) / 2
    variance = sum(wins.mean(axis).var(ddof=1) / wins.shape[1 - axis] for axis in (0, 1))
    found = validation.discrimination(*by_group(np.unique(probability, return_inverse=True)[1], labels))
    assert found.interval == pytest.approx(stats.norm.interval(0.95, wins.mean(), variance**0.5))


def test_holm_steps_down_and_never_falls():
    adjusted = validation.holm(np.array([0.04, 0.01, 0.03, 0.005, 0.9]))
    assert adjusted == pytest.approx([0.09, 0.04, 0.09, 0.025, 0.9])


def test_psi_is_the_symmetric_divergence_and_passes_its_limit_once_in_twenty():
    random, shares = np.random.default_rng(0), np.full(10, 0.1)
    pairs = [(random.multinomial(3000, shares), random.multinomial(800, shares)) for _ in range(2000)]
    before, after = pairs[0]
    divergence = stats.entropy(before, after) + stats.entropy(after, before)
    assert validation.psi_terms(before, after).sum() == pytest.approx(divergence)
    over = [validation.psi_terms(*pair).sum() > validation.psi_by_chance(*pair) for pair in pairs]
    assert np.mean(over) == pytest.approx(0.05, abs=0.015)
