import pickle
import sys
import types

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from lightgbm import LGBMClassifier
from scipy.stats import loguniform
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, StackingClassifier, VotingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV, TunedThresholdClassifierCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from calibrant.errors import InvalidInput
from calibrant.estimators.loading import (
    class_names,
    feature_columns,
    input_names,
    read_estimator,
    schema_of,
    text_columns,
)
from calibrant.estimators.schema import rows_of
from tests.support.estimators import CATEGORIES, NUMBERS, customers, own_scores, served, typed

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

FRAME, LABELS = customers()
PLAIN = FRAME[NUMBERS]
NATIVE = FRAME.astype(dict.fromkeys(CATEGORIES, "category"))
GAPPY = customers(gaps=0.1)[0]


def linear():
    return LogisticRegression(solver="liblinear")


def lightgbm():
    return LGBMClassifier(n_estimators=10, verbose=-1, n_jobs=1, min_data_per_group=5, cat_smooth=1)


def encoded(model, **options):
    text = make_column_selector(dtype_exclude="number")
    prepare = make_column_transformer((OneHotEncoder(**options), text), remainder=StandardScaler())
    return make_pipeline(prepare, model)


def through_file(estimator, folder, dump=joblib.dump):
    dump(estimator, folder / "model")
    return read_estimator(folder / "model", trust_pickle=dump is not skops.io.dump).estimator


BROUGHT = {
    "SVC": (encoded(SVC()), FRAME),
    "MLP": (MLPClassifier((4,), max_iter=5), PLAIN),
    "kNN": (make_pipeline(SelectKBest(k=2), KNeighborsClassifier()), PLAIN),
    "ufunc": (make_pipeline(FunctionTransformer(np.log1p), GaussianNB()), PLAIN),
    "stacking": (StackingClassifier([("a", encoded(linear())), ("b", encoded(SVC()))], cv=2), FRAME),
    "grid": (GridSearchCV(encoded(linear()), {"logisticregression__C": [1, 2]}, cv=2), FRAME),
    "random search": (encoded(RandomizedSearchCV(linear(), {"C": loguniform(1, 2)}, n_iter=1, cv=2)), FRAME),
    "tuned threshold": (TunedThresholdClassifierCV(linear(), cv=2, thresholds=3), PLAIN),
    "frozen": (CalibratedClassifierCV(FrozenEstimator(encoded(SVC()).fit(FRAME, LABELS))), FRAME),
    "early stopping": (HistGradientBoostingClassifier(max_iter=3, early_stopping=True, scoring="f1"), NATIVE),
    "booleans": (linear(), PLAIN.assign(adult=PLAIN.age > 40)),
    "padded text": (encoded(linear()), " " + FRAME[["plan"]]),
    "None as gap": (make_pipeline(OneHotEncoder(), linear()), typed(GAPPY)[["plan", "branch"]]),
    "free text": (make_pipeline(make_column_transformer((TfidfVectorizer(), "plan")), linear()), FRAME),
    "XGBoost": (XGBClassifier(n_estimators=5, enable_categorical=True, n_jobs=1), NATIVE),
    "XGBoost, sparse": (encoded(XGBClassifier(n_estimators=5, n_jobs=1)), GAPPY),
    "LightGBM": (lightgbm(), GAPPY.astype(dict.fromkeys(CATEGORIES, "category"))),
    "LightGBM, ordered": (lightgbm(), NATIVE.assign(plan=NATIVE.plan.cat.as_ordered())),
    "LightGBM, spaces": (lightgbm(), PLAIN.rename(columns={"age": "age in years"})),
}


@pytest.mark.parametrize("name", BROUGHT)
def test_a_brought_estimator_scores_as_it_does_at_home_alone_and_in_a_batch(name, tmp_path):
    estimator, frame = BROUGHT[name]
    schema, scorer = served(through_file(estimator.fit(frame, LABELS), tmp_path), frame)
    rows = rows_of(typed(frame), schema)
    scores = scorer.score(rows)
    assert scores == pytest.approx(own_scores(estimator, frame), abs=1e-9)
    for index in sorted(range(len(rows)), key=lambda i: -rows[i].count(None))[:3]:
        assert scorer.score([rows[index]])[0] == pytest.approx(scores[index], abs=1e-9)


@pytest.mark.parametrize("dump", [joblib.dump, lambda *given: joblib.dump(*given, compress=3)])
def test_a_pickle_needs_trust_whatever_its_name(dump, tmp_path):
    path = tmp_path / "model.skops"
    dump(linear().fit(PLAIN, LABELS), path)
    with pytest.raises(InvalidInput, match="`trust_pickle`"):
        read_estimator(path, trust_pickle=False)
    assert class_names(read_estimator(path, trust_pickle=True).estimator) == ["false", "true"]


@pytest.fixture
def own_code(monkeypatch):
    module = types.ModuleType("my_features")
    exec("def doubled(x): return 2 * x", vars(module))
    monkeypatch.setitem(sys.modules, "my_features", module)
    return make_pipeline(FunctionTransformer(module.doubled), linear()).fit(PLAIN, LABELS)


@pytest.mark.parametrize("dump", [joblib.dump, skops.io.dump])
def test_the_users_own_code_is_refused_by_name(own_code, dump, tmp_path):
    with pytest.raises(InvalidInput, match=r"my_features\.doubled.*`score_column`"):
        through_file(own_code, tmp_path, dump)


