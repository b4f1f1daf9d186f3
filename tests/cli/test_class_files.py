"""A model of many classes, through files and with a shadow version."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, brier_score_loss, log_loss

from calibrant.domain.model import Policy
from calibrant.domain.threshold import ThresholdRule
from calibrant.operations.monitoring.shadow import read_comparison
from calibrant.operations.predictions.export import own_columns
from calibrant.schemas.windows import WindowQuery
from tests.support.classes import NAMES, simulate, store_class_model, version_of
from tests.support.models import store_shadow

SHADOW = [f"shadow_score_{name}" for name in NAMES]


@pytest.fixture
def tickets(database, calibrant):
    store_class_model(database, policy=Policy(label_maturity=0))
    store_shadow(database, **version_of())
    rng = np.random.default_rng(0)
    scores, labels = simulate(rng, 600)
    rows = pd.DataFrame(scores, columns=[f"P_{name.title()}" for name in NAMES])
    rows[SHADOW] = 0.6 * scores + 0.4 * simulate(rng, 600)[0]
    rows = rows.assign(id=range(600), label=np.array(NAMES)[labels], predicted_at="2026-03-02 12:00")
    rows.to_csv("tickets.csv", sep=";", decimal=",", index=False)
    assert calibrant("predict", "tickets.csv", "--model", "m", "--out", "answers.csv").returncode == 0
    return rows


def test_an_export_has_every_class_and_is_scored_again_as_the_same_cases(tickets, calibrant):
    tickets.loc[:2, "label"] = ["SPAM", "=phishing", "NA"]
    tickets[["id", "label"]].to_csv("labels.csv", index=False)
    assert "lacks, kept as they are: 1." in calibrant("outcomes", "labels.csv", "--model", "m").stdout
    assert calibrant("export", "m", "--out", "cases.parquet").returncode == 0
    answers, cases = pd.read_csv("answers.csv"), pd.read_parquet("cases.parquet")
    assert answers["class"].tolist() == [
        NAMES[each] for each in tickets.iloc[:, :3].to_numpy().argmax(axis=1)
    ]
    assert cases["class"].tolist() == answers["class"].tolist()
    for column in (answers.probability_bug, cases.probability_bug, cases.score_bug):
        assert column.tolist() == pytest.approx(tickets.P_Bug.tolist())
    assert cases.label[:3].fillna("").tolist() == ["spam", "=phishing", ""]
    assert own_columns(cases.columns) == list(cases.columns)
    assert "(0 new, 600 already" in calibrant("predict", "cases.parquet", "--model", "m").stdout


def test_a_missing_column_is_named(tickets, calibrant):
    done = calibrant("predict", "tickets.csv", "--model", "m", "--score-columns", "P_Billing,P_Bug")
    assert (done.returncode, "no column for the class 'spam'" in done.stderr) == (2, True)


def test_an_answers_probabilities_are_not_taken_for_scores(tickets, calibrant):
    pd.read_csv("answers.csv").drop(columns="id").to_csv("again.csv", index=False)
    assert "name them with --score-columns" in calibrant("predict", "again.csv", "--model", "m").stderr


@pytest.mark.parametrize("names", [("-1", "0", "1"), ("1", "0", "-1")])
def test_the_columns_of_signed_classes_are_found(database, calibrant, names):
    store_class_model(database, names=names)
    pd.DataFrame({"p_1": [0.1], "p_0": [0.2], "p_-1": [0.7]}).to_csv("moods.csv", index=False)
    assert calibrant("predict", "moods.csv", "--model", "m", "--out", "answers.csv").returncode == 0
    assert pd.read_csv("answers.csv")["class"].tolist() == [-1]


def test_a_checks_classes_are_worded_as_its_verdict_is(calibrant):
    scores, labels = simulate(np.random.default_rng(0), 3000, odds=[1, 1, 5])
    pd.DataFrame(scores, columns=NAMES).assign(y=np.array(NAMES)[labels]).to_csv("t.csv", index=False)
    shown = calibrant("check", "t.csv", "--target", "y", "--score-columns", ",".join(NAMES)).stdout
    assert next(line for line in shown.splitlines() if "  spam " in line).split()[-1] == "miscalibrated"


def test_a_shadow_does_not_save_by_being_wrong(database, calibrant):
    rule = ThresholdRule(fp_cost=4, fn_cost=1)
    store_class_model(database, policy=Policy(label_maturity=0), rule=rule)
    store_shadow(database, **version_of((*NAMES, "legal")), rule=rule, threshold=0.8)
    scores, labels = simulate(np.random.default_rng(0), 600)
    rows = pd.DataFrame(scores, columns=NAMES).assign(id=range(600), label=np.array(NAMES)[labels])
    rows[[*SHADOW, "shadow_score_legal"]] = 0.2, 0.2, 0.2, 0.4  # always wrong, and never acted on
    rows.assign(predicted_at="2026-03-02 12:00").to_csv("tickets.csv", index=False)
    calibrant("predict", "tickets.csv", "--model", "m")
    calibrant("outcomes", "tickets.csv", "--model", "m")
    report = read_comparison(database, WindowQuery(model="m"))
    assert report.cost_per_case.shadow == pytest.approx(report.accuracy.active)
    assert report.verdict == "worse"
    with np.errstate(divide="raise"):
        assert read_comparison(database, WindowQuery(model="m", class_name="legal")).labelled == 600


def test_a_shadow_is_compared_over_all_classes(tickets, calibrant, database):
    tickets[["id", "label"]].to_csv("labels.csv", index=False)
    calibrant("outcomes", "labels.csv", "--model", "m")
    report = read_comparison(database, WindowQuery(model="m"))
    assert report.verdict == "worse"
    for side, scores in (("active", tickets.iloc[:, :3]), ("shadow", tickets[SHADOW])):
        top = np.array(NAMES)[scores.to_numpy().argmax(axis=1)]
        assert getattr(report.accuracy, side) == pytest.approx(accuracy_score(tickets.label, top))
        assert getattr(report.log_loss, side) == pytest.approx(log_loss(tickets.label, scores))
        assert getattr(report.brier, side) == pytest.approx(brier_score_loss(tickets.label, scores))
