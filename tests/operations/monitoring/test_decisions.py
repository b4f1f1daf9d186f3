import pytest
from sklearn.metrics import precision_score, recall_score

from calibrant.domain.model import Policy
from calibrant.domain.threshold import ThresholdRule
from calibrant.domain.times import DAY
from calibrant.operations.monitoring import decisions
from calibrant.operations.monitoring.reports import read_reliability, read_thresholds
from calibrant.schemas.reliability import ReliabilityQuery
from calibrant.schemas.thresholds import ThresholdsQuery
from tests.support.blocking import block, true_cost
from tests.support.databases import on_both
from tests.support.models import store_model
from tests.support.traffic import START, day, draw, health_of, label, score, send


def stored(database, threshold=0.22, fields=None, **policy):
    policy = Policy(**{"label_maturity": 0} | policy)
    return store_model(database, threshold=threshold, rule=ThresholdRule(1, 4), policy=policy, **fields or {})


def read(database, **query):
    return read_reliability(database, ReliabilityQuery(**query))


def sweep(database, **query):
    return read_thresholds(database, ThresholdsQuery(**query))


@pytest.mark.parametrize("how", ["reported", "silent", "marked"])
def test_blocked_cases_leave_no_realised_recall_or_cost_but_the_expected_ones(database, how):
    batch = draw(10, 400)
    blocked = block(database, stored(database, flagged_are_treated=how == "reported"), batch, how=how)
    reply = read(database)
    found = reply.decisions
    assert (found.recall, found.cost_per_case, found.false_positives) == (None, None, None)
    assert found.false_negatives == batch.labels[~blocked].sum()
    assert f"The flagged cases ({blocked.mean():.1%} of the mature ones)" in found.reason
    assert found.expected.cost_per_case == pytest.approx(true_cost(batch, blocked), rel=0.1)
    assert reply.base_rate.unchecked == pytest.approx(blocked.mean())

    rows = sweep(database, threshold=0.9)
    assert (rows.reason, rows.requested.realised) == (found.reason, None)
    assert not any(row.realised and row.realised.cost_per_case is not None for row in rows.thresholds)


@pytest.mark.parametrize("how", ["silent", "marked"])
def test_a_teams_own_holdout_is_weighted_to_all_traffic(database, how):
    batch = draw(10, 1500, centre=-2, odds=1.5)
    block(database, stored(database), batch, holdout=0.05, how=how)
    reply, flagged = read(database), batch.scores >= 0.22
    found = reply.decisions
    assert (found.weighted, found.reason, reply.base_rate.weighted) == (True, None, True)
    assert found.recall == pytest.approx(recall_score(batch.labels, flagged), abs=0.05)
    assert found.cost_per_case == pytest.approx(true_cost(batch, flagged), rel=0.05)
    assert reply.base_rate.observed == pytest.approx(batch.labels.mean(), rel=0.1)
    assert reply.base_rate.predicted == pytest.approx(batch.scores.mean(), rel=0.02)
    rows = sweep(database, threshold=0.45)
    assert rows.current.realised.cost_per_case == found.cost_per_case
    assert rows.requested.realised.cost_per_case == pytest.approx(
        true_cost(batch, batch.scores >= 0.45), rel=0.1
    )


def test_labels_of_flagged_cases_alone_give_precision_down_to_the_threshold(database):
    served, batch = stored(database), draw(10, 400)
    score(database, served, batch)
    label(database, served, batch[batch.scores >= 0.22])
    rows = sweep(database, threshold=0.1)
    realised = rows.current.realised
    assert realised.precision == pytest.approx(precision_score(batch.labels, batch.scores >= 0.22))
    assert (realised.recall, realised.false_negatives, rows.requested.realised) == (None, None, None)
    assert "The unflagged cases" in rows.reason


def test_immature_cases_are_not_missing_labels(database):
    served = stored(database, label_maturity=10 * DAY)
    old = send(database, served, draw(10, 200))
    young = draw(10, 200, first_day=10, centre=-1)
    block(database, served, young)
    found = read(database, as_of=day(20), since=day(0)).decisions
    assert not found.weighted
    assert found.cost_per_case == pytest.approx(true_cost(old, old.scores >= 0.22))


@on_both
def test_the_labels_of_a_side_that_is_no_fair_sample_are_left_out(database):
    served, batch = stored(database), draw(10, 300)
    flagged = batch.scores >= 0.22
    score(database, served, batch)
    label(database, served, batch[flagged | batch.labels])
    reply = read(database, bins=7)
    binned = sum(each.count for each in reply.bins)
    assert reply.counts.labelled == reply.ranked_rows == binned == flagged.sum()
    assert reply.decisions.false_negatives is None


@on_both
def test_after_a_change_of_threshold_the_figures_are_those_of_the_new_one(database, monkeypatch):
    batch = draw(10, 300, centre=-1.5)
    send(database, stored(database), batch[batch.times < START + 8 * DAY])
    send(database, stored(database, 0.37, {"probabilities_of": 1}), batch[batch.times >= START + 8 * DAY])
    found, flagged = read(database).decisions, batch.scores >= 0.37
    assert (found.threshold, found.flagged, found.among_flagged.labelled) == (0.37, *[flagged.sum()] * 2)
    assert found.cost_per_case == pytest.approx(true_cost(batch, flagged))
    assert found.among_flagged.expected == pytest.approx(batch.scores[flagged].sum())

    def in_health():
        return health_of(database).among_flagged

    assert (in_health().labelled, in_health().observed) == (flagged.sum(), batch.labels[flagged].sum())
    monkeypatch.setattr(decisions, "_MOST_ROWS", 1000)
    assert in_health().labelled == pytest.approx(flagged.sum(), rel=0.05)