def test_own_code_that_is_not_installed_is_refused_by_name(own_code, tmp_path):
    (tmp_path / "model").write_bytes(pickle.dumps(own_code))
    del sys.modules["my_features"].doubled
    with pytest.raises(InvalidInput, match=r"doubled.*`score_column`"):
        read_estimator(tmp_path / "model", trust_pickle=True)
    sys.modules["my_features"] = None
    with pytest.raises(InvalidInput, match=r"my_features.*`score_column`"):
        read_estimator(tmp_path / "model", trust_pickle=True)


@pytest.mark.parametrize("dump", [joblib.dump, skops.io.dump])
def test_a_missing_library_names_its_extra(dump, tmp_path, monkeypatch):
    dump(lightgbm().fit(PLAIN, LABELS), tmp_path / "model")
    monkeypatch.setitem(sys.modules, "lightgbm.sklearn", None)
    with pytest.raises(InvalidInput, match=r"calibrant\[lightgbm\]"):
        read_estimator(tmp_path / "model", trust_pickle=True)


@pytest.mark.parametrize(
    ("estimator", "reason"),
    [
        (linear(), "not fitted"),
        (encoded(linear()), "not fitted"),
        (GaussianNB().fit(PLAIN, np.arange(len(PLAIN)) % 101), "101 classes.*top class's confidence"),
        (DecisionTreeClassifier().fit(PLAIN, np.c_[LABELS, LABELS]), "several targets"),
        (LinearRegression().fit(PLAIN, LABELS), "not a scikit-learn classifier"),
        ({"model": 1}, "holds a dict"),
        (VotingClassifier([("a", GaussianNB())]).fit(PLAIN, LABELS), "gives no score"),
        (RandomizedSearchCV(SVC(), {"C": loguniform(1, 2)}, n_iter=1).fit(PLAIN, LABELS), "best_estimator_"),
    ],
)
def test_what_cannot_serve_is_refused_with_the_reason(estimator, reason, tmp_path):
    with pytest.raises(InvalidInput, match=reason):
        through_file(estimator, tmp_path, skops.io.dump)


@pytest.mark.parametrize(
    ("content", "reason"),
    [(b"", "not a skops"), (b"a,b\n", "not a skops"), (b"PK\x03\x04cut", "whole"), (b"\x80\x04", "whole")],
)
def test_a_file_that_is_no_estimator_is_refused(content, reason, tmp_path):
    (tmp_path / "model").write_bytes(content)
    with pytest.raises(InvalidInput, match=reason):
        read_estimator(tmp_path / "model", trust_pickle=True)


def test_a_tree_that_points_outside_itself_is_refused_before_it_runs(tmp_path):
    model = HistGradientBoostingClassifier(max_iter=1).fit(PLAIN, LABELS)
    assert through_file(model, tmp_path, skops.io.dump).n_iter_ == 1
    model._predictors[0][0].nodes["left"][0] = 10**6
    with pytest.raises(InvalidInput, match="damaged"):
        through_file(model, tmp_path, skops.io.dump)


def test_the_schema_holds_what_the_estimator_reads_and_what_it_refuses():
    estimator = make_pipeline(
        make_column_transformer(
            (OneHotEncoder(), ["branch"]),
            (OneHotEncoder(handle_unknown="ignore"), ["region"]),
            (SimpleImputer(), ["amount"]),
            ("passthrough", ["age"]),
        ),
        linear(),
    ).fit(FRAME, LABELS)
    schema, scorer = served(estimator, FRAME)
    request = {"amount": None, "age": 30, "branch": "007", "region": "north"}
    bound = schema.bind(request)
    at_home = FRAME[:1].assign(amount=np.nan, age=30, branch="007", region=99)
    assert scorer.score([bound.row]) == pytest.approx(own_scores(estimator, at_home))
    assert bound.unseen == ["region"]
    assert text_columns(estimator, list(FRAME)) == ["branch"]
    for name, value in [("age", None), ("branch", None), ("branch", "0007")]:
        with pytest.raises(InvalidInput, match=name):
            schema.bind(request | {name: value})


def test_a_category_that_one_folds_encoder_refuses_is_refused():
    frame = pd.DataFrame({"plan": ["only once", *FRAME.plan[1:]]})
    folds = [(np.arange(150), np.arange(150, 300)), (np.arange(1, 150), np.arange(150, 300))]
    estimator = CalibratedClassifierCV(encoded(linear()), cv=folds).fit(frame, LABELS)
    (feature,) = schema_of(estimator, typed(frame)).features
    assert not feature.accepts_unseen
    assert set(feature.categories) == set(FRAME.plan[1:150])


@pytest.mark.parametrize("model", [linear(), lightgbm()])
def test_a_bare_array_binds_the_files_columns_in_order(model):
    estimator = model.fit(PLAIN.to_numpy(), LABELS)
    schema, scorer = served(estimator, PLAIN)
    assert input_names(estimator) is None
    assert scorer.score(rows_of(typed(PLAIN), schema)) == pytest.approx(
        own_scores(estimator, PLAIN.to_numpy())
    )
    with pytest.raises(InvalidInput, match=r"3 unnamed columns.*`drop`"):
        feature_columns(estimator, list(FRAME))


def test_missing_columns_are_named():
    with pytest.raises(InvalidInput, match="'visits', 'age'"):
        feature_columns(linear().fit(PLAIN, LABELS), ["amount", "plan"])
