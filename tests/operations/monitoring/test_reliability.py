from datetime import timedelta

import numpy as np
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve

from calibrant.domain.model import Policy
from calibrant.domain.threshold import ThresholdRule
from calibrant.domain.times import DAY, HOUR, to_micros
from calibrant.operations.monitoring import reports
from calibrant.schemas.reliability import ReliabilityQuery
from tests.support.databases import on_both
from tests.support.models import store_model
from tests.support.traffic import START, batch_of, day, draw, label, score, send


def read(database, **query):
    return reports.read_reliability(database, ReliabilityQuery(**query))


@on_both
def test_every_kind_of_window_equals_scikit_learn_on_its_rows(database):
    served = store_model(database, rule=ThresholdRule(1, 3))
    europe = send(database, served, draw(40, 30, odds=1.5, seed=1), {"region": "eu"})
    others = send(database, served, draw(40, 30, seed=2))
    p, y, t = (np.append(getattr(europe, n), getattr(others, n)) for n in ("scores", "labels", "times"))
    since, until, as_of = day(3.31), day(17.77), day(25.52)
    newest_then = t[t < to_micros(as_of)].max()
    for query, rows in [
        ({}, t > t.max() - 30 * DAY),
        ({"window": "130h", "bins": 5}, t > t.max() - 130 * HOUR),
        ({"last": 777, "bins": 10}, t >= np.sort(t)[-777]),
        ({"last": 99_999, "strategy": "quantile", "bins": 8}, t > 0),
        ({"since": since, "until": until}, (t >= to_micros(since)) & (t < to_micros(until))),
        ({"as_of": as_of, "window": "1w"}, (t <= newest_then) & (t > newest_then - 7 * DAY)),
        ({"segment": "region=eu", "since": since}, (np.arange(len(t)) < 1200) & (t >= to_micros(since))),
    ]:
        reply, scores, labels = read(database, **query), p[rows], y[rows]
        observed, predicted = calibration_curve(
            labels, scores, n_bins=query.get("bins", 15), strategy=query.get("strategy", "uniform")
        )
        used = [each for each in reply.bins if each.count]
        _, false_positives, false_negatives, _ = metrics.confusion_matrix(labels, scores >= 0.25).ravel()
        assert (reply.counts.predictions, reply.counts.labelled, reply.ranked_rows) == (rows.sum(),) * 3
        for ours, theirs in [
            ([each.observed_rate for each in used], observed),
            ([each.mean_probability for each in used], predicted),
            (reply.metrics.ece, np.average(abs(observed - predicted), weights=[b.count for b in used])),
            (reply.metrics.brier, metrics.brier_score_loss(labels, scores)),
            (reply.metrics.log_loss, metrics.log_loss(labels, scores)),
            (reply.metrics.roc_auc, metrics.roc_auc_score(labels, scores)),
            (reply.metrics.average_precision, metrics.average_precision_score(labels, scores)),
            (reply.decisions.cost_per_case, (false_positives + 3 * false_negatives) / len(labels)),
            (reply.decisions.among_flagged.expected, scores[scores >= 0.25].sum()),
            (reply.decisions.among_flagged.observed, labels[scores >= 0.25].sum()),
        ]:
            assert ours == pytest.approx(theirs, abs=1e-7), query


def test_unlabelled_predictions_are_not_negatives(database):
    served, batch = store_model(database), batch_of([0.5] * 100, [1, 0] * 50)
    score(database, served, batch)
    label(database, served, batch[:60])
    reply = read(database)
    assert (reply.counts.predictions, reply.counts.labelled, reply.counts.positives) == (100, 60, 30)
    assert (reply.metrics.ece, reply.base_rate.observed, reply.provisional) == (0, 0.5, True)


def test_one_class_has_no_auc(database):
    send(database, store_model(database), batch_of([0.02] * 200, [0] * 200))
    reply = read(database)
    assert (reply.metrics.ece, reply.metrics.brier) == pytest.approx((0.02, 0.0004), abs=1e-9)
    assert reply.metrics.roc_auc is None
    assert [each.observed_rate for each in reply.bins] == [0, *[None] * 14]


