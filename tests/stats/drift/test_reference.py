import math

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from calibrant.domain.cells import MID_LOGITS, cell_of
from calibrant.domain.times import DAY
from calibrant.stats.drift.reference import cell_band, fit_reference


def sample(rng, rows, mean=-2.5):
    probability = expit(rng.normal(mean, 1.5, rows))
    return probability, rng.random(rows) < probability


def test_the_band_is_two_standard_errors_of_a_refitted_calibrator():
    rng, at = np.random.default_rng(0), cell_of(np.array([0.01, 0.15, 0.6]))
    errors = []
    for _ in range(200):
        probability, labels = sample(rng, 1000)
        fitted = LogisticRegression(C=1e6).fit(logit(probability)[:, None], labels)
        errors.append(fitted.decision_function(MID_LOGITS[at, None]) - MID_LOGITS[at])
    band = cell_band(fit_reference(probability, labels), tolerance=1.0)
    assert band[at] == pytest.approx(2 * np.std(errors, axis=0), rel=0.15)


def test_a_large_fit_leaves_only_the_tolerance():
    band = cell_band(fit_reference(*sample(np.random.default_rng(1), 500_000)), 1.2)
    assert band == pytest.approx(math.log(1.2))


def test_weights_restore_the_base_rate_but_add_no_information():
    rng = np.random.default_rng(2)
    probability, labels = sample(rng, 200_000, mean=-5)
    kept = labels | (rng.random(len(labels)) < 0.02)
    weights = np.where(labels[kept], 1.0, 50.0)
    whole = fit_reference(probability, labels)
    sampled, rescaled = (fit_reference(probability[kept], labels[kept], None, k * weights) for k in (1, 1e3))

    assert sampled.base_rate == pytest.approx(whole.base_rate, rel=0.05)
    assert sampled.rows <= kept.sum()
    assert whole.weight / 10 < sampled.weight < min(whole.weight, kept.sum() / 4)
    assert sampled.spread < whole.spread
    assert (rescaled.rows, rescaled.weight) == pytest.approx((sampled.rows, sampled.weight))


def test_the_last_days_residuals_are_kept_in_time_order():
    days = np.random.default_rng(3).permutation(np.repeat(np.arange(200), 100))
    reference = fit_reference(np.full(len(days), 0.5), days == 199, days * DAY)
    assert reference.calibration_residuals == pytest.approx([-10] * 120 + [10])
    assert reference.daily_share == pytest.approx(1 / 200)


@pytest.mark.parametrize("probability", [[0.0, 1.0], [0.3, 0.3], [1.0, 0.0]])
def test_degenerate_scores_give_a_finite_band(probability):
    reference = fit_reference(np.array(probability), np.array([False, True]), np.array([0, DAY]))
    assert np.isfinite(cell_band(reference, 1.2)).all()
    assert np.isfinite(reference.calibration_residuals).all()
