"""What is answered with amounts, a review cost, a hold-out or a shadow version."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binomtest

from calibrant.domain.decision import Action, Adjustment, cheapest_thresholds
from calibrant.domain.model import Policy
from calibrant.domain.threshold import ThresholdRule
from calibrant.errors import Conflict, InvalidInput
from calibrant.operations.predictions.predict import predict
from calibrant.operations.predictions.stored import get_prediction
from calibrant.operations.registry.serving import load_served
from calibrant.schemas.predictions import PredictItem
from tests.support.databases import on_both
from tests.support.models import store_model, store_shadow

BY_AMOUNT = ThresholdRule(fp_cost=5, fn_cost=0, fn_cost_per_amount=1)
PLAIN_FIELDS = {"id", "model", "version", "probability", "threshold", "decision", "predicted_at", "warnings"}


@pytest.mark.parametrize("seed", range(20))
def test_the_action_is_the_cheapest_of_the_three(seed):
    random = np.random.default_rng(seed)
    fp, fn, per_fp, per_fn, review = random.lognormal(0, 1.5, 5) * (random.random(5) < 0.8)
    rule = ThresholdRule(
        fp, fn, fp_cost_per_amount=per_fp, fn_cost_per_amount=per_fn, review_cost=review or None
    )
    adjustment = Adjustment(*((1, 0, 0) if seed % 2 else random.lognormal(0, 1, 3)))
    served, amounts = random.random(5000), random.lognormal(0, 2, 5000)
    true = served * adjustment.odds_factor / (1 - served + served * adjustment.odds_factor)
    costs = np.empty((3, 5000))
    costs[Action.PASS] = true * (fn + per_fn * amounts)
    costs[Action.FLAG] = (1 - true) * (fp + per_fp * amounts) + adjustment.flag_charge
    costs[Action.REVIEW] = review + adjustment.review_charge if review else np.inf
    actions = cheapest_thresholds(rule, adjustment, amounts).actions(served)
    np.testing.assert_allclose(np.choose(actions, costs), costs.min(axis=0), rtol=1e-12)


def test_a_model_that_uses_none_of_it_answers_with_the_plain_fields(database):
    (answer,) = predict(database, store_model(database), [PredictItem(score=0.5, shadow_score=0.1)])
    assert answer.keys() == PLAIN_FIELDS


@on_both
def test_each_case_has_the_threshold_of_its_amount_and_keeps_it(database):
    served = store_model(database, rule=replace(BY_AMOUNT, review_cost=2))
    items = [PredictItem(id=n, score=0.1, amount=amount) for n, amount in enumerate((0, 3, 15, 95))]
    items.append(PredictItem(id=4, score=0.7, amount=95))
    answers = predict(database, served, items)
    assert [each["threshold"] for each in answers] == pytest.approx([1, 5 / 8, 0.6, 0.6, 0.6])
    assert [each["review"] for each in answers] == [False, False, False, True, False]
    assert [each["decision"] for each in answers] == [False, False, False, False, True]
    assert answers[3]["expected_loss"] == pytest.approx(9.5)
    for answer, again in zip(answers, predict(database, store_model(database), items), strict=True):
        assert again | {"warnings": []} == answer
        assert answer.items() <= dict(get_prediction(database, "m", answer["id"])).items()
    with pytest.raises(Conflict):
        predict(database, served, [PredictItem(id=3, score=0.1, amount=96)])


def test_a_rule_that_needs_an_amount_refuses_a_case_without_one(database):
    with pytest.raises(InvalidInput, match="send the amount") as refusal:
        predict(database, store_model(database, rule=BY_AMOUNT), [PredictItem(score=0.1)])
    assert refusal.value.errors[0].pointer == "/amount"


@pytest.mark.parametrize("amount", [-1, float("nan"), float("inf"), 1e13, True, "many"])
def test_an_amount_must_be_a_finite_number_of_at_least_zero(amount):
    with pytest.raises(ValueError, match="amount"):
        PredictItem(score=0.1, amount=amount)


def test_the_holdout_lets_its_share_of_the_flags_through_by_a_secret_draw(database):
    items = [PredictItem(id=n, score=0.9 if n % 2 else 0.1) for n in range(4000)]
    drawn = []
    for name in ("one", "other"):
        answers = predict(database, store_model(database, name, policy=Policy(holdout=0.1)), items)
        assert not any(each["holdout"] or each["decision"] for each in answers[::2])
        assert all(each["holdout"] != each["decision"] for each in answers[1::2])
        drawn.append([each["holdout"] for each in answers])
        assert binomtest(sum(drawn[-1]), 2000, 0.1).pvalue > 1e-6
    assert drawn[0] != drawn[1]
    retried = predict(database, store_model(database, "one", policy=Policy(holdout=0.5)), items)
    assert [each["holdout"] for each in retried] == drawn[0]


@pytest.mark.parametrize("shadow_score", [0.05, None, 7, "broken", float("nan")])
def test_a_shadow_never_changes_or_fails_an_answer(database, shadow_score):
    store_model(database)
    store_shadow(database)
    item = PredictItem(id="a", score=0.5, shadow_score=shadow_score)
    (answer,) = predict(database, load_served(database, "m"), [item])
    assert answer.keys() == PLAIN_FIELDS
    assert (answer["version"], answer["probability"], answer["decision"]) == (1, 0.5, True)
    shadow = get_prediction(database, "m", "a").shadow
    assert (shadow and (shadow.version, shadow.probability, shadow.decision)) == (
        (2, 0.05, False) if shadow_score == 0.05 else None
    )
