"""`check` and `calibrate` on many classes, against scikit-learn, published figures and the command."""

import json

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import softmax
from sklearn import metrics
from sklearn.calibration import calibration_curve

from calibrant import Calibrator, InvalidInput, backtest, calibrate, check
from calibrant.library import audit
from tests.support.checks import assert_alike, with_times
from tests.support.classes import NAMES, simulate
from tests.support.shared_data import data_file

COLUMNS = [f"p_{name}" for name in NAMES]
NAMED = {"score": COLUMNS, "target": "y"}
FLAGS = ["--score-columns", ",".join(COLUMNS), "--target", "y"]


def tickets(rows, odds=None, seed=0):
    probabilities, labels = simulate(np.random.default_rng(seed), rows, odds=odds)
    return pd.DataFrame(probabilities, columns=COLUMNS).assign(y=np.array(NAMES)[labels])


def as_logits(rows):
    return rows.assign(**{name: np.log(rows[name]) + rows.index % 7 * 300 - 900 for name in COLUMNS})


def untidy(rows):
    """Has rows with no scores, with no label, of a class with no column, and in other letters."""
    labels = rows.y.mask(rows.index % 10 == 0).mask(rows.index % 100 == 3, "praise")
    rows = rows.assign(y=labels.mask(rows.index % 10 == 5, rows.y.str.upper()), w=1.0 + rows.index % 3 / 2)
    rows.loc[rows.index % 50 == 1, COLUMNS] = np.nan
    return with_times(rows)


def public(name):
    rows = pd.read_csv(data_file(f"{name}-probabilities.csv.gz"))
    columns = list(rows.columns[:-1])
    labels = rows.label if name == "20news" else rows.label.map(columns.index)
    return rows, columns, labels.to_numpy()


@pytest.mark.parametrize(
    ("name", "ece", "brier", "error"),
    [("cifar10", 0.032588, 0.109952, "too extreme"), ("20news", 0.201136, 0.192912, "too low")],
)
def test_the_command_gives_the_published_figures(calibrant, name, ece, brier, error):
    rows, columns, labels = public(name)
    file = data_file(f"{name}-probabilities.csv.gz")
    result = calibrant("check", file, "--score-columns", ",".join(columns), "--target", "label", "--json")
    report = json.loads(result.stdout)
    found, scores = report["class_metrics"], rows[columns].to_numpy()
    assert (round(found["top_label_ece"], 6), round(found["brier"], 6)) == (ece, brier)
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(labels, scores.argmax(axis=1)))
    given = scores[np.arange(len(labels)), labels]
    assert found["log_loss"] == pytest.approx(-np.log(given.clip(1e-15)).mean())
    assert (result.returncode, report["status"]) == (1, "drift")
    assert error in report["reasons"][0]["detail"]


@pytest.mark.parametrize(("name", "most"), [("cifar10", 0.215), ("20news", 0.315)])
def test_a_calibrator_of_the_even_rows_mends_the_odd_ones(name, most):
    rows, columns, labels = public(name)
    scores = rows[columns].to_numpy()
    probabilities = calibrate(scores[::2], labels[::2]).predict(scores[1::2])
    assert metrics.log_loss(labels[1::2], probabilities) <= most
    assert probabilities.sum(axis=1) == pytest.approx(1)


def test_the_metrics_equal_scikit_learns():
    random = np.random.default_rng(0)
    scores, labels = simulate(random, 3000, 12)
    weights, top = random.uniform(0.001, 0.005, 3000), scores.argmax(axis=1)
    found = check(score=scores, target=labels, weight=weights).class_metrics
    assert (found.labelled, found.unknown) == (3000, 0)
    assert [row.cases for row in found.by_class] == np.bincount(labels).tolist()
    assert found.log_loss == pytest.approx(metrics.log_loss(labels, scores, sample_weight=weights))
    assert found.brier == pytest.approx(metrics.brier_score_loss(labels, scores, sample_weight=weights))
    assert found.accuracy == pytest.approx(metrics.accuracy_score(labels, top, sample_weight=weights))
    for point in found.by_coverage:
        acted = scores.max(axis=1) >= point.threshold
        assert point.coverage == pytest.approx(np.average(acted, weights=weights))
        assert point.accuracy == pytest.approx(np.average((top == labels)[acted], weights=weights[acted]))
    assert len(found.by_coverage) > 10

    report = check(score=scores, target=labels)
    observed, predicted = calibration_curve(labels == 11, scores[:, 11], n_bins=15)
    curve = [(each.observed_rate, each.mean_probability) for each in report.of_class("11").bins if each.count]
    assert np.array(curve) == pytest.approx(np.column_stack([observed, predicted]))
    eces = [check(score=scores[:, index], target=labels == index).metrics.ece for index in range(12)]
    assert report.class_metrics.classwise_ece == pytest.approx(np.mean(eces))


