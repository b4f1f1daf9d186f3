import csv
import io
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from calibrant.analysis.validation import performance
from calibrant.datafiles.formulas import unguard
from calibrant.domain import times
from calibrant.domain.model import Policy
from calibrant.domain.times import DAY, HOUR, to_datetime
from calibrant.errors import InvalidInput
from calibrant.operations.maintenance.prune import prune
from calibrant.operations.monitoring import validation
from calibrant.operations.monitoring.health import read_health
from calibrant.operations.monitoring.reports import read_reliability, read_segments
from calibrant.operations.monitoring.validation import read_validation
from calibrant.operations.monitoring.validation_tables import table_as_csv
from calibrant.operations.outcomes.record import Observation, record_outcomes
from calibrant.operations.predictions.predict import predict
from calibrant.operations.registry.models import change_policy
from calibrant.operations.registry.serving import load_served
from calibrant.operations.tracking.steps import Tracker
from calibrant.schemas.health import HealthQuery
from calibrant.schemas.models import PolicyChange
from calibrant.schemas.predictions import PredictItem
from calibrant.schemas.reliability import ReliabilityQuery
from calibrant.schemas.validation import TableName, ValidationQuery
from calibrant.schemas.windows import WindowQuery
from tests.support import classes
from tests.support.databases import on_both
from tests.support.models import store_model
from tests.support.traffic import START, day, draw, health_of, label, score, send

PROMPT = Policy(label_maturity=0)
PERIOD = {"since": day(0), "until": day(10)}


def report_of(database, **query):
    return read_validation(database, ValidationQuery(**PERIOD | query))


def topics(report):
    return {each.topic: each.cases for each in report.not_checked}


def ks_of(batch):
    return stats.ks_2samp(batch.scores[batch.labels], batch.scores[~batch.labels], method="asymp").statistic


def register(api, scores, labels, **fields):
    rows = [{"score": s, "label": int(y)} for s, y in zip(scores.tolist(), labels, strict=True)]
    reply = api.post("/models/m/versions", json={"rows": rows, "threshold": 0.3, **fields})
    assert reply.is_success, reply.text
    return reply.json()


def test_the_figures_are_the_apis_and_scipys(database):
    served = store_model(database, policy=PROMPT)
    earlier = draw(10, 50, centre=-3.4, seed=1)
    send(database, served, replace(earlier, times=earlier.times - 10 * DAY))
    batch = send(database, served, draw(10, 150, odds=2.2), {"region": "eu"})
    report = report_of(database)
    api = read_reliability(database, ReliabilityQuery(**PERIOD, strategy="quantile", bins=10))
    assert (report.counts, report.base_rate) == (api.counts, api.base_rate)
    assert report.metrics.brier == api.metrics.brier
    ranking = report.ranking[0]
    assert ranking.auc == api.metrics.roc_auc
    assert ranking.gini == pytest.approx(2 * roc_auc_score(batch.labels, batch.scores) - 1)
    assert (ranking.ks, ranking.auc_error) == (pytest.approx(ks_of(batch)), 0)
    for grade, each in zip(report.grades, api.bins, strict=True):
        assert (grade.upper, grade.labelled, grade.observed_rate) == (each.upper, 150, each.observed_rate)
    (segment,), (theirs,) = report.segments, read_segments(database, WindowQuery(**PERIOD)).segments
    assert (segment.labelled, segment.observed_rate) == (1500, theirs.base_rate.observed)

    (health,) = read_health(database, HealthQuery(as_of=day(10))).models
    assert (report.health.status, report.health.summary) == ("drift", health.summary)
    assert report.conclusion.startswith("The probabilities did not hold")
    assert report.episodes[0].done == "The audit trail has no change from that time."

    edges = [0, *(each.upper for each in report.stability_bands)]
    before, after = (np.histogram(each.scores, edges)[0] for each in (earlier, batch))
    assert report.stability[0].psi == pytest.approx(
        stats.entropy(before, after) + stats.entropy(after, before)
    )
    assert report.stability[0].baseline == "the predictions of 2024-12-27 to 2025-01-05"

    graded = report_of(database, grades="0, 5%, 0.2, 0.999, 1").grades
    assert [each.upper for each in graded] == [0.05, 0.2, 0.999, 1]
    assert (graded[3].labelled, graded[3].binomial_p) == (0, None)
    for grade in graded[:3]:
        own = batch[(grade.lower < batch.scores) & (batch.scores <= grade.upper)]
        k, n, p = int(own.labels.sum()), len(own.ids), own.scores.mean()
        test = stats.binomtest(k, n, p)
        assert grade.binomial_p == pytest.approx(test.pvalue, rel=1e-6)
        assert (grade.observed_lower, grade.observed_upper) == pytest.approx(test.proportion_ci())
        assert grade.jeffreys_p == pytest.approx(stats.beta.cdf(p, k + 0.5, n - k + 0.5), rel=1e-6)
    assert graded[1].finding == "too_low"


