"""Estimators of many classes, from their files to a version's scores, against each library's own answers."""

import catboost
import joblib
import lightgbm
import numpy as np
import onnx
import pandas as pd
import pytest
import xgboost
from scipy.special import logit, softmax
from skl2onnx import to_onnx
from sklearn import ensemble, linear_model
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import log_loss
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder
from sklearn.svm import SVC, LinearSVC

from calibrant.errors import InvalidInput
from calibrant.estimators import artifacts, loading, training
from calibrant.estimators.formats import trial
from calibrant.estimators.order import likelier_order
from calibrant.estimators.schema import infer_schema, rows_of
from calibrant.estimators.stored import scorer_of_arrays
from tests.support import array_reader, estimators
from tests.support.model_files import load_in_this_process

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(RANDOM.normal(size=(300, 3)).astype(np.float32), columns=["a", "b", "c"], dtype=float)
CODES = (3 * FRAME.to_numpy() + RANDOM.gumbel(size=(300, 3)) + [1, 0, -1]).argmax(axis=1)
NAMES = np.array(["billing", "bug", "spam"])[CODES]
ORDER = (2, 0, 1)


@pytest.fixture(autouse=True)
def no_child_process(monkeypatch):
    monkeypatch.setattr(trial, "try_loading", load_in_this_process)


@pytest.fixture
def loaded(tmp_path):
    def load(model, native=False):
        path = tmp_path / "model.json"
        if isinstance(model, onnx.ModelProto):
            path.write_bytes(model.SerializeToString())
        elif native:
            getattr(model, "booster_", model).save_model(str(path))
        else:
            joblib.dump(model, path)
        return loading.read_estimator(path, trust_pickle=True).estimator

    return load


def served(estimator, outputs=ORDER):
    spec, file = artifacts.pack(estimator, loading.schema_of(estimator, FRAME), outputs, FRAME)
    return spec, artifacts.load_scorer(spec, file), rows_of(FRAME, spec.schema)


def own_answer(model):
    if not hasattr(model, "predict_proba"):
        return model.decision_function(FRAME)
    answer = model.predict_proba(FRAME)
    return answer / answer.sum(axis=1, keepdims=True)


def xgb(kind=xgboost.XGBClassifier, **settings):
    return kind(n_estimators=5, n_jobs=1, **settings)


def lgb(**settings):
    return lightgbm.LGBMClassifier(n_estimators=11, n_jobs=1, verbose=-1, **settings)


def cat(**settings):
    return catboost.CatBoostClassifier(5, verbose=0, thread_count=1, allow_writing_files=False, **settings)


def forest(**settings):
    return ensemble.RandomForestClassifier(11, random_state=0, **settings)


COMPILED = {
    "logistic": make_pipeline(StandardScaler(), linear_model.LogisticRegression()),
    "discriminant": LinearDiscriminantAnalysis(),
    "margins": LinearSVC(),
    "ridge": linear_model.RidgeClassifier(),
    "one against the rest": linear_model.SGDClassifier("log_loss", alpha=0.1, random_state=0),
    "huber": linear_model.SGDClassifier("modified_huber", random_state=0),
    "forest": forest(min_samples_leaf=3),
    "pure leaves": ensemble.ExtraTreesClassifier(3, random_state=0),
    "boosting": ensemble.GradientBoostingClassifier(n_estimators=3),
    "histograms": ensemble.HistGradientBoostingClassifier(max_iter=35, max_depth=2),
    "voting": ensemble.VotingClassifier(
        [("f", forest()), ("l", linear_model.LogisticRegression())], voting="soft", weights=[1, 3]
    ),
    "xgboost": xgb(),
    "xgboost file": xgb(num_parallel_tree=2, subsample=0.7),
    "xgboost softmax file": xgb(objective="multi:softmax"),
    "xgboost dart file": xgb(booster="dart", rate_drop=0.5),
    "lightgbm": lgb(),
    "lightgbm ova file": lgb(objective="multiclassova", sigmoid=0.7),
    "lightgbm forest file": lgb(boosting_type="rf", subsample=0.6, subsample_freq=1),
}
IN_LIBRARY = {
    "bayes": GaussianNB(),
    "xgboost linear file": xgb(booster="gblinear"),
    "xgboost vector leaves file": xgb(multi_strategy="multi_output_tree"),
    "lightgbm linear file": lgb(linear_tree=True),
    "catboost file": cat(),
    "catboost ova file": cat(loss_function="MultiClassOneVsAll"),
}


