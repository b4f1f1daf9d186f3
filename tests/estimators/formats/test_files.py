"""What is read from each kind of model file, what is asked for, and what is refused."""

import json
import sys

import joblib
import lightgbm
import numpy as np
import pytest
import skops.io
import xgboost
import yaml
from sklearn.linear_model import LinearRegression, LogisticRegression

from calibrant.errors import InvalidInput
from calibrant.estimators import formats
from calibrant.operations.registry.describe import list_models
from tests.support.fits import subscribers
from tests.support.model_files import register_file, served_scores

ROWS = subscribers(600).assign(y=lambda frame: (frame["outcome"] == "churn") * 1).drop(columns="outcome")
NUMBERS, LABELS = ROWS[["age", "visits"]].astype(float), ROWS["y"]
CODED = NUMBERS.assign(plan=(ROWS["plan"] == "basic") * 1.0)  # not in alphabetical order


def xgb(inputs=NUMBERS, labels=LABELS, kind=xgboost.XGBClassifier, **settings):
    return kind(n_estimators=3, n_jobs=1, **settings).fit(inputs, labels)


def lgb(inputs=NUMBERS, labels=LABELS, kind=lightgbm.LGBMClassifier, **fitting):
    return kind(n_estimators=3, n_jobs=1, verbose=-1).fit(inputs, labels, **fitting)


def cat(inputs=NUMBERS, labels=LABELS, kind="CatBoostClassifier", **settings):
    import catboost

    settings |= {"thread_count": 1, "verbose": 0, "allow_writing_files": False}
    return getattr(catboost, kind)(iterations=3, **settings).fit(inputs, labels)


def graph(model=None, labels=LABELS, **settings):
    import skl2onnx

    model = (model or LogisticRegression()).fit(NUMBERS.to_numpy(), labels)
    return skl2onnx.to_onnx(model, NUMBERS.to_numpy("f4")[:1], **settings)


def neuron(rows, ending="Sigmoid"):
    """One linear unit, as a network's exporter writes it."""
    from onnx import TensorProto, helper, numpy_helper

    nodes = [helper.make_node("MatMul", ["x", "w"], ["z"]), helper.make_node(ending, ["z"], ["p"])]
    ends = [
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, [rows, size])]
        for n, size in (("x", 2), ("p", 1))
    ]
    weights = numpy_helper.from_array(np.array([[-0.03], [0.01]], "f4"), "w")
    made = helper.make_graph(nodes, "neuron", *ends, [weights])
    return helper.make_model(made, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])


@pytest.fixture
def saved(tmp_path):
    def save(model, name="model.json"):
        path = tmp_path / name
        if hasattr(model, "SerializeToString"):
            path.write_bytes(model.SerializeToString())
        else:
            getattr(model, "booster_", model).save_model(path)
        return path

    return save


@pytest.fixture
def refuses(database):
    def check(path, cause, frame=ROWS, **settings):
        with pytest.raises(InvalidInput, match=cause):
            register_file(database, path, frame, **settings)
        assert not list_models(database).models

    return check


def assert_serves(database, frame, expected):
    np.testing.assert_allclose(served_scores(database, frame), expected, rtol=0, atol=1e-6)


NOT_CLASSIFIERS = {
    "reg:squarederror": lambda: xgb(kind=xgboost.XGBRegressor),
    "reg:logistic": lambda: xgb(kind=xgboost.XGBRegressor, objective="reg:logistic"),
    "rank:ndcg": lambda: xgb(NUMBERS.assign(qid=0), kind=xgboost.XGBRanker),
    "binary:hinge": lambda: xgb(objective="binary:hinge"),
    "several targets": lambda: xgb(labels=np.column_stack([LABELS, LABELS])),
    "objective regression": lambda: lgb(kind=lightgbm.LGBMRegressor),
    "lambdarank": lambda: lgb(kind=lightgbm.LGBMRanker, group=[len(ROWS)]),
    "RMSE": lambda: cat(kind="CatBoostRegressor"),
    "no output of probabilities": lambda: graph(LinearRegression()),
    "ONNX model has no output": lambda: neuron(None, "Relu"),
}


@pytest.mark.parametrize("cause", NOT_CLASSIFIERS)
def test_a_model_that_is_no_classifier_is_refused(saved, refuses, cause):
    refuses(saved(NOT_CLASSIFIERS[cause]()), f"{cause}.* no probabilities of classes.*`score_column`")


MAKERS = {"model.json": xgb, "model.txt": lgb, "model.cbm": cat, "model.onnx": graph}