def test_under_a_holdout_a_true_model_passes_and_the_ranking_is_weighted_to_all_cases(database):
    store_model(database, threshold=0.1, policy=PROMPT)
    change_policy(database, "m", PolicyChange(holdout=0.2), "me")
    batch = send(database, load_served(database, "m"), draw(10, 400))
    report, api = report_of(database), read_reliability(database, ReliabilityQuery(**PERIOD))
    assert (report.counts, report.base_rate) == (api.counts, api.base_rate)
    assert topics(report)["Treated cases"] == report.counts.treated > 1000
    assert not any(each.finding for each in report.grades)
    labelled, weighted = report.ranking
    assert labelled.auc == api.metrics.roc_auc
    assert weighted.auc == pytest.approx(roc_auc_score(batch.labels, batch.scores), abs=0.03)
    assert weighted.auc > labelled.auc


def test_a_drift_that_health_could_not_yet_show_at_the_end_is_named(database):
    send(database, store_model(database, policy=Policy(label_maturity=12 * DAY)), draw(14, 60, odds=4))
    report = report_of(database, until=day(2))
    assert report.health.status != report.health_now.status == "drift"
    assert "1 drift episode" in report.conclusion
    assert any(each.startswith("Later labels show a drift from 2025-01-06") for each in report.findings)


def test_blocked_cases_are_named_as_unchecked(database):
    served = store_model(database, policy=replace(PROMPT, flagged_are_treated=True))
    batch = send(database, served, draw(10, 100))
    report = report_of(database)
    assert topics(report)["Treated cases"] == (batch.scores >= 0.25).sum()
    assert "Scores without labels" in topics(report)
    assert report.grades[-1].upper < 0.25


def test_with_only_positives_reported_nothing_is_tested(database):
    served, batch = store_model(database), draw(10, 100)
    score(database, served, batch, {"region": "eu"})
    label(database, served, batch[batch.labels])
    report = report_of(database)
    assert report.conclusion.startswith("This period has no labels that can be tested.")
    assert report.grades == report.ranking == report.history.periods == []
    rates = report.base_rate.observed, report.versions[0].observed_rate, report.segments[0].observed_rate
    assert rates == (None, None, None)
    assert "One class only" in topics(report)