def test_the_class_that_moved_is_named_on_one_budget():
    scores, labels = simulate(np.random.default_rng(0), 12_000, 5, odds=[1, 1, 1, 2, 1])
    report = check(score=scores, target=labels, classes=list("abcde"))
    assert (report.status, report.reasons[0].class_name) == ("drift", "d")
    assert "'d' are too low" in report.reasons[0].detail

    scores, labels = simulate(np.random.default_rng(0), 12_000, 5)
    calm = check(score=scores, target=labels)
    assert calm.status == "ok"
    assert sum(1 / each.drift.alarm_at for each in (calm, *calm.class_checks)) == pytest.approx(0.05)


@pytest.mark.parametrize("engine", ["pandas", "polars-lazy", "duckdb"])
def test_every_engine_gives_the_commands_report_for_logits(calibrant, tmp_path, monkeypatch, frame_of):
    monkeypatch.setattr(audit, "_PART_ROWS", 3000)
    rows = untidy(tickets(3000, odds=[1, 3, 1]))
    rows.to_csv(tmp_path / "rows.csv", index=False)
    flags = [*FLAGS, "--time-column", "at", "--weight-column", "w", "--json"]
    expected = json.loads(calibrant("check", tmp_path / "rows.csv", *flags).stdout)
    assert [(each["code"], each["class"]) for each in expected["reasons"]] == [
        ("miscalibrated", "bug"),
        ("unknown_class", "praise"),
    ]
    assert (expected["class_metrics"]["unknown"], expected["skipped"]) == (30, {"with no score": 60})
    assert_alike(check(frame_of(as_logits(rows)), **NAMED, time="at", weight="w"), expected)


@pytest.mark.xdist_group("spark")
def test_spark_gives_the_same_report(spark):
    rows = as_logits(untidy(tickets(300)))[[*COLUMNS, "y"]]
    assert_alike(
        check(spark.createDataFrame(pa.Table.from_pandas(rows)), **NAMED),
        check(rows, **NAMED).model_dump(mode="json"),
    )


def test_copies_count_once_and_a_class_has_its_own_design_effect():
    rows = tickets(600)
    once, copied = (check(each, **NAMED) for each in (rows, rows.loc[rows.index.repeat(5)]))
    assert copied.skipped == {"repeating a case": 2400}
    assert_alike(copied, once.model_dump(mode="json", include={"class_metrics", "class_checks"}))

    # Each customer keeps to spam or away from it, which says little of whether the top class is right.
    random = np.random.default_rng(0)
    customer = np.arange(20_000) // 500
    scores = softmax(random.normal(0, 0.05, (20_000, 3)), axis=1)
    labels = np.where(customer < 20, 2, random.integers(2, size=20_000))
    assert check(score=scores, target=labels, group="none").of_class("2").status == "drift"
    grouped = check(score=scores, target=labels, group=customer)
    assert "drift" not in [each.status for each in grouped.class_checks]


def test_arrays_take_names_or_indexes():
    rows = tickets(500)
    expected = check(rows, **NAMED).class_metrics
    indexes = rows.y.map(NAMES.index)
    for score, target, classes in (
        (rows[COLUMNS].to_numpy(), rows.y, np.array(NAMES)),
        (rows[COLUMNS].to_numpy().tolist(), indexes, NAMES),
        (rows[COLUMNS], rows.y, None),
    ):
        assert check(score=score, target=target, classes=classes).class_metrics == expected


