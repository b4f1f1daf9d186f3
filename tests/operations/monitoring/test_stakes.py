"""Reports on a model that holds cases out, goes by amount or reviews, against the rows themselves."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import binomtest
from sklearn.metrics import brier_score_loss, log_loss

from calibrant.domain.model import Policy
from calibrant.domain.times import DAY
from calibrant.operations.monitoring.decisions import explain_holdout
from calibrant.operations.monitoring.reports import read_history, read_reliability, read_thresholds
from calibrant.schemas.history import HistoryQuery
from calibrant.schemas.reliability import ReliabilityQuery
from calibrant.schemas.thresholds import ThresholdsQuery
from tests.support.answers import BY_AMOUNT, FIXED, amounts_for, answer, block
from tests.support.databases import on_both
from tests.support.models import store_model
from tests.support.traffic import codes, draw, health_of, label


def with_share(served, share):
    return replace(served, model=replace(served.model, policy=replace(served.model.policy, holdout=share)))


def cost_by_amount(labels, amounts, flagged, reviewed=False):
    return np.where(reviewed, 3, np.where(flagged, 6 * (1 - labels), amounts * labels)).mean()


def holds(interval, truth):
    return interval[0] <= truth <= interval[1]


def test_a_hold_out_speaks_for_all_traffic_across_a_change_of_its_share(database):
    served = store_model(database, rule=FIXED, policy=Policy(holdout=0.15, label_maturity=0))
    before, after = draw(10, 200, centre=-1.5), draw(10, 200, centre=-1.5, first_day=10, seed=1)
    risen = np.random.default_rng(0).random(2000) < expit(logit(after.scores) + np.log(6))
    after.labels = np.where(after.scores >= 0.25, risen, after.labels)
    parts = block(database, with_share(served, 0.8), before), block(database, served, after)
    flagged, held_out = (
        np.concatenate([getattr(p, name) for p in parts]) for name in ("flagged", "held_out")
    )
    labels, scores = np.append(before.labels, after.labels), np.append(before.scores, after.scores)

    health, decisions = health_of(database), read_reliability(database, ReliabilityQuery()).decisions

    assert holds(health.base_rate.interval, labels.mean())
    pooled = (labels[~flagged].sum() + flagged.sum() * labels[held_out].mean()) / len(labels)
    assert not holds(health.base_rate.interval, pooled)
    assert holds(decisions.recall_interval, flagged[labels].mean())
    assert holds(decisions.cost_interval, np.where(flagged, ~labels, 3 * labels).mean())
    assert (decisions.flagged, health.actions.held_out) == (flagged.sum(), held_out.sum())
    assert sum(dict(health.actions).values()) == 4000
    assert health.as_served.recall == decisions.recall
    monthly = 0.15 * (4 * scores[flagged] - 1).sum() * 30 / 20
    assert health.holdout.expected_cost_per_month == pytest.approx(monthly)
    realised = 0.15 * (4 * labels[flagged] - 1).sum() * 30 / 20
    assert health.holdout.realised_cost_per_month == pytest.approx(realised, rel=0.2)
    assert f"cost {monthly:,.0f} a month" in explain_holdout(database, "m")


def test_under_a_hold_out_the_history_and_the_scores_speak_for_all_traffic(database):
    served = store_model(database, rule=FIXED, policy=Policy(holdout=0.06, label_maturity=0))
    batch = draw(10, 300, centre=-1.5)
    found = block(database, served, batch)

    periods, metrics = read_history(database, HistoryQuery()).periods, health_of(database).metrics

    days = [batch.times // DAY == day for day in np.unique(batch.times // DAY)]
    assert [each.base_rate.predicted for each in periods] == pytest.approx(
        [batch.scores[day].mean() for day in days]
    )
    assert np.mean([each.base_rate.observed for each in periods]) == pytest.approx(
        batch.labels.mean(), abs=0.04
    )
    weights = np.where(found.flagged, found.held_out * found.flagged.sum() / found.held_out.sum(), 1)
    assert (metrics.brier, metrics.log_loss) == pytest.approx(
        [score(batch.labels, batch.scores, sample_weight=weights) for score in (brier_score_loss, log_loss)]
    )


def test_a_large_blocked_case_widens_the_interval_of_the_loss(database):
    served = store_model(database, rule=FIXED, policy=Policy(holdout=0.15, label_maturity=0))
    batch = draw(5, 100, centre=-1.5)
    batch.scores[0], amounts = 0.5, np.append(1e6, amounts_for(batch)[1:])
    assert not block(database, served, batch, amounts).held_out[0]

    assert holds(health_of(database).money.labelled.interval, amounts @ batch.labels)


def test_an_error_among_the_flagged_alone_is_drift_even_once_the_hold_out_is_off(database):
    served = store_model(database, rule=FIXED, policy=Policy(label_maturity=0))
    batch = draw(10, 300, centre=-1.5)
    batch.labels |= (batch.scores >= 0.25) & (np.random.default_rng(0).random(3000) < 0.6)
    found = block(database, with_share(served, 0.07), batch)

    health = health_of(database)

    assert (health.status, health.holdout) == ("drift", None)
    assert "flagged cases scored" in health.summary
    assert health.drift.labelled <= found.held_out.sum()


@pytest.mark.parametrize("flagged_are_treated", [False, True])
@pytest.mark.parametrize("missing_label", ["ignore", "negative"])
def test_blocked_cases_are_neither_awaited_nor_negatives(database, flagged_are_treated, missing_label):
    maturity = DAY if missing_label == "negative" else None
    policy = Policy(1.2, maturity, missing_label, flagged_are_treated, stale_after=9999 * DAY, holdout=0.2)
    served, batch = store_model(database, rule=FIXED, policy=policy), draw(10, 100, centre=-1.8)
    found = answer(database, served, batch)
    untreated = ~found.flagged | found.held_out
    label(database, served, batch[untreated & (batch.labels | (missing_label == "ignore"))])

    health = health_of(database)

    assert not {"miscalibrated", "suspected", "one_class_reported", "labels_immature"} & set(codes(health))
    assert (health.counts.labelled, health.counts.treated) == (untreated.sum(), (~untreated).sum())
    reported = 1 if missing_label == "ignore" else batch.labels[untreated].mean()
    assert (health.labels.coverage, health.labels.unchecked) == (pytest.approx(reported), 0)
    seen = health.among_flagged
    assert (seen.labelled, seen.observed) == (found.held_out.sum(), batch.labels[found.held_out].sum())
    assert holds(health.base_rate.interval, batch.labels.mean())


def test_a_hold_out_with_no_traffic_says_when_its_cost_will_show(database):
    store_model(database, policy=Policy(holdout=0.05))
    assert explain_holdout(database, "m").endswith("once cases have been flagged.")


def test_with_every_label_the_intervals_are_clopper_and_pearsons(database):
    served, batch = store_model(database, rule=FIXED), draw(5, 100)
    found = answer(database, served, batch)
    label(database, served, batch)

    reply = read_reliability(database, ReliabilityQuery())

    positives, caught = int(batch.labels.sum()), int(batch.labels[found.flagged].sum())
    assert reply.base_rate.interval == pytest.approx(tuple(binomtest(positives, 500).proportion_ci()))
    assert reply.decisions.recall_interval == pytest.approx(
        tuple(binomtest(caught, positives).proportion_ci())
    )
    assert (reply.actions, reply.money, reply.holdout) == (None, None, None)


@on_both
def test_a_rule_by_amount_is_priced_as_it_decides_beside_single_thresholds(database):
    served, batch = store_model(database, rule=BY_AMOUNT), draw(10, 100, centre=-1.8)
    amounts, scores, labels = amounts_for(batch), batch.scores, batch.labels
    found = answer(database, served, batch, amounts)
    label(database, served, batch)

    reply, view = (
        read_reliability(database, ReliabilityQuery()),
        read_thresholds(database, ThresholdsQuery(threshold=0.3)),
    )

    decisions, loss = reply.decisions, reply.money.labelled
    assert (decisions.flagged, decisions.reviewed) == (found.flagged.sum(), found.reviewed.sum())
    assert decisions.cost_per_case == pytest.approx(
        cost_by_amount(labels, amounts, found.flagged, found.reviewed)
    )
    assert decisions.recall == pytest.approx((found.flagged | found.reviewed)[labels].mean())
    assert (loss.expected, loss.realised) == pytest.approx((scores @ amounts, labels @ amounts))
    assert view.current.realised.cost_per_case == decisions.cost_per_case
    for row in view.thresholds:
        flagged = scores >= row.threshold
        assert row.realised.cost_per_case == pytest.approx(cost_by_amount(labels, amounts, flagged))
        assert row.expected.cost_per_case == pytest.approx(cost_by_amount(scores, amounts, flagged))
    assert view.requested in view.thresholds

    unreviewed = np.sort(np.minimum(scores * amounts, 6 * (1 - scores)))[::-1]
    assert [team.is_current for team in view.review_teams] == [False, False, True, False, False]
    for team in view.review_teams:
        reviews = round(team.reviews_per_day * view.days)
        assert team.cost_per_day == pytest.approx((3 * reviews + unreviewed[reviews:].sum()) / view.days)


@on_both
def test_cases_that_another_rule_served_are_decided_again(database):
    policy = Policy(holdout=0.5, label_maturity=0)
    batch, first = draw(10, 100, centre=-1.8), np.arange(1000) < 600
    amounts = amounts_for(batch)
    block(database, store_model(database, rule=FIXED, policy=policy), batch[first], amounts[first])
    served = store_model(database, rule=BY_AMOUNT, probabilities_of=1)
    block(database, served, batch[~first], amounts[~first])

    view = read_thresholds(database, ThresholdsQuery(threshold=0.41))

    cheapest = np.argmin([batch.scores * amounts, 6 * (1 - batch.scores), np.full(1000, 3)], axis=0)
    assert (view.current.flagged, view.current.reviewed) == ((cheapest == 1).sum(), (cheapest == 2).sum())
    truth = cost_by_amount(batch.labels, amounts, cheapest == 1, cheapest == 2)
    assert view.current.realised.cost_per_case == pytest.approx(truth, rel=0.1)
    truth = cost_by_amount(batch.labels, amounts, batch.scores >= 0.41)
    assert view.requested.realised.cost_per_case == pytest.approx(truth, rel=0.1)


@pytest.mark.parametrize(("cap", "over"), [(10, True), (60, False)])
def test_more_reviews_than_the_cap_are_over_capacity(database, cap, over):
    served, batch = (
        store_model(database, rule=replace(BY_AMOUNT, max_reviews_per_day=cap)),
        draw(7, 100, centre=-1.8),
    )
    answer(database, served, batch, amounts_for(batch))

    commands = [reason.command for reason in health_of(database).reasons if reason.code == "over_capacity"]

    options = "--fp-cost 6 --fn-cost 0 --fn-cost-per-amount 1 --review-cost 3 --max-reviews-per-day 10"
    assert commands == [f"calibrant threshold m {options}"] * over


@pytest.mark.parametrize("odds", [1, 4])
def test_large_cases_that_are_riskier_than_scored_are_wrong_by_money(database, odds):
    served, batch = store_model(database, rule=FIXED), draw(10, 300, centre=-1.8)
    amounts = amounts_for(batch)
    factor = np.where(amounts > np.quantile(amounts, 0.75), odds, odds**-0.5)
    batch.labels = np.random.default_rng(0).random(3000) < expit(logit(batch.scores) + np.log(factor))
    answer(database, served, batch, amounts)
    label(database, served, batch)

    found = {reason.code: reason.detail for reason in health_of(database).reasons}

    assert "miscalibrated" not in found
    assert ("too low for large amounts" in found.get("wrong_by_money", "")) == (odds > 1)
