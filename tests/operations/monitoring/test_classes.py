"""Health and the reports of a model of many classes, through the stored rollups."""

import json
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score

from calibrant.domain.model import Policy
from calibrant.domain.threshold import ThresholdRule
from calibrant.domain.times import DAY, HOUR, to_datetime
from calibrant.errors import InvalidInput
from calibrant.operations.alerts.status import record_status
from calibrant.operations.monitoring.explain import read_explanation
from calibrant.operations.monitoring.reports import (
    read_history,
    read_reliability,
    read_segments,
    read_thresholds,
)
from calibrant.operations.monitoring.shadow import read_comparison
from calibrant.operations.monitoring.snapshot import read_usable_labels
from calibrant.operations.outcomes.record import Observation, record_outcomes
from calibrant.operations.predictions.predict import predict
from calibrant.operations.registry.serving import load_served
from calibrant.operations.registry.train import train
from calibrant.schemas.history import HistoryQuery
from calibrant.schemas.predictions import PredictItem
from calibrant.schemas.reliability import ReliabilityQuery
from calibrant.schemas.thresholds import ThresholdsQuery
from calibrant.schemas.windows import WindowQuery
from calibrant.storage import status_changes
from calibrant.storage.schema import open_database
from tests.support.classes import simulate, store_class_model, version_of
from tests.support.databases import on_both
from tests.support.fits import TESTER, options, subscribers, table_of
from tests.support.models import store_model, store_shadow
from tests.support.scraping import scrape
from tests.support.traffic import START, codes, day, health_of

AWKWARD = 'Mr. "Spam"'
ROUTES = ("reliability", "history", "thresholds", "explain")
NAMES = ("billing", "bug", AWKWARD)


class Traffic(NamedTuple):
    times: np.ndarray
    scores: np.ndarray
    labels: np.ndarray  # an index past the names is a new class


def draw(days, per_day, first_day=0, classes=3, **options):
    rng = np.random.default_rng(first_day)
    times = np.sort(rng.integers(0, days * DAY, days * per_day)) + START + first_day * DAY
    return Traffic(times, *simulate(rng, len(times), classes, **options))


def send(database, served, traffic, labelled=slice(None), tags=None):
    names, times = served.version.class_names, traffic.times.tolist()
    items = [
        PredictItem(
            id=str(at),
            scores=dict(zip(names, row, strict=True)),
            predicted_at=to_datetime(at),
            segments=tags and {"team": tags[place]},
        )
        for place, (at, row) in enumerate(zip(times, traffic.scores.tolist(), strict=True))
    ]
    predict(database, served, items)
    rows = zip(traffic.times[labelled].tolist(), traffic.labels[labelled], strict=True)
    outcomes = [Observation(str(at), (*names, "refund")[label], None, None) for at, label in rows]
    record_outcomes(database, served.model, outcomes)
    return traffic


@pytest.fixture(scope="module")
def drifted_url(tmp_path_factory):
    """After 14 days, the odds of the third class rise fivefold."""
    url = f"sqlite:///{tmp_path_factory.mktemp('classes') / 'drifted.db'}"
    with closing(open_database(url)) as database:
        served = store_class_model(database, names=NAMES)
        send(database, served, draw(14, 100), tags=["a", "b"] * 700)
        send(database, served, draw(10, 100, 14, odds=[1, 1, 5]), tags=["a", "b"] * 500)
    return url