def test_tied_probabilities_make_one_quantile_bin(database):
    send(database, store_model(database), batch_of([0.3] * 10, [1] * 7 + [0] * 3))
    reply = read(database, strategy="quantile")
    assert (len(reply.bins), reply.metrics.ece) == (1, pytest.approx(0.4))


def test_a_certain_mistake_has_a_finite_log_loss(database):
    send(database, store_model(database), batch_of([0.96, 1.0], [1, 0]))
    reply = read(database)
    assert [each.count for each in reply.bins if each.count] == [2]
    assert reply.metrics.ece == pytest.approx(0.48)
    assert reply.metrics.log_loss == pytest.approx(-(np.log(0.96) + np.log(1e-15)) / 2)


@on_both
def test_last_cuts_a_batch_that_shares_one_instant(database):
    send(database, store_model(database), batch_of([0.1] * 60 + [0.7] * 40, [0] * 60 + [1] * 40))
    reply = read(database, last=50, bins=2)
    assert (reply.counts.labelled, reply.ranked_rows) == (50, 50)
    assert [each.count for each in reply.bins] == [10, 40]


def test_a_window_reaches_back_from_the_newest_mature_label(database):
    served = store_model(database, policy=Policy(label_maturity=60 * DAY))
    send(database, served, draw(90, 10))
    reply = read(database, window="10d", as_of=day(90))
    assert day(19) < reply.since < day(20)
    assert reply.counts.labelled == pytest.approx(100, abs=25)
    assert reply.counts.immature == reply.counts.predictions - reply.counts.labelled > 500
    assert not reply.provisional

    young = read(database, as_of=day(20))
    assert young.provisional
    assert (young.counts.labelled, young.counts.immature) == (young.counts.predictions, 0)


@on_both
def test_raw_rows_are_read_under_the_same_policy_as_rollups(database):
    policy = Policy(label_maturity=5 * DAY, missing_label="negative", flagged_are_treated=True)
    served, batch = store_model(database, policy=policy), draw(20, 100)
    score(database, served, batch)
    label(database, served, batch[batch.labels])
    counts = (batch.scores < 0.25) & (batch.times < START + 15 * DAY)
    for bins in (15, 16):
        reply = read(database, as_of=day(20), bins=bins)
        assert sum(each.count for each in reply.bins) == reply.counts.labelled == counts.sum()
        assert reply.counts.treated == (batch.scores >= 0.25).sum()
        assert reply.metrics.roc_auc == pytest.approx(
            metrics.roc_auc_score(batch.labels[counts], batch.scores[counts])
        )


def test_ranking_uses_only_the_newest_rows(database, monkeypatch):
    monkeypatch.setattr(reports, "MAX_RANKED_ROWS", 300)
    batch = send(database, store_model(database), draw(10, 100))
    reply = read(database)
    assert (reply.counts.labelled, reply.ranked_rows) == (1000, 300)
    assert reply.metrics.roc_auc == pytest.approx(
        metrics.roc_auc_score(batch.labels[-300:], batch.scores[-300:])
    )


def test_adaptive_bins_spread_rare_events_out(database):
    batch = send(database, store_model(database), draw(5, 1000, centre=-5))
    bins = read(database, strategy="adaptive", bins=6).bins
    assert 4 <= len(bins) <= 6
    for each in bins:
        assert each.count == ((batch.scores > each.lower) & (batch.scores <= each.upper)).sum()


def test_a_retired_version_keeps_its_own_window(database):
    old = send(database, store_model(database), draw(10, 20))
    send(database, store_model(database), draw(10, 30, first_day=50))
    assert read(database).counts.labelled == 300
    assert read(database, version=1, strategy="quantile").ranked_rows == len(old.ids)
    assert read(database, version=1, until=day(5) + timedelta(hours=1)).ranked_rows == (
        (old.times < START + 5 * DAY + HOUR).sum()
    )