def test_a_hundred_classes_are_the_most():
    scores, labels = simulate(np.random.default_rng(0), 500, 100)
    found = check(score=scores, target=labels).class_metrics
    assert found.log_loss == pytest.approx(metrics.log_loss(labels, scores, labels=range(100)))
    for call in (check, calibrate):
        with pytest.raises(InvalidInput, match=r"at most 100 classes. Monitor the top class's confidence"):
            call(score=np.column_stack([scores, np.zeros(500)]), target=labels)


@pytest.mark.parametrize("engine", ["pandas", "duckdb"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.assign(p_bug=rows.p_bug.mask(rows.index == 7)), "'p_bug'"),
        (lambda rows: rows.assign(p_bug=rows.p_bug.mask(rows.index == 7, -1)), "'p_bug'"),
        (lambda rows: rows.assign(p_bug=rows.p_bug / 2), "must add up to 1"),
        (lambda rows: rows.assign(**{name: rows[name] * 100 for name in COLUMNS}), "percentages"),
        (lambda rows: rows.assign(y=rows.y.str.len()), "`classes=`"),
        (lambda rows: rows.assign(y=np.nan), "holds no label"),
        (lambda rows: rows.assign(**dict.fromkeys(COLUMNS, np.nan)), "No row is left"),
        (
            lambda rows: rows.assign(y=rows.y.mask(rows.index > 20, rows.index.astype(str))),
            "over 1,000 values",
        ),
    ],
)
def test_bad_rows_are_refused_with_their_cause(frame_of, change, message):
    with pytest.raises(InvalidInput, match=message):
        check(frame_of(change(tickets(1100))), **NAMED)


def test_bad_arguments_are_refused_with_their_cause():
    rows = tickets(100)
    scores, labels = rows[COLUMNS].to_numpy(), rows.y.map(NAMES.index)
    for call, message in (
        (lambda: check(score=scores, target=labels[:5]), "but `score=` has 100, `target=` has 5"),
        (lambda: check(score=scores, target=labels + 1), "Subtract 1"),
        (lambda: check(score=scores, target=rows.y), "`classes=`"),
        (lambda: check(score=scores, target=rows.y, classes=NAMES[:2]), "a different class for each column"),
        (lambda: check(score=scores, target=rows.y, classes="abc"), "is one of `classes=`"),
        (lambda: check(rows, **NAMED, positive="bug"), "only that class's column"),
        (lambda: check(rows, **NAMED).of_class("praise"), "its classes are billing, bug, spam"),
        (lambda: calibrate(scores, labels, true_base_rate=0.1), "for two classes"),
        (lambda: calibrate(scores, labels, method="beta"), "for two classes"),
        (lambda: calibrate(scores, labels * 0), "two or more of the classes"),
        (lambda: calibrate(scores, labels).predict(scores[:, :2]), "each of the 3 classes"),
        (lambda: calibrate(scores, labels).predict(scores * 2), "a probability from 0 to 1"),
        (lambda: calibrate(rows, **NAMED).apply(rows.assign(**{"class": 1}), COLUMNS), "`class_column=`"),
        (lambda: backtest(with_times(rows), **NAMED, time="at", label_delay="1d"), "one column of scores"),
    ):
        with pytest.raises(InvalidInput, match=message):
            call()


@pytest.mark.parametrize("engine", ["pandas", "polars-lazy"])
def test_positive_sets_one_class_against_the_rest(frame_of):
    rows = tickets(1000)
    asked = {"score": "p_bug", "target": "y", "positive": "bug"}
    report, plain = check(frame_of(rows), **asked), check(score=rows.p_bug, target=rows.y == "bug")
    assert (report.positive_class, report.class_metrics) == ("bug", None)
    assert_alike(report, plain.model_dump(mode="json", include={"metrics", "bins", "summary"}))
    expected = calibrate(rows.p_bug, rows.y == "bug").predict([0.1, 0.7])
    assert calibrate(frame_of(rows), **asked).predict([0.1, 0.7]) == pytest.approx(expected)


