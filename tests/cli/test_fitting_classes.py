import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn import metrics
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

from calibrant.operations.registry.serving import load_served
from tests.support.classes import NAMES, simulate
from tests.support.databases import on_both
from tests.support.shared_data import data_file

COLUMNS = ("--score-columns", ",".join(NAMES))


def scored(rows=600, names=NAMES, seed=0, **options):
    scores, labels = simulate(np.random.default_rng(seed), rows, len(names), **options)
    return pd.DataFrame(scores, columns=names).assign(label=np.array(names)[labels])


@pytest.fixture
def fit(calibrant):
    def run(command, frame, *options, refusal=None):
        frame.to_csv("rows.csv", index=False)
        rule = ("--fp-cost", 4, "--fn-cost", 1)
        done = calibrant(command, "rows.csv", "--model", "m", "--target", "label", *rule, *options, "--json")
        assert done.returncode == (2 if refusal else 0), done.stderr
        assert (refusal or "") in " ".join(done.stderr.split())
        return None if refusal else json.loads(done.stdout)

    return run


@pytest.mark.parametrize(("name", "most"), [("cifar10", 0.215), ("20news", 0.315)])
def test_the_even_rows_of_public_sets_calibrate_the_odd_ones(api, fit, name, most):
    frame = pd.read_csv(data_file(f"{name}-probabilities.csv.gz"))
    fit("register", frame[::2], "--score-columns", ",".join(frame.columns.drop("label")))
    odd = frame[1::2].rename(columns=lambda column: column.removeprefix("p_"))
    items = [{"scores": scores} for scores in odd.drop(columns="label").to_dict("records")]
    answers = api.post("/predict/batch", json={"items": items}).json()["predictions"]
    served = pd.DataFrame([each["probabilities"] for each in answers]).sort_index(axis=1)
    assert served.sum(axis=1).to_numpy() == pytest.approx(1, abs=1e-9)
    assert metrics.log_loss(odd["label"].astype(str), served, labels=served.columns) <= most


def test_the_figures_are_those_of_scikit_learn(fit, calibrant, database):
    frame = scored(1000).assign(day=pd.date_range("2025-01-01", periods=100).repeat(10))
    frame[list(NAMES)] = 2 * np.log(frame[list(NAMES)])
    fit("register", frame[:800], *COLUMNS, "--calibration", "vector")
    report = fit(
        "register", frame, *COLUMNS, "--calibration", "vector", "--time-column", "day", "--out", "out"
    )

    logits, labels = frame[list(NAMES)].to_numpy()[800:], frame["label"][800:]
    after = load_served(database, "m", 1).version.calibrator(logits)
    for key, p in (("", after), ("_before", np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True))):
        found, right = report[f"class_metrics{key}"], np.array(NAMES)[p.argmax(axis=1)] == labels
        assert found["accuracy"] == pytest.approx(right.mean())
        assert found["log_loss"] == pytest.approx(metrics.log_loss(labels, p), abs=1e-4)
        assert found["brier"] == pytest.approx(metrics.brier_score_loss(labels, p), abs=1e-4)
        assert report[f"metrics{key}"]["log_loss"] == found["log_loss"]
    right, acted = np.array(NAMES)[after.argmax(axis=1)] == labels, after.max(axis=1) >= 0.8
    assert report["threshold"]["expected_cost"] == 4 * (acted & ~right).sum() + (~acted & right).sum()

    references = load_served(database, "m", 2).version.class_references
    assert [each.base_rate for each in references] == [(frame["label"] == name).mean() for name in NAMES]
    assert all(each.calibration_residuals for each in references)
    page = Path("out/report.html").read_text()
    assert all(
        word in page for word in ("Classwise ECE", "Each class against the rest", "billing, bug, spam")
    )
    shown = calibrant("models", "m", "--version", 2).stdout
    assert all(word in shown for word in ("3 classes", "Accuracy", "Classwise ECE", "Coverage"))


def test_a_cap_and_a_review_apply_to_the_top_class(fit):
    frame = scored().assign(amount=np.random.default_rng(0).uniform(1, 9, 600))
    amounts = ("--amount-column", "amount", "--fp-cost-per-amount", 1, "--review-cost", 0.5)
    chosen = fit("register", frame, *COLUMNS, *amounts, "--max-flag-rate", 0.2)["threshold"]
    assert chosen["flag_rate"] == pytest.approx(0.2, abs=0.08)
    assert chosen["reviews"] > 0