def test_immature_and_unlabelled_cases_are_counted(database):
    served = store_model(database, policy=Policy(label_maturity=5 * DAY))
    batch = draw(10, 50, first_day=(times.now() - START) // DAY - 10)
    score(database, served, batch)
    label(database, served, batch[::2])
    report = read_validation(database, ValidationQuery())
    assert topics(report)["Unlabelled cases"] == 250
    assert 0 < topics(report)["Immature labels"] == 250 - report.overall.labelled
    assert report.health_now is None


@pytest.mark.parametrize("cause", ["removed", "many"])
def test_without_the_rows_the_figures_come_from_sums_within_their_error(database, monkeypatch, cause):
    with monkeypatch.context() as then:
        then.setattr(times, "now", lambda: START + 11 * DAY)
        batch = send(database, store_model(database, policy=PROMPT), draw(10, 100))
    if cause == "removed":
        change_policy(database, "m", PolicyChange(keep_cases=f"{(times.now() - START) // DAY - 5}d"), "me")
        prune(database, "m", None)
    else:
        monkeypatch.setattr(validation, "MAX_ROWS_READ", 999)
    report = report_of(database, grades="0.045,0.21")
    if cause == "removed":
        assert topics(report)["Removed cases"] == (batch.times < START + 5 * DAY).sum()
        assert report.ranking[1].auc == read_reliability(database, ReliabilityQuery(**PERIOD)).metrics.roc_auc
    ranking = report.ranking[0]
    assert abs(ranking.auc - roc_auc_score(batch.labels, batch.scores)) <= ranking.auc_error + 1e-12
    assert (ranking.auc_error < 1e-4, ranking.labelled) == (cause == "many", 1000)
    assert ranking.ks - 1e-12 <= ks_of(batch) <= ranking.ks + ranking.ks_error + 1e-12
    assert [each.upper for each in report.grades] == pytest.approx([0.0474, 0.2, 1], abs=1e-4)
    for grade in report.grades:
        own = batch[(grade.lower < batch.scores) & (batch.scores <= grade.upper)]
        expected = stats.binomtest(int(own.labels.sum()), len(own.ids), own.scores.mean()).pvalue
        assert grade.binomial_p == pytest.approx(expected, rel=1e-6)
    assert sum(each.labelled for each in report_of(database).grades) == 1000


def test_past_the_rows_that_the_api_ranks_both_figures_are_given(database, monkeypatch):
    monkeypatch.setattr(validation, "MAX_RANKED_ROWS", 200)
    batch = send(database, store_model(database, policy=PROMPT), draw(10, 50))
    expected = [roc_auc_score(batch.labels[-rows:], batch.scores[-rows:]) for rows in (500, 200)]
    assert [each.auc for each in report_of(database).ranking] == pytest.approx(expected)


@on_both
def test_each_version_has_its_approver_and_its_own_fit_as_baseline(api, database):
    fit = draw(1, 3000, seed=5)
    register(api, fit.scores.round(2), fit.labels, calibration="isotonic")
    api.patch("/models/m", json={"label_maturity": "0d"}).raise_for_status()
    first = draw(5, 300, odds=3)
    send(database, load_served(database, "m"), replace(first, scores=first.scores.round(2)))
    kept = fit.labels | (np.arange(3000) % 3 == 0)
    register(api, fit.scores[kept], fit.labels[kept], true_base_rate=fit.labels.mean())
    api.post("/models/m/promote", json={"version": 2, "force": True, "reason": "=1+1"}).raise_for_status()
    send(database, load_served(database, "m"), draw(5, 200, first_day=5))
    api.post("/models/m/rollback", json={}).raise_for_status()

    report = report_of(database)
    assert [
        (each.version, each.approval, each.approved_by, each.predictions) for each in report.versions
    ] == [
        (1, "first_version", "loopback", 1500),
        (2, "forced", "loopback", 1000),
    ]
    assert (report.versions[1].first_day, report.versions[1].last_day) == (day(5), day(9))
    assert [each.action for each in report.changes] == ["register", "register", "force_promote", "rollback"]
    assert "loopback forced version 2 past the gate (“=1+1”)." in report.episodes[0].done
    for number in (1, 2):
        theirs = read_reliability(database, ReliabilityQuery(**PERIOD, version=number))
        assert {each.cases: each.auc for each in report.ranking}[
            f"Version {number}"
        ] == theirs.metrics.roc_auc
        assert report.versions[number - 1].observed_rate == theirs.base_rate.observed
    # Neither ties nor an undersampled fit make a shift of their own.
    assert [each.baseline for each in report.stability] == [f"the fit rows of version {n}" for n in (1, 2)]
    assert max(each.psi for each in report.stability) < 0.03
    assert report_of(database, version=2).counts.predictions == 1000

    tables = {name: table_as_csv(report, name).decode() for name in get_args(TableName)}
    rows = {name: list(csv.DictReader(io.StringIO(text))) for name, text in tables.items()}
    assert all(len(rows[name]) == len(getattr(report, name)) for name in tables)
    assert [float(each["binomial_p"]) for each in rows["grades"]] == [
        each.binomial_p for each in report.grades
    ]
    assert rows["versions"][1]["reason"] == "'=1+1"
    assert unguard(rows["versions"][1]["reason"]) == "=1+1"
    assert tables["classes"].startswith('"name","cases"')


def test_trackings_steps_are_one_row_and_no_shift_of_the_scores(api, database):
    fit, today = draw(1, 3000, seed=5), (times.now() - START) // DAY
    register(api, fit.scores, fit.labels)
    change_policy(database, "m", PolicyChange(label_maturity="0d", auto_recalibrate=True), "me")
    served = load_served(database, "m")
    send(database, served, draw(14, 100, first_day=today - 15, odds=3))
    assert Tracker(database, announce=False).look(served.model, health_of(database))
    send(database, load_served(database, "m"), draw(1, 1000, first_day=today - 1, odds=3))
    report = read_validation(database, ValidationQuery())
    assert [(each.approval, each.tracking_steps, each.predictions) for each in report.versions] == [
        ("first_version", 0, 1400),
        ("tracking", 1, 1000),
    ]
    assert [each.action for each in report.changes] == ["register", "policy", "track"]
    assert report.episodes[0].done.endswith("Tracking took 1 step.")
    assert report.stability[0].predictions == 2400
    assert report.stability[0].psi < 0.02


def test_many_classes_are_judged_on_the_top_class_or_on_one_against_the_rest(database):
    served = classes.store_class_model(database, policy=PROMPT)
    probabilities, labels = classes.simulate(np.random.default_rng(1), 600)
    items = [
        PredictItem(id=n, scores=dict(zip(classes.NAMES, row, strict=True)), predicted_at=to_datetime(at))
        for n, (row, at) in enumerate(
            zip(probabilities.tolist(), range(START, START + 200 * HOUR, HOUR // 3), strict=True)
        )
    ]
    predict(database, served, items)
    outcomes = [Observation(str(n), classes.NAMES[each], None, None) for n, each in enumerate(labels)]
    record_outcomes(database, served.model, outcomes)
    top, bug = report_of(database), report_of(database, class_name="BUG")
    right = probabilities.argmax(axis=1) == labels
    assert top.ranking[0].auc == pytest.approx(roc_auc_score(right, probabilities.max(axis=1)))
    assert top.classes == read_reliability(database, ReliabilityQuery(**PERIOD)).class_metrics.by_class
    assert bug.ranking[0].auc == pytest.approx(roc_auc_score(labels == 1, probabilities[:, 1]))
    assert (bug.positive, bug.overall.positives) == ("cases of 'bug'", (labels == 1).sum())


@pytest.mark.parametrize("query", [{}, PERIOD, {"until": day(-3)}, {"since": day(9000)}, {"last": 5}])
def test_an_empty_period_says_so(database, query):
    served = store_model(database)
    if query.keys() & {"since", "until"}:
        send(database, served, draw(1, 20, first_day=20))
    report = read_validation(database, ValidationQuery(**query))
    assert report.conclusion == "There were no predictions in this period, so nothing was validated."
    assert report.versions == report.grades == report.stability == []


@pytest.mark.parametrize(
    "grades", ["", "A,B", "0.2,0.1", "0.1,0.1", "5,20", "0,01,0,05", "nan", "0,1", "1e999999999"]
)
def test_edges_that_are_no_scale_are_refused(grades):
    with pytest.raises(InvalidInput, match="rising probabilities"):
        performance.read_edges(grades)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"baseline_until": day(0)}, "Give `baseline_since`"),
        ({"baseline_since": day(1)}, "must be earlier"),
        ({"baseline_since": day(-5)}, "has no predictions"),
    ],
)
def test_a_baseline_that_cannot_serve_is_refused(database, query, message):
    store_model(database)
    with pytest.raises(InvalidInput, match=message):
        report_of(database, **query)
