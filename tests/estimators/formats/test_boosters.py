"""The compiled trees against XGBoost and LightGBM themselves, over seeded random boosters."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

from calibrant.estimators import artifacts, formats, loading
from tests.support.model_files import on_and_beside

CODES = [0, 1, 2, 5, 33, 64, 700]
ODD_CODES = [-1, -0.5, 0.5, 2.999, 3, 701, 1e9, np.nan]
NEAR_ZERO = [0.0, 1e-36, -1e-36, 1e-35, -1e-35, 2e-35, -2e-35, np.nan]


def table(random, rows=400):
    """Columns with gaps, with none, with many zeros, and of category codes."""
    values = np.column_stack(
        [
            np.where(random.random(rows) < 0.2, np.nan, random.normal(size=rows)),
            random.normal(size=rows) * 10.0 ** random.integers(-3, 7),
            random.integers(-2, 3, rows) * random.choice([1, 0.1]),
            np.where(random.random(rows) < random.choice([0, 0.1]), np.nan, random.choice(CODES, rows)),
        ]
    )
    signal = np.nan_to_num(values[:, 0], nan=1) + np.sign(values[:, 1]) + (values[:, 2] == 0)
    return values, (signal + 2 * np.isin(values[:, 3], [0, 33, 700]) + random.logistic(size=rows) > 2) * 1


def hard_rows(random, points, rows=1000):
    pools = [np.append(on_and_beside(points.get(i, [])), NEAR_ZERO) for i in range(3)]
    return np.column_stack([random.choice(pool, rows) for pool in (*pools, CODES * 2 + ODD_CODES)])


def scorer_of(estimator, frame):
    spec, blob = artifacts.pack(estimator, loading.schema_of(estimator, frame), 1, frame)
    return spec, artifacts.load_scorer(spec, blob)


def scores_of(name, content, values, rows):
    _, scorer = scorer_of(formats.load_native(name, content), pd.DataFrame(values, columns=list("abcd")))
    return scorer, scorer.score(np.where(np.isnan(rows), None, rows).tolist())


XGBOOST = [
    {},
    {"base_score": 0.03, "max_cat_to_onehot": 1000},
    {"booster": "dart", "rate_drop": 0.4},
    {"num_parallel_tree": 3, "subsample": 0.6},
    {"tree_method": "exact", "gamma": 6},  # pruning leaves deleted nodes in the file
    {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 20},
    {"objective": "reg:logistic", "scale_pos_weight": 5},
    {"min_child_weight": 1e6},  # every tree is one leaf
]


@pytest.mark.parametrize("seed", range(2 * len(XGBOOST)))
def test_random_xgboost_files_compile_to_xgboosts_scores(seed):
    random = np.random.default_rng(seed)
    (values, labels), spare = table(random), table(random)
    settings = {"objective": "binary:logistic", "nthread": 1, "max_depth": random.integers(1, 8), "eta": 0.6}
    settings |= XGBOOST[seed // 2]
    kinds = {} if "tree_method" in settings else {"feature_types": list("qqqc"), "enable_categorical": True}
    stopping = {"evals": [(xgboost.DMatrix(*spare, **kinds), "spare")], "early_stopping_rounds": 3}
    booster = xgboost.train(
        settings,
        xgboost.DMatrix(values, labels, **kinds),
        25,
        verbose_eval=False,
        **stopping if seed % 2 else {},
    )
    nodes = booster.trees_to_dataframe().dropna(subset="Split")
    rows = hard_rows(random, {i: nodes["Split"][nodes["Feature"] == f"f{i}"] for i in range(3)})
    scorer, scores = scores_of(
        "xgboost", bytes(booster.save_raw(random.choice(["json", "ubj"]))), values, rows
    )
    assert scorer.path == "compiled", scorer.reason
    rounds = (0, booster.best_iteration + 1 if seed % 2 else 0)
    expected = booster.predict(xgboost.DMatrix(rows, **kinds), iteration_range=rounds)
    np.testing.assert_allclose(scores, expected, rtol=0, atol=3e-7)


LIGHTGBM = [
    {},
    {"zero_as_missing": True},
    {"use_missing": False},
    {"sigmoid": 0.4, "max_cat_to_onehot": 100},
    {"boosting": "dart", "drop_rate": 0.4},
    {"boosting": "rf", "bagging_fraction": 0.6, "bagging_freq": 1},
    {"objective": "cross_entropy", "boost_from_average": False},
    {"min_data_in_leaf": 1000, "feature_pre_filter": False},  # every tree is one leaf
]


@pytest.mark.parametrize("seed", range(2 * len(LIGHTGBM)))
def test_random_lightgbm_files_compile_to_lightgbms_scores(seed):
    random = np.random.default_rng(seed)
    values, labels = table(random)
    settings = {"objective": "binary", "num_threads": 1, "verbose": -1, "num_leaves": random.integers(2, 30)}
    settings |= {"min_data_in_leaf": 5, "min_data_per_group": 5} | LIGHTGBM[seed // 2]
    booster = lightgbm.train(settings, lightgbm.Dataset(values, labels, categorical_feature=[3]), 20)
    nodes = booster.trees_to_dataframe()
    points = {i: nodes["threshold"][nodes["split_feature"] == f"Column_{i}"] for i in range(3)}
    rows = hard_rows(random, points)
    scorer, scores = scores_of("lightgbm", booster.model_to_string().encode(), values, rows)
    assert scorer.path == "compiled", scorer.reason
    np.testing.assert_allclose(scores, booster.predict(rows, num_threads=1), rtol=0, atol=1e-12)


def xgb(**settings):
    return xgboost.XGBClassifier(n_estimators=8, n_jobs=1, **settings)


def lgb(**settings):
    return lightgbm.LGBMClassifier(n_estimators=8, n_jobs=1, verbose=-1, min_data_per_group=5, **settings)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (xgb(booster="gblinear"), "linear booster"),
        (xgb(objective="multi:softprob", num_class=2), "multi:softprob"),
        (xgb(objective="binary:logitraw"), "binary:logitraw"),
        (lgb(linear_tree=True), "linear trees"),
        (lgb(objective="multiclass", num_class=2), "multiclass"),
    ],
)
def test_a_booster_with_no_compiled_form_runs_in_its_library(model, cause):
    values, labels = table(np.random.default_rng(0))
    model.fit(values, labels)
    if isinstance(model, xgboost.XGBClassifier):
        scorer, scores = scores_of("xgboost", bytes(model.get_booster().save_raw()), values, values)
    else:
        scorer, scores = scores_of("lightgbm", model.booster_.model_to_string().encode(), values, values)
    assert scorer.path == "library"
    assert cause in scorer.reason
    np.testing.assert_allclose(scores, model.predict_proba(values)[:, 1], rtol=0, atol=1e-7)


def encoded(encoder, model, **settings):
    prepare = make_column_transformer(
        (encoder, ["d"]), (StandardScaler(), ["b"]), remainder="passthrough", **settings
    )
    return make_pipeline(prepare, model)


def ordinal():
    return OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)


WRAPPED = {
    "XGBoost, categories": xgb(enable_categorical=True),
    "XGBoost, its own gap": encoded(ordinal(), xgb(missing=-1)),
    "XGBoost, sparse": encoded(OneHotEncoder(handle_unknown="ignore"), xgb(), sparse_threshold=1),
    "XGBoost, forest": xgboost.XGBRFClassifier(n_estimators=5, n_jobs=1, enable_categorical=True),
    "XGBoost, calibrated": CalibratedClassifierCV(encoded(ordinal(), xgb()), cv=2),
    "LightGBM, categories": lgb(),
    "LightGBM, sparse": encoded(OneHotEncoder(handle_unknown="ignore"), lgb(), sparse_threshold=1),
    "LightGBM, calibrated": CalibratedClassifierCV(encoded(ordinal(), lgb(sigmoid=2)), cv=2),
}


@pytest.mark.parametrize("name", WRAPPED)
def test_boosters_compile_inside_scikit_learns_classes(name):
    values, labels = table(np.random.default_rng(1))
    texts = pd.Series([f"code {code}" for code in values[:, 3]], dtype=object)
    frame = pd.DataFrame(values[:, :3], columns=list("abc")).assign(d=texts)
    fitted_on = frame.astype({"d": "category"}) if "categories" in name or "forest" in name else frame
    model = WRAPPED[name].fit(fitted_on, labels)
    spec, scorer = scorer_of(model, frame)
    assert scorer.path == "compiled", scorer.reason
    requests = frame.astype(object).where(frame.notna(), None).to_dict("records")
    scores = scorer.score([spec.schema.bind(each).row for each in requests])
    np.testing.assert_allclose(scores, model.predict_proba(fitted_on)[:, 1], rtol=0, atol=5e-7)
