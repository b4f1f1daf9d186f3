from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.special import expit, logit

from calibrant.domain.decision import Action, Adjustment, cheapest_thresholds
from calibrant.domain.rows import WeightedCases
from calibrant.domain.threshold import ThresholdRule
from calibrant.stats.adjustments import cheapest_odds_factor, holding_caps
from tests.support.amounts import BY_AMOUNT, action_costs, realised_costs

ROWS = 200
RULES = [BY_AMOUNT, replace(BY_AMOUNT, review_cost=2), ThresholdRule(10, 30, review_cost=2)]


def drawn(seed, weighted=False):
    random = np.random.default_rng(seed)
    probability = expit(random.normal(-1.5, 2, ROWS))
    weights = random.integers(1, 5, ROWS).astype(float) if weighted else None
    labels = random.random(ROWS) < expit(logit(probability) - 1)
    return WeightedCases(labels, probability, weights, amounts=random.lognormal(3, 1.5, ROWS))


def actions_of(rule, adjustment, cases):
    return cheapest_thresholds(rule, adjustment, cases.amounts).actions(cases.probability)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(
    ("flags", "reviews"), [(10, None), (None, 15), (10, 15), (0, 3), (25, 0), (199, 199)]
)
def test_a_capped_rule_costs_what_the_best_assignment_within_the_caps_does(seed, rule, flags, reviews):
    cases, reviews = drawn(seed), reviews if rule.review_cost else None
    shares = (None if cap is None else (cap + 0.5) / ROWS for cap in (flags, reviews))
    actions = actions_of(rule, holding_caps(rule, Adjustment(), cases, *shares), cases)
    costs = np.minimum(action_costs(rule, cases.probability, cases.amounts), 1e9)
    caps = [ROWS if cap is None else cap for cap in (None, flags, reviews)]
    each_action, each_case = np.kron(np.eye(3), np.ones(ROWS)), np.tile(np.eye(ROWS), 3)
    best = linprog(costs.ravel(), each_action, caps, each_case, np.ones(ROWS))
    assert (np.bincount(actions, minlength=3) <= caps).all()
    assert np.choose(actions, costs).sum() == pytest.approx(best.fun, rel=1e-7)


@pytest.mark.parametrize("seed", range(10))
def test_caps_hold_with_weights_ties_and_a_sweep(seed):
    cases, rule = drawn(seed, weighted=True), RULES[1]
    cases = replace(cases, probability=cases.probability.round(1), amounts=cases.amounts.round(-1))
    actions = actions_of(rule, holding_caps(rule, Adjustment(odds_factor=1.7), cases, 0.05, 0.1), cases)
    shares = np.bincount(actions, cases.weights, minlength=3) / cases.weights.sum()
    assert 0.02 < shares[Action.FLAG] <= 0.05
    assert 0.04 < shares[Action.REVIEW] <= 0.1


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("rule", RULES)
def test_no_factor_on_the_odds_is_cheaper_than_the_sweeps(seed, rule):
    cases = drawn(seed, weighted=True)
    costs = action_costs(rule, cases.labels, cases.amounts)

    def cost(factor):
        return cases.weights @ np.choose(actions_of(rule, Adjustment(factor), cases), costs)

    assert cost(cheapest_odds_factor(rule, cases)) <= min(map(cost, np.geomspace(1e-3, 1e3, 500))) + 1e-9


@pytest.mark.parametrize("rule", RULES[:2])
def test_a_fitted_rule_is_within_two_percent_of_the_best_and_beats_every_single_threshold(rule):
    own, best, single = realised_costs(rule, seed=0, fit_rows=20_000, new_rows=200_000)
    assert own < 1.02 * best
    assert own < single
