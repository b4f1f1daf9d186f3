import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import ttest_rel
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score

from calibrant.analysis.gate.checks import (
    Outcomes,
    compare_costs,
    compare_ece,
    compare_means,
    compare_probabilities,
)
from calibrant.domain.decision import Choice
from calibrant.domain.threshold import ThresholdRule
from calibrant.operations.registry.options import gate_limits
from calibrant.settings import Settings
from tests.support.gate_simulation import (
    BLOCKING_COSTS,
    CANDIDATES,
    blocking_candidates,
    pass_rates,
    refusal_rates,
)

LIMITS = gate_limits(Settings())
RANDOM = np.random.default_rng(0)
SIGNALS = RANDOM.normal(0, 1, (2, 20_000))
TRUTH = expit(-4.8 + SIGNALS.sum(axis=0))
LABELS = RANDOM.random(20_000) < TRUTH


def checks_of(baseline, candidate, labels=LABELS):
    return {check.name: check for check in compare_probabilities(baseline, candidate, labels, LIMITS)}


def test_good_candidates_pass_and_bad_ones_fail_with_400_positives_at_2_percent():
    rates = refusal_rates(runs=40, seed=0)
    same, another, *bad = CANDIDATES
    assert max(rates[same], rates[another]) <= 0.05
    assert min(rates[name] for name in bad) >= 0.95


@pytest.mark.parametrize("holdout", [0, 0.05])
def test_with_flagged_cases_blocked_costly_candidates_fail_and_a_holdout_passes_a_good_one(holdout):
    candidates = blocking_candidates(BLOCKING_COSTS, rows=100_000)
    rates = pass_rates(3, 0, candidates, rows=100_000, holdout=holdout, costs=BLOCKING_COSTS)
    assert [rates[name] for name, (*_, cost) in candidates.items() if cost > 1.24] == [0] * 4
    assert rates["A slightly higher threshold"] == 1
    assert (rates["Another model, equally good"] > 0.5) == (holdout > 0)


def test_weights_give_scikit_learns_values_and_a_z_that_knows_how_few_the_labels_are():
    kept = (TRUTH < 0.05) | (np.arange(len(TRUTH)) % 20 == 0)
    weights, candidate = np.where(TRUTH < 0.05, 1.0, 20.0)[kept], TRUTH[kept] ** 0.8
    _, brier, *_ = compare_probabilities(TRUTH[kept], candidate, LABELS[kept], LIMITS, weights)
    assert brier.candidate == pytest.approx(brier_score_loss(LABELS[kept], candidate, sample_weight=weights))
    difference = (candidate - LABELS[kept]) ** 2 - (TRUTH[kept] - LABELS[kept]) ** 2
    resamples = np.random.default_rng(0).integers(0, kept.sum(), (300, kept.sum()))
    spread = np.average(difference[resamples], weights=weights[resamples], axis=1).std()
    assert brier.z == pytest.approx((brier.candidate - brier.baseline) / spread, rel=0.15)


def test_better_ranking_excuses_nothing():
    baseline, candidate = expit(-4.35 + SIGNALS[0]), expit(logit(TRUTH) - np.log(2))
    assert roc_auc_score(LABELS, candidate) > roc_auc_score(LABELS, baseline) + 0.05
    checks = checks_of(baseline, candidate)
    assert (checks["ece"].status, checks["shift"].status) == ("passed", "failed")


def test_values_and_z_equal_scikit_learns_and_scipys():
    candidate = TRUTH**0.8
    checks = checks_of(TRUTH, candidate)
    assert checks["brier"].candidate == pytest.approx(brier_score_loss(LABELS, candidate))
    assert checks["log_loss"].limit == pytest.approx(1.02 * log_loss(LABELS, TRUTH))
    paired = ttest_rel((candidate - LABELS) ** 2, (TRUTH - LABELS) ** 2)
    assert checks["brier"].z == pytest.approx(paired.statistic)


def test_a_loss_that_chance_explains_passes():
    check = checks_of(np.array([0.6, 0.4, 0.6]), np.array([0.3, 0.3, 0.7]), np.array([True, False, True]))[
        "brier"
    ]
    assert check.candidate > check.limit
    assert check.status == "passed"


def test_a_shift_passes_if_the_baselines_is_larger():
    assert checks_of(TRUTH / 4, TRUTH / 2)["shift"].status == "passed"
    assert checks_of(TRUTH / 2, TRUTH / 4)["shift"].status == "failed"


def test_a_probability_equal_to_the_threshold_is_flagged():
    probability, labels = np.full(10, 0.25), np.zeros(10, bool)
    rule, amounts = ThresholdRule(2, 5), np.zeros(10)
    actions = (Choice(rule, threshold).actions(probability, amounts) for threshold in (0.26, 0.25))
    check = compare_costs(*actions, Outcomes.of(labels), rule.prices(amounts), LIMITS)
    assert (check.baseline, check.candidate, check.status) == (0, 2, "failed")


def test_a_value_exactly_at_its_limit_passes():
    assert compare_ece(0.12, 0.14, LIMITS).status == "passed"
    assert compare_means("brier", 0.7, 0.735, 0.05).status == "passed"
    assert compare_ece(0.12, 0.1401, LIMITS).status == "failed"