class TestADriftOfOneClass:
    @pytest.fixture
    def database_url(self, drifted_url):
        return drifted_url

    def test_health_names_the_class_that_rose_before_those_that_made_room(self, database):
        health = health_of(database)
        reason = health.reasons[0]
        assert (health.status, reason.code, reason.class_name) == ("drift", "miscalibrated", AWKWARD)
        assert (health.drift.direction, health.drift.alarm_at) == ("higher", 40)
        assert day(13) <= health.drift.since <= day(15)
        assert repr(AWKWARD) in health.summary
        assert health.summary.endswith("expected).")
        assert "Also in drift" in reason.detail
        assert "positive" not in " ".join(each.detail for each in health.reasons)
        assert (health.classes[0].name, health.classes[0].alarm_at) == (AWKWARD, 120)
        assert to_datetime(read_usable_labels(database, "m").drift_since) == health.drift.since

    def test_it_was_sound_before(self, database):
        health = health_of(database, as_of=day(14))
        assert (health.status, {each.status for each in health.classes}) == ("ok", {"ok"})
        assert "each of the 3 classes" in health.summary

    def test_history_has_one_episode_and_explain_searches_that_class(self, database):
        history = read_history(database, HistoryQuery())
        assert [each.class_name for each in history.episodes] == [AWKWARD]
        assert history.periods[5].evidence < history.alarm_at <= history.periods[-1].evidence
        alone = read_history(database, HistoryQuery(class_name="bug"))
        assert alone.periods[0].base_rate.fitted == pytest.approx(1 / 3, abs=0.02)
        found = read_explanation(database, WindowQuery())
        assert (found.class_name, found.advice.code) == (AWKWARD, "recalibrate")

    def test_the_alert_remembers_the_class(self, database):
        model = load_served(database, "m").model
        record_status(database, model, announce=False)
        with database.read() as connection:
            assert f"miscalibrated:{AWKWARD}" in status_changes.latest_change(connection, model.id).reasons

    def test_class_narrows_the_routes(self, api):
        for route in ROUTES:
            assert api.get(f"/calibration/{route}", params={"class": "BUG"}).json()["class"] == "bug"
        (health,) = api.get("/calibration/health", params={"class": AWKWARD}).json()["models"]
        assert (health["class"], health["reasons"][0]["class"], health["classes"]) == (AWKWARD, AWKWARD, [])

    def test_a_class_within_each_segment_adds_up_to_the_class(self, api):
        asked = {"class": AWKWARD, "window": "365d"}
        whole = api.get("/calibration/reliability", params=asked).json()
        listed = api.get("/calibration/segments", params=asked).json()
        assert (listed["class"], [each["status"] for each in listed["segments"]]) == (AWKWARD, ["drift"] * 2)
        assert sum(each["counts"]["positives"] for each in listed["segments"]) == whole["counts"]["positives"]
        for each in listed["segments"]:
            narrowed = asked | {"segment": each["segment"]}
            replies = [api.get(f"/calibration/{route}", params=narrowed).json() for route in ROUTES]
            assert {(reply["class"], reply["segment"]) for reply in replies} == {(AWKWARD, each["segment"])}
            assert replies[0]["counts"] == each["counts"]
            assert (
                sum(day["counts"]["positives"] for day in replies[1]["periods"])
                == each["counts"]["positives"]
            )

    def test_a_class_within_segments_is_refused_beyond_a_limit(self, database, monkeypatch):
        monkeypatch.setattr("calibrant.operations.monitoring.classes._MOST_SCANNED", 3000)
        assert read_segments(database, WindowQuery(class_name="bug", segment="team=a")).segments
        with pytest.raises(InvalidInput, match="would read 4,800"):
            read_segments(database, WindowQuery(class_name="bug"))

    @pytest.mark.parametrize(
        ("address", "status", "words"),
        [
            ("reliability?class=refund", 404, "It has 'billing', 'bug'"),
            ("history?class=bug&interval=6h", 422, "whole days"),
        ],
    )
    def test_a_class_that_cannot_be_given_is_refused(self, api, address, status, words):
        reply = api.get(f"/calibration/{address}")
        assert (reply.status_code, words in reply.json()["detail"]) == (status, True)

    def test_metrics_keep_a_class_name_as_text(self, api):
        found = scrape(api)
        assert found["calibrant_class_drift", AWKWARD, "m"] == 1
        assert found["calibrant_class_observed_rate", AWKWARD, "m"] > 0.37
        assert 0.7 < found["calibrant_accuracy", "m"] < 0.9

    def test_the_commands_speak_of_classes(self, calibrant):
        done = calibrant("health", "m")
        assert done.returncode == 1
        assert all(words in done.stdout for words in ("Classwise ECE", "Coverage", "right answers"))
        assert "positive" not in done.stdout
        narrowed = calibrant("health", "m", "--class", "bug", "--json")
        assert json.loads(narrowed.stdout)["models"][0]["class"] == "bug"
        assert calibrant("report", "m", "--class", "bug", "--out", "bug.html").returncode == 0


