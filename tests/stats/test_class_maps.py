import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import log_loss

from calibrant.analysis.fit.calibration import class_calibrator_for
from calibrant.errors import InvalidInput
from tests.support.classes import NAMES, simulate


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_logits_and_probabilities_give_one_map_which_finds_the_temperature(rng):
    truth, labels = simulate(rng, 8000)
    logits = 3 * np.log(truth) + rng.normal(0, 5, (len(truth), 1))
    given = (logits, softmax(logits, axis=1))
    fits = [class_calibrator_for(NAMES, each, labels, method="temperature") for each in given]
    assert [each.bounded for each in fits] == [False, True]
    assert fits[0].classes.temperature == pytest.approx(3, rel=0.05)
    assert fits[0](given[0]) == pytest.approx(fits[1](given[1]), abs=1e-4)
    assert fits[0](given[0]).sum(axis=1) == pytest.approx(1, abs=1e-12)


def test_an_exact_zero_gets_the_probability_that_such_zeros_had(rng):
    truth, labels = simulate(rng, 8000)
    rounded = np.where(truth < 0.05, 0, truth)
    served = class_calibrator_for(NAMES, rounded, labels)(rounded)
    assert served[rounded == 0].mean() == pytest.approx(truth[rounded == 0].mean(), rel=0.25)
    assert log_loss(labels, served) < log_loss(labels, truth) + 0.02


def test_one_class_whose_odds_are_doubled_gets_terms_of_its_own(rng):
    odds = np.array([1, 2, *[1] * 8])
    scores, labels = simulate(rng, 4000, 10, odds=odds)
    fitted = class_calibrator_for(tuple("abcdefghij"), scores, labels)
    truth = softmax(np.log(scores * odds), axis=1)
    assert fitted.method == "vector"
    assert fitted(scores).mean(axis=0) == pytest.approx(truth.mean(axis=0), rel=0.08)


def test_weights_undo_the_undersampling_of_a_class(rng):
    scores, labels = simulate(rng, 12_000)
    kept = (labels != 0) | (rng.random(len(labels)) < 0.2)
    fitted = class_calibrator_for(NAMES, scores[kept], labels[kept], np.where(labels[kept] == 0, 5.0, 1.0))
    assert np.abs(fitted(scores) - scores).mean() < 0.01


def test_rows_without_an_error_do_not_make_it_certain():
    labels = np.arange(60) % 3
    scores = np.eye(3)[labels]
    assert 0.95 < class_calibrator_for(NAMES, scores, labels)(scores).max() < 0.995


def test_a_two_class_method_is_refused(rng):
    with pytest.raises(InvalidInput, match="isotonic is for two classes"):
        class_calibrator_for(NAMES, *simulate(rng, 50), method="isotonic")