@pytest.mark.parametrize("logits", [False, True])
def test_every_engine_applies_what_predict_gives(frame_of, logits):
    rows = tickets(400, odds=[1, 4, 1]).round(2)
    rows = as_logits(tickets(400, odds=[1, 4, 1])) if logits else rows
    calibrator = calibrate(rows, **NAMED, method="vector")
    rows.loc[3, COLUMNS], rows.loc[4, "p_bug"] = np.nan, np.inf
    expected = calibrator.predict(rows[COLUMNS].drop(index=4).to_numpy())
    frame = frame_of(rows.reset_index())
    with pytest.raises(InvalidInput, match="'p_bug'"):
        calibrator.apply(frame, COLUMNS)
    applied = calibrator.apply(frame, COLUMNS[::-1], validate=False)
    assert type(applied) is type(frame)
    found = nw.from_native(applied).lazy().collect().to_pandas().set_index("index").sort_index()
    added = ["class", "probability", *(f"probability_{name}" for name in NAMES)]
    assert list(found.columns) == [*rows.columns, *added]
    assert found.loc[[3, 4], added].isna().all(axis=None)
    assert found[added[2:]].drop(index=4).to_numpy() == pytest.approx(expected, abs=1e-12, nan_ok=True)
    scored, expected = found.dropna(), np.delete(expected, 3, axis=0)
    assert scored["class"].tolist() == [NAMES[index] for index in expected.argmax(axis=1)]
    assert scored.probability.to_numpy() == pytest.approx(expected.max(axis=1))


@pytest.mark.parametrize("engine", ["duckdb"])
def test_a_large_lazy_frame_is_fitted_on_a_sample(frame_of):
    rows = tickets(60_000)
    squared = rows.assign(**{name: 2 * np.log(rows[name]) for name in COLUMNS})
    calibrator = calibrate(frame_of(squared), **NAMED, method="temperature")
    assert calibrator.curve.classes.temperature == pytest.approx(2, rel=0.03)


def test_a_saved_calibrator_gives_the_same_probabilities(tmp_path):
    rows = tickets(500, odds=[1, 4, 1])
    calibrator = calibrate(rows[COLUMNS], rows.y)
    calibrator.save(tmp_path / "saved.json")
    loaded = Calibrator.load(tmp_path / "saved.json")
    assert (loaded.classes, loaded.method) == (NAMES, "vector")
    assert (loaded.predict(rows[COLUMNS[::-1]]) == calibrator.predict(rows[COLUMNS].to_numpy())).all()
    for damage in ({"temperature": 0.0}, {"floor": -1.0}, {"scales": [1.0]}, {"names": ["a", "a", "b"]}):
        saved = json.loads(calibrator.to_json())
        saved["curve"]["classes"] |= damage
        with pytest.raises(InvalidInput, match="damaged"):
            Calibrator.from_json(json.dumps(saved))


def test_any_class_has_a_table_and_a_curve(calibrant, tmp_path):
    rows = tickets(3000, odds=[1, 3, 1]).replace("spam", "<i>spam").rename(columns={"p_spam": "p_<i>spam"})
    rows.to_csv(tmp_path / "rows.csv", index=False)
    flags = [tmp_path / "rows.csv", "--score-columns", ",".join(rows.columns[:3]), "--target", "y"]
    whole, one = calibrant("check", *flags, "--out", tmp_path), calibrant("check", *flags, "--class", "BUG")
    assert all(each in whole.stdout for each in ("Classwise ECE", "Coverage", "Top class", "miscalibrated"))
    assert f"{(rows.y == 'bug').sum():,} cases of 'bug'" in one.stdout
    assert "predicted too low" in one.stdout
    page = (tmp_path / "report.html").read_text()
    assert "&lt;i&gt;spam" in page
    assert "<i>" not in page
    assert calibrant("check", *flags, "--class", "praise").returncode == 2
    assert "--score-columns" in calibrant("check", tmp_path / "rows.csv", "--target", "y").stderr

    report = check(rows, score=rows.columns[:3], target="y")
    assert "Classwise ECE" in report._repr_html_()
    drawn = [x for trace in report.plot(class_name="bug").data for x in trace.x]
    assert report.of_class("bug").bins[7].mean_probability in drawn
    assert report.plot("coverage").data
