import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logit
from sklearn.calibration import _sigmoid_calibration
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression

from calibrant.stats.calibrators import compare_calibrators, fit_calibrator, log_odds_shift, runs_backwards
from calibrant.stats.splits import deal_folds
from tests.support.forests import REFERENCE, log_losses

RANDOM = np.random.default_rng(0)
SCORES = RANDOM.beta(2, 4, 4000)
LABELS = RANDOM.random(4000) < expit(1.5 * np.log(SCORES) - 0.7 * np.log1p(-SCORES) - 0.5)
PROBES = np.linspace(0.02, 0.9, 50)


def smoothed_regression(terms, labels, intercept=True):
    """scikit-learn takes soft targets as two weighted copies of each row."""
    targets = np.where(labels, (labels.sum() + 1) / (labels.sum() + 2), 1 / ((~labels).sum() + 2))
    model = LogisticRegression(C=np.inf, fit_intercept=intercept, tol=1e-10, solver="newton-cholesky")
    return model.fit(
        np.vstack([terms, terms]), np.repeat([1, 0], len(labels)), np.append(targets, 1 - targets)
    )


@pytest.mark.parametrize(
    ("method", "terms"),
    [
        ("beta", lambda s: np.column_stack([np.log(s), -np.log1p(-s)])),
        ("sigmoid", lambda s: logit(s)[:, None]),
        ("temperature", lambda s: logit(s)[:, None]),
    ],
)
def test_a_smooth_method_equals_scikit_learns_regression(method, terms):
    theirs = smoothed_regression(terms(SCORES), LABELS, intercept=method != "temperature")
    ours = fit_calibrator(method, SCORES, LABELS, bounded=True)
    assert ours(PROBES) == pytest.approx(theirs.predict_proba(terms(PROBES))[:, 1], abs=1e-6)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (-40, 650), (1e-9, 0), (1e200, 0), (1, 1e8)])
def test_sigmoid_on_unbounded_scores_is_platts_whatever_their_unit(scale, offset):
    a, b = _sigmoid_calibration(logit(SCORES), LABELS.astype(int))
    ours = fit_calibrator("sigmoid", offset + scale * logit(SCORES), LABELS, bounded=False)
    assert ours(offset + scale * logit(PROBES)) == pytest.approx(expit(-a * logit(PROBES) - b), abs=1e-5)


def test_isotonic_equals_scikit_learns_with_ties_and_beyond_the_ends():
    scores, probes = SCORES.round(2), np.linspace(0, 1, 333)
    theirs = IsotonicRegression(out_of_bounds="clip").fit(scores, LABELS)
    assert fit_calibrator("isotonic", scores, LABELS, bounded=True)(probes) == pytest.approx(
        theirs.predict(probes)
    )


def test_beta_drops_a_term_that_would_break_the_order():
    labels = np.random.default_rng(1).random(4000) < expit(2 * np.log(SCORES) + 2 * np.log1p(-SCORES) + 2)
    ours = fit_calibrator("beta", SCORES, labels, bounded=True)
    assert ours.b == 0
    assert ours.a == pytest.approx(
        smoothed_regression(np.log(SCORES)[:, None], labels).coef_.item(), abs=1e-5
    )


def test_scores_of_exactly_0_and_1_are_clipped_halfway_to_their_neighbours():
    calibrator = fit_calibrator("beta", np.array([0, 0, 0.01, 0.5, 0.9, 1]), np.arange(6) > 2, bounded=True)
    assert calibrator.clip == pytest.approx((0.005, 0.95))


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.floats(0, 1), st.booleans()), max_size=8),
    st.floats(0, 1),
    st.floats(0, 1),
    st.sampled_from(["beta", "sigmoid", "isotonic", "temperature"]),
)
def test_any_few_rows_give_probabilities(rows, low, high, method):
    scores, labels = map(np.array, zip(*rows, (low, False), (high, True), strict=True))
    probability = fit_calibrator(method, scores, labels, bounded=True)(np.linspace(0, 1, 21))
    assert ((probability >= 0) & (probability <= 1)).all()
    assert method in ("sigmoid", "temperature") or (np.diff(probability) >= -1e-12).all()


def test_the_comparison_is_cross_validated_so_isotonic_cannot_win_by_memory():
    scores, labels = SCORES[:300], LABELS[:300]
    standings = compare_calibrators(
        scores, labels, deal_folds(labels, None, 0), bounded=True, shift=0, weights=None
    )
    order = [each.method for each in standings]
    assert len(order) == 5
    assert order.index("beta") < order.index("isotonic")


def test_the_shift_and_its_error_are_those_of_an_intercept_only_regression():
    shift, error = log_odds_shift(np.full(1000, 0.1), np.arange(1000) < 200)
    assert (shift, error) == pytest.approx((logit(0.2) - logit(0.1), (1 / 200 + 1 / 800) ** 0.5))


def test_only_clearly_reversed_scores_run_backwards():
    assert runs_backwards(1 - SCORES, LABELS)
    assert not runs_backwards(SCORES, LABELS)
    assert not runs_backwards(np.array([0.9, 0.1]), np.array([False, True]))


def test_beta_levels_off_where_the_risk_does():
    random = np.random.default_rng(2)
    scores = expit(random.normal(-5, 2, 40_000))
    calibrator = fit_calibrator("beta", scores, random.random(40_000) < 0.01 + 0.9 * scores, bounded=True)
    assert calibrator(np.array([1e-5, 1e-3, 0.2])) == pytest.approx([0.01, 0.0109, 0.19], rel=0.2)


@pytest.mark.parametrize("noise", [0, 0.01])
def test_on_a_balanced_forest_the_default_is_no_worse_than_scikit_learns_sigmoid(noise):
    runs = [log_losses(seed, rows=3000, noise=noise) for seed in range(3)]
    assert np.mean([run["beta"] for run in runs]) <= np.mean([run[REFERENCE] for run in runs])