@on_both
def test_the_figures_of_any_window_are_those_of_its_rows(database):
    times, scores, labels = send(database, store_class_model(database), draw(4, 60))
    windows = [
        ({}, times > 0),
        ({"last": 100}, times >= times[-100]),
        ({"since": day(0.5), "until": day(3.25)}, (times >= START + 12 * HOUR) & (times < START + 78 * HOUR)),
        (
            {"since": day(1.25), "until": day(1.75)},
            (times >= START + 30 * HOUR) & (times < START + 42 * HOUR),
        ),
    ]
    for query, rows in windows:
        found = read_reliability(database, ReliabilityQuery(**query)).class_metrics
        assert (found.labelled, found.unknown) == (rows.sum(), 0)
        assert found.log_loss == pytest.approx(log_loss(labels[rows], scores[rows]))
        assert found.brier == pytest.approx(brier_score_loss(labels[rows], scores[rows]))
        assert health_of(database, **query).class_metrics == found.model_copy(update={"by_coverage": []})

    spam, is_spam = scores[:, 2], labels == 2
    curve = read_reliability(database, ReliabilityQuery(class_name="spam", strategy="quantile", bins=4))
    assert [each.count for each in curve.bins] == [60] * 4
    assert curve.metrics.roc_auc == pytest.approx(roc_auc_score(is_spam, spam))
    assert curve.decisions.flagged == (spam >= 0.8).sum()
    row = read_thresholds(database, ThresholdsQuery(class_name="spam", threshold=0.43)).requested
    assert row.realised.precision == pytest.approx(is_spam[spam >= 0.43].mean())
    assert row.expected.precision == pytest.approx(spam[spam >= 0.43].mean())
    assert health_of(database, class_name="spam").among_flagged.observed == is_spam[spam >= 0.8].sum()


@on_both
def test_an_unknown_class_is_counted_and_named_until_a_version_has_it(database):
    served, traffic = store_class_model(database), draw(3, 100)
    traffic.labels[::50] = 3
    send(database, served, traffic)
    health = health_of(database)
    assert (health.status, health.reasons[0].class_name) == ("warning", "refund")
    assert (codes(health)[0], health.class_metrics.unknown) == ("unknown_class", 6)
    assert "'refund' has been reported for 6 cases" in health.summary

    later = store_class_model(database, names=(*served.version.class_names, "refund"))
    record_outcomes(database, later.model, [Observation(str(traffic.times[1]), "Refund", None, None)])
    assert "for 7 cases" in health_of(database, version=1).summary
    send(database, later, draw(1, 50, 3, classes=4))
    health = health_of(database)
    assert "unknown_class" not in codes(health)
    assert (health.judged_versions, len(health.classes)) == ([1, 2], 4)


def test_a_drift_that_a_new_class_causes_calls_for_retraining(database):
    traffic = draw(10, 80)
    traffic.labels[::3] = 3
    send(database, store_class_model(database), traffic)
    health = health_of(database)
    assert codes(health)[:2] == ["miscalibrated", "unknown_class"]
    assert "recalibrate" not in health.reasons[0].command
    assert read_explanation(database, WindowQuery()).advice.code == "retrain"


def test_a_rare_class_that_is_reported_late_is_waited_for(database):
    """Too few labels are missing for all traffic to wait, yet the class would seem to have vanished."""
    traffic, rng = draw(30, 150), np.random.default_rng(1)
    rare = np.where(rng.random(len(traffic.times)) < 0.06, 0.4, 0.001)
    scores = np.column_stack([(1 - rare) / 2, (1 - rare) / 2, rare])
    labels = (scores.cumsum(axis=1) < rng.random((len(rare), 1))).sum(axis=1)
    served = store_class_model(database)
    top, *_, spam = references = served.version.reference, *served.version.class_references
    fitted = {"reference": replace(top, base_rate=0.49)}
    fitted["class_references"] = (*references[1:3], replace(spam, base_rate=0.025))
    served = store_class_model(database, "late", **fitted)
    send(
        database,
        served,
        Traffic(traffic.times, scores, labels),
        (labels != 2) | (traffic.times < START + 12 * DAY),
    )
    health = health_of(database, model="late", as_of=day(30))
    assert health.labels.maturity == "0d"
    assert "drift" not in {each.status for each in health.classes}
    assert health_of(database, model="late", as_of=day(30), class_name="spam").labels.mature_until <= day(14)


