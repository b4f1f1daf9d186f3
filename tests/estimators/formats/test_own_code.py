"""Pipelines that hold samplers, or classes of the team's own."""

import importlib
import sys

import joblib
import numpy as np
import pytest
import skops.io
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from calibrant.domain.estimator import Unloadable
from calibrant.errors import InvalidInput
from calibrant.estimators.formats import skops_file
from calibrant.operations.registry.serving import load_served
from calibrant.settings import load_settings
from tests.support.fits import subscribers
from tests.support.model_files import register_file, served_scores

ROWS = subscribers(6000).assign(y=lambda frame: (frame["outcome"] == "churn") * 1).drop(columns="outcome")
FEATURES = ["age", "plan", "visits"]


def prepare():
    return make_column_transformer((OneHotEncoder(), ["plan"]), remainder=StandardScaler())


@pytest.mark.parametrize("dump", [skops.io.dump, joblib.dump])
def test_samplers_are_left_out_and_the_calibrator_puts_the_prior_right(database, tmp_path, dump):
    from imblearn.over_sampling import SMOTE
    from imblearn.pipeline import make_pipeline as sampling_pipeline
    from imblearn.under_sampling import RandomUnderSampler

    rows = ROWS[(ROWS["y"] == 0) | (ROWS.index % 4 == 0)]
    fitted_on, later = rows[:1500], rows[1500:]
    steps = RandomUnderSampler(sampling_strategy=0.3, random_state=0), prepare(), SMOTE(random_state=0)
    model = sampling_pipeline(*steps, LogisticRegression()).fit(fitted_on[FEATURES], fitted_on["y"])
    dump(model, tmp_path / "model")
    report = register_file(database, tmp_path / "model", later, trust_pickle=dump is joblib.dump)
    assert report.scoring.path == "compiled"
    scores = served_scores(database, later)
    np.testing.assert_allclose(scores, model.predict_proba(later[FEATURES])[:, 1], rtol=0, atol=1e-9)
    assert scores.mean() > 3 * later["y"].mean()
    probabilities = load_served(database, "m").version.calibrator(scores)
    assert probabilities.mean() == pytest.approx(later["y"].mean(), abs=0.005)


def test_no_sampler_is_stored_even_from_inside_a_wrapper(tmp_path):
    from imblearn.over_sampling import SMOTE
    from imblearn.pipeline import make_pipeline as sampling_pipeline

    from calibrant.estimators.loading import read_estimator

    model = CalibratedClassifierCV(sampling_pipeline(prepare(), SMOTE(), LogisticRegression()), cv=2)
    skops.io.dump(model.fit(ROWS[FEATURES][:300], ROWS["y"][:300]), tmp_path / "model")
    assert "imblearn" in str(skops.io.get_untrusted_types(file=tmp_path / "model"))
    stored = skops_file.to_bytes(read_estimator(tmp_path / "model", False).estimator)
    assert "imblearn" not in str(skops.io.get_untrusted_types(data=stored))


STEPS = """
from os import getcwd
from sklearn.base import BaseEstimator, TransformerMixin

class Loyalty(TransformerMixin, BaseEstimator):
    def fit(self, frame, labels=None):
        return self

    def transform(self, frame):
        return loyalty(frame)

def loyalty(frame):
    return frame.assign(visits=frame["visits"] / frame["age"], plan=frame["plan"].str.upper())
"""


@pytest.fixture
def steps(tmp_path, monkeypatch):
    (tmp_path / "acme_ml").mkdir()
    (tmp_path / "acme_ml" / "steps.py").write_text(STEPS)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("acme_ml.steps")
    del sys.modules["acme_ml"], sys.modules["acme_ml.steps"]


def saved_with(step, path, dump=skops.io.dump):
    model = make_pipeline(step, prepare(), LogisticRegression()).fit(ROWS[FEATURES][:500], ROWS["y"][:500])
    dump(model, path)
    return model


@pytest.mark.parametrize(
    ("kind", "dump"), [("class", skops.io.dump), ("class", joblib.dump), ("function", skops.io.dump)]
)
def test_a_trusted_modules_steps_serve_while_it_is_trusted(
    database, tmp_path, monkeypatch, steps, kind, dump
):
    step = steps.Loyalty() if kind == "class" else FunctionTransformer(steps.loyalty)
    model, rows = saved_with(step, tmp_path / "model", dump), ROWS[500:1000]
    monkeypatch.setenv("CALIBRANT_TRUSTED_MODULES", "other, acme_ml")
    register_file(database, tmp_path / "model", rows, trust_pickle=True)
    np.testing.assert_allclose(served_scores(database, rows), model.predict_proba(rows[FEATURES])[:, 1])
    monkeypatch.delenv("CALIBRANT_TRUSTED_MODULES")
    with pytest.raises(Unloadable, match=r"add acme_ml\.steps to CALIBRANT_TRUSTED_MODULES"):
        load_served(database, "m")


@pytest.mark.parametrize("trusted", ["", "acme", "acme_ml.step", "acme_ml.steps.inner", "steps"])
def test_only_the_named_module_and_its_submodules_are_trusted(
    database, tmp_path, monkeypatch, steps, trusted
):
    saved_with(steps.Loyalty(), tmp_path / "model")
    monkeypatch.setenv("CALIBRANT_TRUSTED_MODULES", trusted)
    with pytest.raises(InvalidInput, match=r"add acme_ml\.steps to CALIBRANT_TRUSTED_MODULES"):
        register_file(database, tmp_path / "model", ROWS)


def test_what_a_trusted_module_only_imports_is_not_trusted(monkeypatch, steps):
    monkeypatch.setenv("CALIBRANT_TRUSTED_MODULES", "acme_ml")
    blob = skops_file.to_bytes(FunctionTransformer(steps.loyalty))
    assert skops_file.from_bytes(blob).func is steps.loyalty
    monkeypatch.setattr(steps, "loyalty", steps.getcwd)
    with pytest.raises(InvalidInput, match="does not run"):
        skops_file.from_bytes(blob)
    monkeypatch.delattr(steps, "loyalty")
    with pytest.raises(InvalidInput, match="cannot be imported here"):
        skops_file.from_bytes(blob)


def test_the_setting_takes_no_patterns(monkeypatch):
    monkeypatch.setenv("CALIBRANT_TRUSTED_MODULES", "acme.*")
    with pytest.raises(InvalidInput, match="CALIBRANT_TRUSTED_MODULES: must be modules' names"):
        load_settings()
