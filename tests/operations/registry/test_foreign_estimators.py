"""Estimators that would score wrongly, or not load, for reasons that lie in how they were made."""

import json

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from lightgbm import LGBMClassifier
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier

from calibrant.operations.registry.describe import list_models
from calibrant.operations.registry.serving import load_served
from tests.estimators.older.write import FOLDER, shoppers


@pytest.fixture
def register(calibrant, tmp_path):
    def run(estimator, rows, labels, *options):
        if hasattr(estimator, "fit"):
            joblib.dump(estimator, tmp_path / "model")
            estimator = "model"
        rows.assign(y=labels).to_csv("rows.csv", index=False)
        command = "register rows.csv --model m --target y --threshold 0.5 --trust-pickle --json --estimator"
        return calibrant(*command.split(), estimator, *options)

    return run


def scores(database, rows):
    served = load_served(database, "m")
    return served.scorer.score([served.version.estimator.schema.bind(r).row for r in rows.to_dict("records")])


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ("xgboost-3.0-categories.joblib", "XGBoost before 3.1"),
        ("xgboost-1.7.joblib", "older XGBoost"),
        ("sklearn-1.8-boosting.joblib", "saved by scikit-learn 1.8.0"),
        ("sklearn-1.8-sgd.skops", "saved by scikit-learn 1.8.0"),
        ("sklearn-1.3-tree.joblib", "saved by scikit-learn 1.3.2"),
        ("sklearn-1.3-imputer.joblib", "saved by scikit-learn 1.3.2"),
    ],
)
def test_what_an_older_library_saved_is_refused_by_that_name(database, register, file, cause):
    refused = register(FOLDER / file, *shoppers(1))
    assert refused.returncode == 2
    assert cause in refused.stderr
    assert not list_models(database).models


@pytest.mark.parametrize(
    ("file", "as_it_scored_then", "fitted_with"),
    [
        ("sklearn-1.8-logistic.joblib", [0.720325, 0.3056, 0.319214], "1.8.0"),
        ("xgboost-3.0-numbers.joblib", [0.56387, 0.405405, 0.405405], None),
    ],
)
def test_what_still_runs_keeps_its_scores_and_its_release(
    database, register, file, as_it_scored_then, fitted_with
):
    rows, labels = shoppers(1)
    report = json.loads(register(FOLDER / file, rows, labels).stdout)
    assert scores(database, rows[:3]) == pytest.approx(as_it_scored_then, abs=1e-6)
    assert report["packages"].get("scikit-learn (fitted with)") == fitted_with
    assert ("library_version" in {each["code"] for each in report["warnings"]}) == bool(fitted_with)


def test_todays_xgboost_registers_with_integer_categories(database, register):
    rows, labels = shoppers(0)
    booster = XGBClassifier(n_estimators=3, enable_categorical=True).fit(
        rows.astype({"store": "category"}), labels
    )
    register(booster, *shoppers(1))
    expected = booster.predict_proba(rows.astype({"store": "category"}))[:, 1]
    assert scores(database, rows) == pytest.approx(expected)


def test_columns_and_categories_may_come_from_a_frame(database, register):
    rows, labels = shoppers(0)
    rows["store"] = "s" + rows["store"].astype(str)
    prepare = make_column_transformer(
        (OneHotEncoder(categories=[rows["store"].unique()]), rows.select_dtypes(exclude="number").columns),
        (StandardScaler(), rows.select_dtypes("number").columns),
    )
    pipeline = make_pipeline(prepare, LogisticRegression()).fit(rows, labels)
    assert register(pipeline, rows, labels).returncode == 0
    assert scores(database, rows) == pytest.approx(pipeline.predict_proba(rows)[:, 1])


def applicants(seed, scales):
    random = np.random.default_rng(seed)
    standard = random.normal(size=(800, 4))
    labels = (random.random(800) < expit(standard @ [2, -1.5, 0.5, 0])).astype(int)
    return pd.DataFrame((standard + 3) * scales, columns=list("abcd")), labels


@pytest.mark.parametrize(
    ("estimator", "scales", "reason"),
    [
        (LogisticRegression(), 1, "lifts its AUC"),
        (HistGradientBoostingClassifier(max_iter=10), 1, "lifts its AUC"),
        (make_pipeline(StandardScaler(), LogisticRegression()), [1, 10, 100, 1000], "means or split points"),
        (RandomForestClassifier(5, max_depth=5, random_state=0), [1, 10, 100, 1000], "means or split points"),
        (XGBClassifier(n_estimators=5), [1, 10, 100, 1000], "means or split points"),
        (LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1), [1, 10, 100, 1000], "means or split points"),
    ],
)
def test_a_bare_array_in_another_order_is_refused_until_the_order_is_given(
    database, register, estimator, scales, reason
):
    training, (rows, labels) = applicants(0, scales), applicants(1, scales)
    estimator.fit(training[0].to_numpy(), training[1])
    refused = register(estimator, rows[list("badc")], labels)
    assert reason in refused.stderr
    assert "--columns" in refused.stderr
    assert "suggest a,b," in refused.stderr
    assert not list_models(database).models

    assert register(estimator, rows[list("badc")], labels, "--columns", "a, b, c, d").returncode == 0
    assert scores(database, rows) == pytest.approx(estimator.predict_proba(rows.to_numpy())[:, 1], abs=1e-6)
    assert register(estimator, rows, labels).returncode == 0


def test_the_order_stands_when_drift_alone_hurts_the_estimator(register):
    training, (rows, labels) = applicants(0, [1, 10, 100, 1000]), applicants(1, [1, 10, 100, 1000])
    estimator = make_pipeline(StandardScaler(), LogisticRegression()).fit(training[0].to_numpy(), training[1])
    assert register(estimator, rows.assign(b=60 - rows.b, d=rows.d * 50), labels).returncode == 0


def test_a_skops_file_with_pandas_objects_says_how_to_save_it(register, tmp_path):
    rows, labels = shoppers(0)
    prepare = make_column_transformer((StandardScaler(), rows.columns.values))
    skops.io.dump(make_pipeline(prepare, LogisticRegression()).fit(rows, labels), tmp_path / "m.skops")
    assert "plain lists" in register("m.skops", rows, labels).stderr
