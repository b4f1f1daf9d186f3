import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from calibrant.domain.cells import CELLS, cell_of
from calibrant.domain.correction import Correction, uncorrected
from calibrant.stats.tracking import DailyLabels, Filters, limited_step
from tests.support.tracking import daily_labels, first_days, simulated

corrections = st.builds(Correction, st.floats(-4, 4), st.floats(-0.8, 2))


def test_a_lasting_error_is_found_as_a_logistic_regression_finds_it():
    rng = np.random.default_rng(0)
    day, log_odds = np.repeat(np.arange(80), 1000), rng.normal(-2, 1.2, 80_000)
    label = rng.random(len(day)) < expit(0.2 + 0.7 * log_odds)
    forecast = Filters().forecast(daily_labels(day, expit(log_odds), label), 80)
    theirs = LogisticRegression(C=1e6).fit(log_odds[:, None], label)
    asked = np.array([-4.0, -2.0, 0.0])
    assert logit(forecast.correction(expit(asked))) == pytest.approx(
        theirs.decision_function(asked[:, None]), abs=0.1
    )
    assert forecast.belief_in_fit < 0.01


def test_remembered_work_changes_no_answer_even_when_old_labels_change():
    stream = simulated("Random walk, sd 0.05 a day", 0, days=40)
    labels, filters = daily_labels(stream.day, stream.probability, stream.label), Filters()
    corrected = daily_labels(stream.day, stream.probability, stream.label & (stream.day != 12))
    for each in (first_days(labels, 20), labels, corrected, first_days(labels, 5)):
        assert filters.forecast(each, 45) == Filters().forecast(each, 45)


def test_a_shift_that_is_receding_is_not_served_a_month_later():
    stream = simulated("A season of 182 days, 0.5 high", 0, days=75)
    labels, filters = daily_labels(stream.day, stream.probability, stream.label), Filters()
    tomorrow, later = (filters.forecast(labels, today) for today in (75, 105))
    assert tomorrow.scale.odds_ratio(tomorrow.correction) > 1.15
    assert later.scale.odds_ratio(later.correction) < 1.05


@pytest.mark.parametrize("probability", [0.0, 1e-7, 0.3, 1.0])
def test_constant_scores_and_huge_days_give_a_finite_correction(probability):
    labelled = np.zeros((10, CELLS))
    labelled[:, cell_of(np.array(probability))] = 1e7
    labels = DailyLabels(np.arange(10), labelled, 0.1 * labelled, probability * labelled)
    correction = Filters().forecast(labels, 10).correction
    assert np.isfinite([correction.level, correction.tilt]).all()
    if probability == 0.3:
        assert correction(np.array(0.3)) == pytest.approx(0.1, abs=0.01)


@given(corrections, corrections, st.floats(-12, 12))
def test_a_step_moves_no_odds_by_more_than_two_and_keeps_the_order(current, target, centre):
    log_odds, step = np.linspace(-30, 30, 121), limited_step(current, target, centre)
    assert np.abs(step.shift(log_odds) - current.shift(log_odds)).max() <= np.log(2)
    assert (np.diff(log_odds + step.shift(log_odds)) > 0).all()


@given(corrections)
def test_a_correction_can_be_taken_out_again(correction):
    probability = np.array([0, 1e-9, 1e-4, 0.02, 0.5, 0.9, 1])
    restored = uncorrected(correction(probability), correction.level, correction.tilt)
    assert restored == pytest.approx(probability, rel=1e-6)
