import gc
import hashlib
import os
import subprocess
import sys
import warnings
import weakref
from dataclasses import replace

import numpy as np
import pytest
import sklearn.base
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from calibrant.errors import InvalidInput, Unavailable
from calibrant.estimators.artifacts import load_scorer, pack
from calibrant.estimators.compiled import models
from calibrant.estimators.formats import skops_file
from calibrant.estimators.loading import class_names, schema_of
from calibrant.estimators.schema import rows_of
from tests.support.estimators import NUMBERS, customers, own_scores, served, typed

FRAME, LABELS = customers()
FRAME = typed(FRAME[NUMBERS])


def packed(estimator):
    estimator.fit(FRAME, LABELS)
    return pack(estimator, schema_of(estimator, FRAME), 1, FRAME)


@pytest.mark.parametrize("model", [LogisticRegression(), RidgeClassifier(), GaussianNB()])
def test_the_score_is_of_the_positive_class_although_it_sorts_first(model):
    model.fit(FRAME, np.where(LABELS, "churn", "stay"))
    schema, scorer = served(model, FRAME, class_names(model).index("churn"))
    scores = scorer.score(rows_of(FRAME, schema))
    assert scores == pytest.approx(own_scores(model, FRAME, 0), abs=1e-12)
    assert scores[LABELS].mean() > scores[~LABELS].mean()


def test_probes_have_gaps_and_are_none_of_the_users_rows():
    spec, _ = packed(RandomForestClassifier(3))
    assert all(None in column for column in zip(*spec.probe_rows, strict=True))
    assert not set(map(tuple, spec.probe_rows)) & set(map(tuple, rows_of(FRAME, spec.schema)))


@pytest.fixture
def stored_by_an_older_release(monkeypatch):
    with monkeypatch.context() as older:
        older.setattr(sklearn.base, "__version__", "1.0.2")
        spec, blob = packed(make_pipeline(StandardScaler(), LogisticRegression()))
    return replace(spec, packages={"scikit-learn": "1.0.2"}), blob


def test_an_upgrade_that_keeps_the_scores_serves_silently(stored_by_an_older_release):
    spec, blob = stored_by_an_older_release
    with warnings.catch_warnings(action="error"):
        assert load_scorer(spec, blob).score(spec.probe_rows) == pytest.approx(spec.probe_scores)


@pytest.mark.parametrize(
    "transform", [lambda self, x: x.to_numpy() / self.scale_, lambda self, x: self.gone_]
)
def test_an_upgrade_that_changes_or_breaks_them_is_refused(
    stored_by_an_older_release, transform, monkeypatch
):
    monkeypatch.setattr(StandardScaler, "transform", transform)
    with pytest.raises(
        Unavailable, match=rf"scikit-learn 1\.0\.2.*scikit-learn {sklearn.__version__}"
    ) as refusal:
        load_scorer(*stored_by_an_older_release)
    assert refusal.value.code == "version_unloadable"


def test_an_altered_file_is_refused():
    spec, blob = packed(LogisticRegression())
    with pytest.raises(Unavailable, match="digest"):
        load_scorer(spec, blob + b" ")


def test_a_stored_file_is_held_to_the_allowlist():
    estimator = LogisticRegression()
    spec, _ = packed(estimator)
    estimator.note_ = os.getcwd
    blob = skops_file.to_bytes(estimator)
    with pytest.raises(Unavailable, match=r"does not run: \w+\.getcwd"):
        load_scorer(replace(spec, digest=hashlib.sha256(blob).hexdigest()), blob)


def test_a_difference_that_shows_only_on_split_points_falls_back(monkeypatch):
    forest = RandomForestClassifier(5, random_state=0)
    spec, blob = packed(forest)
    assert load_scorer(spec, blob).path == "compiled"
    monkeypatch.setattr(models, "_in_float32", lambda table: table.formulas())
    scorer = load_scorer(spec, blob)
    assert scorer.path == "scikit-learn"
    assert "differed from the original" in scorer.reason
    assert scorer.score(rows_of(FRAME, spec.schema)) == pytest.approx(own_scores(forest, FRAME))


def test_a_step_without_a_compiled_form_is_named_and_its_refusal_is_bad_input():
    scorer = load_scorer(*packed(make_pipeline(FunctionTransformer(np.log1p), LogisticRegression())))
    assert (scorer.path, "FunctionTransformer" in scorer.reason) == ("scikit-learn", True)
    with pytest.raises(InvalidInput, match="no finite score"):
        scorer.score([[-5.0, 1.0, 30.0]])


def test_threads_are_switched_off_and_a_compiled_scorer_lets_the_estimator_go(monkeypatch):
    spec, blob = packed(RandomForestClassifier(3, n_jobs=-1))
    waiting = [skops_file.from_bytes(blob)]
    assert waiting[0].n_jobs is None
    estimator = weakref.ref(waiting[0])
    monkeypatch.setattr(skops_file, "from_bytes", lambda _: waiting.pop())
    scorer = load_scorer(spec, blob)
    gc.collect()
    assert (scorer.path, estimator()) == ("compiled", None)


def test_numba_is_imported_late_and_needs_no_cache_folder():
    script = """
import sys
import calibrant.estimators.artifacts
assert "numba" not in sys.modules
from calibrant.domain.estimator import EstimatorSpec
from calibrant.domain.features import Feature, FeatureSchema
from calibrant.estimators.compiled.plan import Formula, Member
from calibrant.estimators.compiled.scorer import CompiledScorer
spec = EstimatorSpec("", "", FeatureSchema((Feature("x", "number"),)), "decision_function", 1, {}, [], [])
print(CompiledScorer([Member([Formula(0)], [2.0], 1.0)], spec).score([[3.0]]))
"""
    # This locator alone finds no folder, as on a read-only install with no home.
    environment = os.environ | {"NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.stdout.strip() == "[7.]", done.stderr