@pytest.mark.parametrize("name", COMPILED | IN_LIBRARY)
def test_each_class_gets_its_librarys_score_in_the_versions_order(loaded, name):
    model = (COMPILED | IN_LIBRARY)[name].fit(FRAME, CODES)
    spec, scorer, rows = served(loaded(model, native=name.endswith("file")))
    scores = scorer.score(rows)
    np.testing.assert_allclose(scores, own_answer(model)[:, ORDER], atol=5e-7 if "xgb" in name else 1e-9)
    assert (scorer.path == "compiled") == (name in COMPILED), scorer.reason
    assert scorer.score([]).shape == (0, 3)
    if name in COMPILED:
        assert np.array_equal(scorer_of_arrays(spec, scorer.arrays).score(rows[-1:]), scores[-1:])
        by_the_manual = array_reader.score(
            array_reader.read_arrays(scorer.arrays), spec.schema.features, rows[0]
        )
        if spec.response == "predict_proba":
            by_the_manual /= by_the_manual.sum()
        np.testing.assert_allclose(scores[0], by_the_manual[list(ORDER)], atol=1e-12)


@pytest.mark.parametrize("model", [linear_model.LogisticRegression(), LinearSVC(), GaussianNB()], ids=str)
@pytest.mark.parametrize("place", [0, 2])
def test_one_class_is_scored_against_the_rest(model, place):
    answer = own_answer(model.fit(FRAME, NAMES))
    expected = answer if hasattr(model, "predict_proba") else logit(softmax(answer, axis=1))
    _, scorer, rows = served(model, place)
    np.testing.assert_allclose(scorer.score(rows), expected[:, place], atol=1e-9)
    assert (scorer.path == "compiled") == hasattr(model, "coef_")


def test_three_pairs_of_classes_are_not_taken_for_three_classes(loaded):
    pairs, each = (make_pipeline(SVC(decision_function_shape=shape)) for shape in ("ovo", "ovr"))
    _, scorer, rows = served(loaded(pairs.fit(FRAME, NAMES)))
    np.testing.assert_allclose(scorer.score(rows), own_answer(each.fit(FRAME, NAMES))[:, ORDER])


@pytest.mark.parametrize(
    "model", [OneVsRestClassifier(GaussianNB()), forest(), xgb()], ids=["ovr", "rf", "xgb"]
)
def test_several_targets_are_not_taken_for_classes(loaded, model):
    with pytest.raises(InvalidInput, match="several targets"):
        loaded(model.fit(FRAME, (FRAME > 0).astype(int)))


@pytest.mark.parametrize("zipmap", [True, False])
def test_an_onnx_classifier_keeps_its_class_names(loaded, zipmap):
    model = linear_model.LogisticRegression().fit(FRAME, NAMES)
    estimator = loaded(to_onnx(model, FRAME.to_numpy(np.float32), options={"zipmap": zipmap}))
    _, scorer, rows = served(estimator)
    assert loading.class_names(estimator) == ["billing", "bug", "spam"]
    np.testing.assert_allclose(scorer.score(rows), own_answer(model)[:, ORDER], atol=1e-6)