def test_columns_are_matched_by_name_and_a_class_may_have_no_rows(fit):
    frame = scored(names=("Credit Card", "bug", "spam", "other")).query("label != 'other'")
    frame.columns = ["p_credit_card", "p_BUG", "p_spam", "p_other", "label"]
    frame.iloc[0, :4] = np.nan
    report = fit("register", frame, "--score-columns", "p_spam, p_BUG,p_credit_card,p_other")
    assert list(report["data"]["classes"]) == ["spam", "bug", "Credit Card", "other"]
    assert report["data"]["skipped"] == {"with no score": 1}
    assert [each["code"] for each in report["warnings"] if "'other' has 0" in each["detail"]]


def with_cell(column, value):
    return lambda frame: frame.assign(**{column: frame[column].mask(frame.index == 3, value)})


@pytest.mark.parametrize(
    ("change", "options", "refusal"),
    [
        (with_cell("label", "refund"), COLUMNS, "Row 5, column 'label': is not one of the classes"),
        (with_cell("bug", 1.5), COLUMNS, "Row 5, column 'bug': must lie in [0, 1]"),
        (with_cell("bug", np.nan), COLUMNS, "each class needs a score"),
        (lambda frame: frame.assign(bug=frame["bug"] / 2), COLUMNS, "must add up to 1"),
        (lambda frame: frame.assign(**frame[list(NAMES)] * 100), COLUMNS, "add up to about 100"),
        (lambda frame: frame.assign(n=frame.index), ("--score-columns", "billing,bug,spam,n"), "Column 'n'"),
        (lambda frame: frame, ("--score-columns", "billing,bug,bug"), "none twice"),
        (lambda frame: frame.assign(label=frame.index % 3), COLUMNS, "is named for a class"),
        (lambda frame: frame, ("--score-column", "bug"), "--positive must name"),
        (lambda frame: frame, (*COLUMNS, "--true-base-rate", 0.1), "--weight-column"),
    ],
)
def test_doubtful_scores_are_refused(fit, calibrant, change, options, refusal):
    fit("register", change(scored(60)), *options, refusal=refusal)
    assert "No models yet" in calibrant("models").stdout


def test_more_than_100_classes_are_refused_with_what_to_do(fit):
    names = [f"c{index}" for index in range(101)]
    frame = pd.DataFrame(0, range(606), names).assign(label=names * 6)
    fit("register", frame, "--score-columns", ",".join(names), refusal="top class's confidence")
    fit("train", frame, refusal="top class's confidence")
    fit("register", frame, "--score-column", "c3", "--positive", "c3", refusal="has 101 classes")


@pytest.mark.parametrize(
    "labels",
    [
        ["yes"] * 50 + ["no"] * 144 + ["unknown"] * 6,
        ["stay"] * 150 + ["churn"] * 48 + ["chrun"] * 2,
        ["yes", "no", "1", "0"] * 50,
        [0, 1] * 90 + [0.5] * 20,
        [18 + index % 40 for index in range(200)],
        [f"t-{index // 2}" for index in range(200)],
    ],
)
def test_strays_quantities_and_ids_are_not_taken_for_classes(fit, labels):
    fit("train", pd.DataFrame({"x": range(200), "label": labels}), refusal="is a third class")


def test_a_misspelt_class_is_refused(fit):
    fit("train", with_cell("label", "biling")(scored()), refusal="misspelling of the class 'billing'")


def test_a_later_version_may_add_classes_but_lose_none(fit, database):
    fit("register", scored(), *COLUMNS)
    names = ("refund", "spam", "bug", "billing")
    report = fit("register", scored(names=names), "--score-columns", ",".join(names))
    assert report["data"]["score_columns"] == [*NAMES, "refund"]
    assert load_served(database, "m").model.class_names == (*NAMES, "refund")
    fit("register", scored(), *COLUMNS, refusal="This version lacks 'refund'")
    fit("train", scored(), refusal="This version lacks 'refund'")
    fit("register", scored(), "--score-column", "bug", "--positive", "bug", refusal="has two classes")


def test_a_two_class_model_does_not_become_one_of_many(fit):
    fit("register", scored().query("label != 'bug'"), "--score-column", "spam", "--positive", "spam")
    fit("register", scored(), *COLUMNS, refusal="the model has two")
    fit("train", scored(), refusal="A later version must have the model's classes")


def iris():
    flowers = load_iris()
    return pd.DataFrame(flowers.data, columns=list("abcd")).assign(label=flowers.target_names[flowers.target])