@pytest.mark.parametrize("name", MAKERS)
def test_a_cut_off_file_is_refused(saved, refuses, name):
    path = saved(MAKERS[name](), name)
    content = path.read_bytes()
    for kept in (10, len(content) // 2, len(content) - 3):
        path.write_bytes(content[:kept])
        refuses(path, "cut off or damaged .* save the model again")


def test_a_tree_that_points_outside_itself_is_refused(saved, refuses):
    path = saved(lgb())
    path.write_text(path.read_text().replace("left_child=", "left_child=99", 1))
    refuses(path, "damaged .*points outside itself")


def test_a_child_process_loads_the_file_first(database, saved, refuses):
    path = saved(lgb())
    whole = path.read_text()
    # LightGBM reads its trees in threads, where an error ends the process.
    path.write_text(whole.replace("num_cat=", "num_cut=", 1))
    refuses(path, "LightGBM file is cut off or damaged")
    path.write_bytes(whole.replace("\n", "\r\n").encode())
    assert register_file(database, path, ROWS).scoring.path == "compiled"


@pytest.mark.parametrize(
    ("content", "module", "extra"),
    [
        (b"{}", "xgboost", "xgboost"),
        (b"tree\n", "lightgbm", "lightgbm"),
        (b"CBM1", "catboost", "catboost"),
        (b"\x08\x09", "onnxruntime", "onnx"),
    ],
)
def test_a_missing_extra_is_named(tmp_path, monkeypatch, refuses, content, module, extra):
    (tmp_path / "model").write_bytes(content)
    monkeypatch.setitem(sys.modules, module, None)
    refuses(tmp_path / "model", rf"calibrant\[{extra}\]")


def test_a_library_that_fails_to_import_is_not_taken_for_a_damaged_file(tmp_path, monkeypatch, refuses):
    (tmp_path / "lightgbm.py").write_text("raise OSError('libgomp.so.1: cannot open shared object file')")
    (tmp_path / "model").write_bytes(b"tree\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "lightgbm", raising=False)
    refuses(tmp_path / "model", "LightGBM, which cannot be imported here .libgomp")


def test_a_stored_estimator_of_an_unknown_format_imports_nothing():
    with pytest.raises(InvalidInput, match="format that this release does not know"):
        formats.from_bytes("mlflow", b"")


@pytest.mark.parametrize("make", [xgb, lgb])
def test_text_that_the_model_knows_only_by_code_is_asked_for(database, saved, refuses, make):
    model = make(CODED)
    refuses(saved(model), "does not list the categories of 'plan'. Give `categories`")
    register_file(database, saved(model), ROWS, categories={"plan": ["pro", "basic"]})
    assert_serves(database, ROWS, model.predict_proba(CODED)[:, 1])


def test_xgboosts_unnamed_codes_are_not_taken_for_the_columns_own_numbers(database, saved, refuses):
    model = xgb(CODED.to_numpy(), feature_types=list("qqc"), enable_categorical=True)
    rows, order = CODED.assign(y=LABELS).iloc[:, ::-1], tuple(CODED)
    refuses(saved(model), "categories of 'plan'", rows, columns=order)
    register_file(database, saved(model), rows, columns=order, categories={"plan": "codes"})
    assert_serves(database, CODED, model.predict_proba(CODED.to_numpy())[:, 1])


def test_names_that_xgboost_garbles_are_asked_for(database, saved, refuses):
    rows = ROWS.replace({"basic": "écon"})
    inputs = rows.drop(columns="y").astype({"plan": "category"})
    model = xgb(inputs, enable_categorical=True)
    refuses(saved(model), "categories of 'plan'", rows)
    register_file(database, saved(model), rows, categories={"plan": ["pro", "écon"]})
    assert_serves(database, rows, model.predict_proba(inputs)[:, 1])


@pytest.mark.parametrize(
    ("categories", "cause"),
    [
        ([], "one object"),
        ({"tier": ["a"]}, "'tier', which is not an input"),
        ({"plan": ["pro", "pro "]}, "a category twice"),
        ({"plan": {"pro": 0}}, "a list of texts or numbers"),
    ],
)
def test_a_wrong_categories_file_is_refused(saved, refuses, categories, cause):
    refuses(saved(lgb(CODED)), cause, categories=categories)


def test_catboost_keeps_its_class_names_and_needs_a_word_for_gaps(database, saved, refuses):
    inputs = ROWS[["age", "plan"]].assign(young=(ROWS["age"] < 30).astype(str))
    words = np.where(LABELS, "churn", "stay")
    model = cat(inputs, words, cat_features=["plan", "young"])
    rows = inputs.assign(y=words)
    refuses(
        saved(model), "some in 'plan'", rows.assign(plan=rows["plan"].mask(rows.index == 5)), positive="churn"
    )
    register_file(database, saved(model), rows, positive="churn")
    assert_serves(database, inputs.assign(young=ROWS["age"] < 30), model.predict_proba(inputs)[:, 0])
    with pytest.raises(InvalidInput, match="'plan' needs a value"):
        served_scores(database, inputs.assign(plan=None))


@pytest.mark.parametrize("zipmap", [True, False])
def test_one_onnx_tensor_binds_by_columns_and_keeps_its_class_names(database, saved, zipmap):
    words, model = np.where(LABELS, "churn", "stay"), LogisticRegression()
    path = saved(graph(model, words, options={"zipmap": zipmap}))
    register_file(database, path, ROWS.assign(y=words), positive="churn", columns=("age", "visits"))
    assert_serves(database, ROWS, model.predict_proba(NUMBERS.to_numpy())[:, 0])


@pytest.mark.parametrize("rows", [None, 1])
def test_an_onnx_network_may_end_in_a_sigmoid_and_take_one_row_at_a_time(database, saved, rows):
    register_file(database, saved(neuron(rows)), ROWS, columns=("age", "visits"))
    assert_serves(database, ROWS, 1 / (1 + np.exp(0.03 * ROWS["age"] - 0.01 * ROWS["visits"])))


def test_onnx_margins_are_not_taken_for_probabilities(saved, refuses):
    path = saved(graph(options={"raw_scores": True}))
    refuses(path, "not the probabilities of 2 classes", columns=("age", "visits"))


def test_onnx_weights_in_other_files_are_refused(tmp_path, refuses):
    import onnx

    onnx.save_model(neuron(None), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    refuses(tmp_path / "m.onnx", "keeps its weights in other files")


def mlflow_folder(folder, flavour, **described):
    """The parts of what MLflow 3.19 writes that matter here."""
    inputs = json.dumps([{"type": "double", "name": name, "required": True} for name in NUMBERS])
    flavours = {"python_function": {"loader_module": f"mlflow.{flavour}"}, flavour: described}
    (folder / "MLmodel").write_text(yaml.safe_dump({"flavors": flavours, "signature": {"inputs": inputs}}))
    return folder


@pytest.mark.parametrize(("flavour", "make"), [("xgboost", xgb), ("lightgbm", lgb), ("catboost", cat)])
def test_an_mlflow_signature_names_the_columns_of_a_bare_array(database, tmp_path, saved, flavour, make):
    model = make(NUMBERS.to_numpy())
    folder = mlflow_folder(tmp_path, flavour, data=saved(model).name)
    register_file(database, folder, ROWS.iloc[:, ::-1])
    assert_serves(database, ROWS, model.predict_proba(NUMBERS.to_numpy())[:, 1])


def test_an_mlflow_pickle_needs_trust_and_a_skops_file_does_not(database, tmp_path, refuses):
    model = LogisticRegression().fit(NUMBERS, LABELS)
    joblib.dump(model, tmp_path / "model.pkl")
    refuses(mlflow_folder(tmp_path, "sklearn", pickled_model="model.pkl"), "`trust_pickle`")
    register_file(database, tmp_path / "MLmodel", ROWS, trust_pickle=True)
    skops.io.dump(model, tmp_path / "model.skops")
    assert (
        register_file(database, mlflow_folder(tmp_path, "sklearn", pickled_model="model.skops"), ROWS).version
        == 2
    )
    assert_serves(database, ROWS, model.predict_proba(NUMBERS)[:, 1])


def test_a_wrong_mlflow_folder_is_refused(tmp_path, saved, refuses):
    folder, outside = tmp_path / "logged", saved(xgb())
    folder.mkdir()
    refuses(folder, "has no MLmodel file")
    refuses(mlflow_folder(folder, "pytorch", data="data"), "none of the flavours")
    refuses(mlflow_folder(folder, "xgboost", data="model.ubj"), "Cannot read the estimator file")
    (folder / "link").symlink_to(outside)
    for name in ("../model.json", str(outside), "link"):
        refuses(mlflow_folder(folder, "xgboost", data=name), "lies outside its folder")
    for text in ("", "flavors: [", "flavors: {xgboost: 3}"):
        (folder / "MLmodel").write_text(text)
        refuses(folder, "MLmodel is damaged")
