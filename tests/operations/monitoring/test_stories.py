"""Two teams, week by week and day by day, each with the policy that the docs advise for it."""

import numpy as np
import pytest

from calibrant.domain import times
from calibrant.domain.model import Policy
from calibrant.domain.times import DAY, HOUR
from calibrant.operations.monitoring.reports import (
    read_history,
    read_reliability,
    read_segments,
    read_thresholds,
)
from calibrant.schemas.history import HistoryQuery
from calibrant.schemas.reliability import ReliabilityQuery
from calibrant.schemas.thresholds import ThresholdsQuery
from calibrant.schemas.windows import WindowQuery
from calibrant.stats.drift.reference import fit_reference
from tests.support.models import store_model
from tests.support.traffic import START, day, draw, health_of, label, score

FRAUD = {"centre": -6.85, "spread": 1.5}  # 0.3% positives


@pytest.fixture
def set_day(monkeypatch):
    return lambda number: monkeypatch.setattr(times, "now", lambda: START + number * DAY + HOUR)


def test_fraud_with_late_chargebacks_blocked_cases_and_weekly_versions(database, set_day):
    policy = Policy(label_maturity=90 * DAY, missing_label="negative", flagged_are_treated=True)
    fit = draw(1, 200_000, **FRAUD)
    reference, random = fit_reference(fit.scores, fit.labels), np.random.default_rng(0)
    tripled_from, feed_dies = 20, 35
    chargebacks, statuses = [], []
    for week in range(38):
        set_day(7 * week + 7)
        served = store_model(database, threshold=0.1, reference=reference, policy=policy)
        sales = draw(7, 350, first_day=7 * week, odds=3 if week >= tripled_from else 1, **FRAUD)
        score(database, served, sales)
        frauds = sales[sales.labels & (sales.scores < 0.1)]
        chargebacks.append((frauds, frauds.times + random.integers(DAY, 90 * DAY, len(frauds.ids))))
        for frauds, due in chargebacks if week < feed_dies else []:
            arrived = (times.now() - 7 * DAY <= due) & (due < times.now())
            if arrived.any():
                label(database, served, frauds[arrived], due[arrived])
        health = health_of(database)
        statuses.append((health.status, {reason.code for reason in health.reasons}))

    assert not {status for status, _ in statuses[:tripled_from]} & {"drift", "stale"}
    assert statuses[tripled_from - 1][0] == "ok"
    assert statuses[feed_dies - 1][0] == "drift"
    assert "outcomes_stopped" not in set().union(*(codes for _, codes in statuses[:feed_dies]))
    assert "outcomes_stopped" in statuses[-1][1]
    assert health.judged_versions == list(range(1, 39))


def test_fraud_with_a_dead_feed_is_stale_rather_than_drift(database, set_day):
    policy = Policy(label_maturity=90 * DAY, missing_label="negative", flagged_are_treated=True)
    fit = draw(1, 200_000, **FRAUD)
    served = store_model(
        database, threshold=0.1, reference=fit_reference(fit.scores, fit.labels), policy=policy
    )
    sales = draw(260, 60, **FRAUD)
    score(database, served, sales)
    frauds = sales[sales.labels & (sales.scores < 0.1)]
    due = frauds.times + np.random.default_rng(0).integers(DAY, 90 * DAY, len(frauds.ids))
    sent = due < START + 130 * DAY
    label(database, served, frauds[sent], due[sent])
    set_day(260)
    assert health_of(database).status == "stale"


@pytest.mark.parametrize(("trouble", "last_status"), [(None, "ok"), ("odds", "drift"), ("feed", "stale")])
def test_churn_with_a_monthly_batch_and_a_few_labels_missing(database, set_day, trouble, last_status):
    served = store_model(database, policy=Policy(label_maturity=30 * DAY))
    statuses, previous = [], None
    for month in range(8):
        set_day(30 * month + 1)
        if previous and not (trouble == "feed" and month > 4):
            label(database, served, previous[np.arange(600) % 33 > 0])
        previous = draw(1, 600, first_day=30 * month, odds=3 if trouble == "odds" and month > 4 else 1)
        score(database, served, previous)
        for later in (1, 10, 20, 30):
            set_day(30 * month + later)
            statuses.append(health_of(database).status)
    assert set(statuses[4:20]) == {"ok"}
    assert statuses[-1] == last_status
    assert {"drift", "stale"} & set(statuses) <= {last_status}


def test_an_outage_that_was_never_made_up_for_is_left_out_and_named(database, set_day):
    served = store_model(database, policy=Policy(label_maturity=5 * DAY, missing_label="negative"))
    sales = draw(80, 60)
    score(database, served, sales)
    sent = sales[sales.labels & (abs(sales.times - START - 40 * DAY) > 10 * DAY)]
    label(database, served, sent, sent.times + DAY)
    set_day(81)
    health = health_of(database)
    assert health.status == "ok"
    assert "are left out until the outcomes that the feed missed then are sent" in health.summary


@pytest.mark.parametrize(
    ("outage", "lost_days"), [((30, 50), (26, 51)), ((60, 78), (56, 79))], ids=["long ago", "just ended"]
)
def test_every_window_leaves_out_the_days_that_the_verdict_does(database, set_day, outage, lost_days):
    served = store_model(database, policy=Policy(label_maturity=5 * DAY, missing_label="negative"))
    sales = draw(80, 200)
    score(database, served, sales, {"shop": "web"})
    age = (sales.times - START) // DAY
    sent = sales[sales.labels & ((age < outage[0]) | (age >= outage[1]))]
    label(database, served, sent, sent.times + DAY)
    set_day(81)
    health = health_of(database)
    mature = sales.times < times.to_micros(health.labels.mature_until)
    kept = sales[mature & ((age < lost_days[0]) | (age >= lost_days[1]))]
    assert health.counts.labelled > 0

    curve = read_reliability(database, ReliabilityQuery(since=day(0), bins=7))
    assert (curve.counts.predictions, curve.counts.positives) == (len(sales.ids), kept.labels.sum())
    assert curve.counts.labelled == curve.ranked_rows == sum(b.count for b in curve.bins) == len(kept.ids)
    assert curve.metrics.brier == pytest.approx(np.mean((kept.scores - kept.labels) ** 2))
    assert health_of(database, last=5000).counts.positives == kept.labels[-5000:].sum()

    periods = read_history(database, HistoryQuery(since=day(0), interval="1w")).periods
    assert sum(period.counts.labelled for period in periods) == len(kept.ids)
    assert read_segments(database, WindowQuery(since=day(0))).segments[0].counts.labelled == len(kept.ids)
    realised = read_thresholds(database, ThresholdsQuery(since=day(0), threshold=0.123)).requested.realised
    assert realised.false_positives == np.sum((kept.scores >= 0.123) & ~kept.labels)


@pytest.mark.parametrize("outages", [[(15, 27)], [(30, 45), (47, 62)]], ids=["young feed", "two in a row"])
def test_an_outage_after_less_than_a_month_of_outcomes_is_no_drift(database, set_day, outages):
    served = store_model(database, policy=Policy(label_maturity=5 * DAY, missing_label="negative"))
    sales = draw(80, 200)
    score(database, served, sales)
    age = (sales.times - START) // DAY
    sent = sales[sales.labels & np.all([(age < since) | (age >= until) for since, until in outages], axis=0)]
    label(database, served, sent, sent.times + DAY)
    set_day(81)
    assert "drift" not in {health_of(database, as_of=day(number)).status for number in (35, 60, 70, 81)}
