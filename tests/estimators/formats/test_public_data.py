"""Each format's served score against its library's, on real tables made hard."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from calibrant.operations.registry.serving import load_served
from tests.support.model_files import on_and_beside, register_file, served_scores
from tests.support.shared_data import data_file


@cache
def rows_of(name):
    """Features with a gap in one cell in twenty, and the labels."""
    if name == "bank":
        frame = pd.read_csv(data_file("bank-full.csv.gz"), sep=";")
    else:
        frame = pd.read_csv(data_file("Telco-Customer-Churn.csv"), na_values=" ", index_col=0)
    frame = frame.sample(3000, random_state=0).reset_index(drop=True)
    features = frame.iloc[:, :-1]
    features = features.mask(np.random.default_rng(0).random(features.shape) < 0.05)
    return features.astype(dict.fromkeys(texts_of(features), object)), frame.iloc[:, -1]


def texts_of(frame):
    return [name for name in frame if frame[name].dtype.kind != "f" and frame[name].dtype.kind != "i"]


def as_categories(frame, known):
    """pandas makes a gap of a category that is not listed."""
    kinds = {name: pd.CategoricalDtype(sorted(known[name].dropna().unique())) for name in texts_of(known)}
    return frame.assign(
        **{
            name: frame[name].where(frame[name].isin(kind.categories)).astype(kind)
            for name, kind in kinds.items()
        }
    )


def xgboost_file(path, features, labels):
    import xgboost

    table, numbers = as_categories(features, features), labels.str.lower() == "yes"
    model = xgboost.XGBClassifier(enable_categorical=True, early_stopping_rounds=5, n_jobs=1)
    model.fit(table[:1500], numbers[:1500], eval_set=[(table[1500:], numbers[1500:])], verbose=False)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    model.save_model(path)
    nodes = model.get_booster().trees_to_dataframe().dropna(subset="Split")
    points = dict(list(nodes.groupby("Feature")["Split"]))
    return points, lambda rows: model.predict_proba(as_categories(rows, features))[:, 1]


def lightgbm_file(path, features, labels):
    import lightgbm

    model = lightgbm.LGBMClassifier(n_estimators=40, n_jobs=1, verbose=-1, min_data_per_group=20)
    model.fit(as_categories(features, features), labels).booster_.save_model(path)
    points = dict(list(model.booster_.trees_to_dataframe().groupby("split_feature")["threshold"]))
    return points, lambda rows: model.predict_proba(as_categories(rows, features))[:, 1]


def catboost_file(path, features, labels):
    import catboost

    gaps = dict.fromkeys(texts_of(features), "(none)")
    model = catboost.CatBoostClassifier(30, depth=4, thread_count=1, verbose=0, allow_writing_files=False)
    model.fit(features.fillna(gaps), labels, cat_features=list(gaps)).save_model(path)
    points = {features.columns[i]: borders for i, borders in model.get_borders().items()}
    return points, lambda rows: model.predict_proba(rows.fillna(gaps), thread_count=1)[:, 1]


def onnx_file(path, features, labels):
    import onnxruntime
    import skl2onnx

    texts = texts_of(features)
    numbers = [name for name in features if name not in texts]

    def typed(rows):
        return rows.fillna(dict.fromkeys(texts, "")).astype(dict.fromkeys(numbers, np.float32))

    prepare = make_column_transformer(
        (SimpleImputer(), numbers), (OneHotEncoder(handle_unknown="ignore", sparse_output=False), texts)
    )
    model = make_pipeline(prepare, GradientBoostingClassifier(n_estimators=15)).fit(typed(features), labels)
    path.write_bytes(skl2onnx.to_onnx(model, typed(features)[:1]).SerializeToString())
    trees = [each.tree_ for each in model[-1].estimators_[:, 0]]
    points = {
        name: np.concatenate([t.threshold[t.feature == i] for t in trees]) for i, name in enumerate(numbers)
    }

    def predict(rows):
        feed = {name: column.to_numpy()[:, None] for name, column in typed(rows).items()}
        return [each[model.classes_[1]] for each in onnxruntime.InferenceSession(path).run(None, feed)[1]]

    return points, predict


FILES = {
    "model.json": (xgboost_file, "compiled"),
    "model.ubj": (xgboost_file, "compiled"),
    "model.txt": (lightgbm_file, "compiled"),
    "model.cbm": (catboost_file, "library"),
    "model.onnx": (onnx_file, "library"),
}


@pytest.mark.parametrize("file", FILES)
@pytest.mark.parametrize("data", ["bank", "telco"])
def test_the_served_score_is_the_librarys(database, tmp_path, data, file):
    features, labels = rows_of(data)
    write, path = FILES[file]
    points, predict = write(tmp_path / file, features[:2000], labels[:2000])
    gaps = {name: {"gap": "(none)"} for name in texts_of(features)} if file == "model.cbm" else None
    calibration = features.assign(y=labels)[2000:].iloc[:, ::-1]  # so that columns must bind by name
    report = register_file(database, tmp_path / file, calibration, categories=gaps)
    assert report.scoring.path == path, report.scoring.reason
    assert report.metrics_before.roc_auc > 0.75

    random, rows = np.random.default_rng(1), features[2000:].copy()
    for name in rows:
        if name in texts_of(rows):
            rows.loc[random.random(len(rows)) < 0.05, name] = "never seen"
        elif len(points.get(name, ())):
            on_points = random.choice(on_and_beside(points[name]), len(rows))
            rows[name] = np.where(random.random(len(rows)) < 0.5, on_points, rows[name])
    np.testing.assert_allclose(served_scores(database, rows), predict(rows), rtol=0, atol=1e-6)
    if file in ("model.json", "model.txt", "model.onnx"):
        listed = load_served(database, "m").version.estimator.schema.features
        expected = {name: sorted(features[name][:2000].dropna().unique()) for name in texts_of(features)}
        assert {each.name: list(each.categories) for each in listed if each.kind == "category"} == expected