def test_an_onnx_network_may_end_in_logits(loaded):
    graph = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        net (float[N, 3] x) => (float[N, 3] y)
        <float[3, 3] w = {2, 0, 0, 0, 2, 0, 0, 0, 2}> { y = Gemm(x, w) }""")
    spec, scorer, rows = served(loaded(graph))
    assert spec.response == "decision_function"
    np.testing.assert_allclose(scorer.score(rows), 2 * FRAME.to_numpy()[:, ORDER])


def test_numbered_classes_meet_names_only_through_a_list(loaded):
    numbered, named = loaded(lgb().fit(FRAME, NAMES), native=True), GaussianNB().fit(FRAME, NAMES)
    assert loading.match_classes(numbered, "y", ["2.0", "0"]) == ["0", "1", "2"]
    assert loading.match_classes(numbered, "y", ["Bug"], ["spam", "bug", "x"]) == ["spam", "bug", "x"]
    for cause, estimator, labels, listed in [
        ("only as 0 to 2, but the target has 'bug'.*`categories`", numbered, ["bug"], None),
        ("the target has '3'", numbered, ["1", "2", "3"], None),
        ("lists 2 classes", numbered, ["bug"], ["bug", "spam"]),
        ("differ only in case", numbered, ["bug"], ["bug", "Bug", "spam"]),
        ("names its classes", named, ["bug"], ["a", "b", "c"]),
        ("'other', which is none of", named, ["bug", "other"], None),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            loading.match_classes(estimator, "y", labels, listed)


def test_a_target_encoder_with_a_column_for_each_class_compiles():
    frame, _ = estimators.customers()
    encode = make_column_transformer((TargetEncoder(), ["plan", "branch"]), remainder="passthrough")
    model = make_pipeline(encode, forest()).fit(frame, NAMES)
    schema, scorer = estimators.served(model, frame, ORDER)
    scores = scorer.score(rows_of(estimators.typed(frame), schema))
    assert scorer.path == "compiled"
    np.testing.assert_allclose(scores, model.predict_proba(frame)[:, ORDER], atol=1e-12)


@pytest.mark.parametrize(
    "model", [linear_model.LogisticRegression(), xgb(multi_strategy="multi_output_tree")], ids=["lr", "xgb"]
)
def test_columns_in_another_order_are_noticed(model):
    model.fit(FRAME.to_numpy(), CODES)
    spec, scorer, rows = served(model, (0, 1, 2))
    assert likelier_order(model, spec.schema, scorer, rows, CODES) is None
    assert likelier_order(model, spec.schema, scorer, [row[::-1] for row in rows], CODES)[0] == list("cba")


@pytest.mark.parametrize("recipe", ["boosting", "forest", "logistic"])
def test_recipes_fit_many_classes_though_one_has_a_single_row_and_one_none(recipe):
    labels, folds, (schema, _) = np.append(CODES[:-1], 4), np.arange(300) % 2, infer_schema(FRAME, {})
    tuned = training.tune(recipe, FRAME, schema, labels, folds, 0, classes=5)
    scores = training.out_of_fold_scores(tuned, FRAME, schema, labels, folds, 0, classes=5)
    assert log_loss(CODES[:-1], scores[:-1], labels=range(5)) < 0.65  # the classes' shares alone give 1.07
    assert scores[:, 3].mean() < 0.01
    pipeline = training.fit_estimator(tuned, FRAME, schema, labels, 0, classes=5)
    assert artifacts.load_scorer(*artifacts.pack(pipeline, schema, (0, 1, 2, 3, 4), FRAME)).path == "compiled"


@pytest.mark.parametrize("model", [forest(), lgb(num_leaves=400, min_child_samples=1)], ids=["rf", "lgb"])
def test_large_trees_score_many_classes(model):
    noise = np.random.default_rng(1)
    model.fit(pd.DataFrame(noise.normal(size=(1500, 3)), columns=FRAME.columns), noise.integers(3, size=1500))
    _, scorer, rows = served(model)
    assert not scorer._program.members["has_small_trees"].any()
    np.testing.assert_allclose(scorer.score(rows), own_answer(model)[:, ORDER], atol=1e-9)