def test_under_a_hold_out_the_figures_stand_for_all_traffic(database):
    served = store_class_model(database, policy=Policy(holdout=0.3))
    _, scores, labels = send(database, served, draw(10, 150))
    health = health_of(database)
    assert (health.status, health.drift.alarm_at) == ("ok", 80)
    found = health.class_metrics
    assert found.labelled < 0.7 * len(labels)
    assert found.accuracy == pytest.approx(np.mean(scores.argmax(axis=1) == labels), abs=0.02)
    assert found.log_loss == pytest.approx(log_loss(labels, scores), abs=0.05)
    assert found.brier == pytest.approx(brier_score_loss(labels, scores), abs=0.03)


def test_corrections_alone_are_not_judged(database):
    traffic = draw(10, 60)
    send(database, store_class_model(database), traffic, traffic.scores.argmax(axis=1) != traffic.labels)
    health = health_of(database, as_of=day(10))
    assert (health.status, codes(health)) == ("insufficient_data", ["one_class_reported"])
    assert "not only corrections" in health.reasons[0].advice


def test_what_needs_the_other_kind_of_model_is_refused(database, calibrant):
    store_class_model(database)
    store_model(database, "two")
    refused = calibrant("policy", "m", "--missing-label", "negative", "--label-maturity", "1d")
    assert "silence names no class" in refused.stderr
    assert (
        "--class is for a model of more than two classes" in calibrant("health", "two", "--class", "1").stderr
    )


def test_a_shadow_is_compared_and_judged_on_one_class(database):
    store_class_model(database)
    served, (times, scores, labels) = store_shadow(database, **version_of(temperature=3.0)), draw(10, 60)
    names = served.version.class_names
    rows = [dict(zip(names, row, strict=True)) for row in scores.tolist()]
    items = [
        PredictItem(id=str(at), scores=row, shadow_scores=row, predicted_at=to_datetime(at))
        for at, row in zip(times.tolist(), rows, strict=True)
    ]
    predict(database, served, items)
    outcomes = [
        Observation(item.id, names[label], None, None) for item, label in zip(items, labels, strict=True)
    ]
    record_outcomes(database, served.model, outcomes)
    assert read_comparison(database, WindowQuery(class_name="bug")).class_name == "bug"
    shadow, active = health_of(database, version=2), health_of(database)
    assert (shadow.status, shadow.reasons[0].class_name, active.status) == ("drift", None, "ok")
    flattened = softmax(np.log(scores) / 3, axis=1)
    found = read_reliability(database, ReliabilityQuery(version=2, last=250)).class_metrics
    assert found.log_loss == pytest.approx(log_loss(labels[-250:], flattened[-250:]))


def test_a_broken_input_counts_the_cases_that_it_sends_to_another_class(database):
    frame = subscribers(1500)
    frame["outcome"] = np.array(["young", "middle", "old"])[
        np.digitize(frame["age"] + frame["visits"], [40, 58])
    ]
    train(database, table_of(frame), options("outcome", ThresholdRule(fixed=0.01)), TESTER, "logistic")
    rows = frame.drop(columns="outcome").head(900).to_dict("records")
    items = [
        PredictItem(features=row | {"age": row["age"] * (12 if at >= 450 else 1)}, predicted_at=day(at / 150))
        for at, row in enumerate(rows)
    ]
    predict(database, load_served(database, "m"), items)
    (broken,) = health_of(database).inputs.broken
    assert (broken.feature, broken.decisions_moved > 0.4) == ("age", True)
    assert read_explanation(database, WindowQuery()).advice.code == "mend_input"