def test_train_finds_many_classes_or_is_told_them(fit, api):
    frame = iris().replace({"setosa": "10", "versicolor": "20", "virginica": "40"})
    fit("train", frame, refusal="list them with --classes")
    report = fit("train", frame, "--estimator", "logistic", "--classes", "40,20,10")
    assert report["class_metrics"]["accuracy"] > 0.9
    assert api.post("/predict", json={"features": dict(frame.iloc[0, :4])}).json()["class"] == "10"


def test_an_estimator_is_served_in_the_order_of_the_models_classes(fit, database):
    frame = iris()
    fit("train", frame, "--estimator", "logistic", "--classes", "virginica,setosa,versicolor")
    estimator = LogisticRegression(max_iter=500).fit(frame.iloc[::2, :4], frame["label"][::2])
    skops.io.dump(estimator, "model.skops")
    fit("register", frame[1::2], "--estimator", "model.skops")
    scores = load_served(database, "m", 2).scorer.score([frame.iloc[70, :4].tolist()])
    assert scores == pytest.approx(estimator.predict_proba(frame.iloc[[70], :4])[:, [2, 0, 1]])


@on_both
def test_one_class_against_the_rest_takes_the_other_names_as_negatives(fit, calibrant, api):
    report = fit("register", scored(), *COLUMNS, "--positive", "Spam")
    assert (report["positive_class"], report["data"]["score_column"]) == ("spam", "spam")
    assert api.get("/models/m").json()["negative_classes"] == ["billing", "bug"]
    for label, reading in (("spam", True), ("Bug", False), ("not spam", False), (0, False), ("bgu", None)):
        case = api.post("/predict", json={"score": 0.5}).json()["id"]
        sent = api.post("/outcomes", json={"id": case, "label": label})
        assert (sent.status_code == 422) == (reading is None)
        assert api.get(f"/predictions/{case}").json()["label"] is reading

    fit("register", scored(seed=1), "--score-column", "spam")
    later = scored(seed=2)
    columns = ("--score-column", "spam", "--baseline-score-column", "spam")
    with_cell("label", "bgu")(later).to_csv("later.csv")
    assert (
        "must be 'spam' or 'billing' or 'bug'"
        in calibrant("promote", "m", 2, "--data", "later.csv", *columns).stderr
    )
    later.to_csv("later.csv")
    gate = json.loads(calibrant("promote", "m", 2, "--data", "later.csv", *columns, "--json").stdout)["gate"]
    assert (gate["rows"], gate["positives"]) == (600, (later["label"] == "spam").sum())


def test_numbered_classes_against_the_rest_keep_their_own_meaning(fit, database):
    flowers = load_iris()
    frame = iris().assign(label=flowers.target)
    estimator = LogisticRegression(max_iter=500).fit(frame.iloc[::2, :4], frame["label"][::2])
    skops.io.dump(estimator, "model.skops")
    fit("register", frame[1::2], "--estimator", "model.skops", "--positive", 2)
    served = load_served(database, "m")
    assert [served.model.classes.read(each) for each in ("0", "1", "2", "true")] == [False, False, True, None]
    expected = estimator.predict_proba(frame.iloc[[70], :4])[:, 2]
    assert served.scorer.score([frame.iloc[70, :4].tolist()]) == pytest.approx(expected)


def test_a_stray_value_does_not_join_the_rest(fit):
    frame = pd.DataFrame({"x": range(200), "label": ["stay"] * 150 + ["churn"] * 47 + ["left"] * 3})
    fit("train", frame, "--positive", "churn", refusal="is a third class")


def test_a_server_takes_uploads_and_gate_files_of_many_classes(fit, calibrant, serve, monkeypatch):
    monkeypatch.setenv("CALIBRANT_URL", serve().url)
    monkeypatch.delenv("CALIBRANT_DATABASE_URL")
    frame = scored(2200, sharpness=1.5)
    frame[["a", "b", "c"]] = np.log(frame[list(NAMES)])
    fit("register", frame[:600], *COLUMNS)
    fit("train", frame[600:1200], "--estimator", "logistic")
    fit("register", frame[:600], "--score-column", "bug", refusal="the model has 3")
    frame[1200:].to_csv("later.csv", index=False)
    gate = json.loads(calibrant("promote", "m", 2, "--data", "later.csv", "--json").stdout)["gate"]
    logs = next(each for each in gate["checks"] if each["name"] == "log_loss")
    expected = metrics.log_loss(frame["label"][1200:], frame[list(NAMES)][1200:])
    assert [logs["baseline"], logs["candidate"]] == pytest.approx([expected] * 2, rel=0.04)
