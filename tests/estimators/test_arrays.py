import hashlib
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

from calibrant.domain.estimator import EstimatorFiles
from calibrant.domain.features import FeatureSchema
from calibrant.errors import InvalidInput
from calibrant.estimators import artifacts
from calibrant.estimators.compiled import records, soundness
from calibrant.estimators.compiled.array_file import read_members, write_members
from calibrant.estimators.compiled.plan import Formula, Member, Op, Step, Trees
from calibrant.estimators.loading import schema_of
from calibrant.estimators.schema import rows_of
from calibrant.estimators.stored import check_upload
from tests.support import array_reader
from tests.support.array_fuzzing import SPEC, SPEC_OF_CLASSES
from tests.support.estimators import NUMBERS, customers, typed


def packed(estimator, frame):
    spec, file = artifacts.pack(estimator, schema_of(estimator, typed(frame)), 1, typed(frame))
    return spec, EstimatorFiles(file, artifacts.load_scorer(spec, file).arrays)


@pytest.fixture(scope="module")
def booster():
    frame, labels = customers(gaps=0.1)
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
    prepare = make_column_transformer((encoder, ["plan"]), ("passthrough", NUMBERS))
    model = HistGradientBoostingClassifier(max_iter=8, categorical_features=[0])
    return make_pipeline(prepare, model).fit(frame, labels), frame


@pytest.fixture(scope="module")
def upload(booster):
    return packed(*booster)


def test_a_reader_written_from_the_manual_gives_the_librarys_scores(booster, upload):
    (pipeline, frame), (spec, files) = booster, upload
    frame = frame.replace({"rarer": "never seen"})
    arrays, rows = array_reader.read_arrays(files.arrays), rows_of(typed(frame), spec.schema)
    scores = [array_reader.score(arrays, spec.schema.features, row) for row in rows]
    assert scores == pytest.approx(pipeline.predict_proba(frame)[:, 1], abs=1e-12)


def test_the_key_of_stored_arrays_keeps_its_recipe():
    inputs = (
        '["x","number",[],true,true],["plan","category",["a","b","c"],true,true],["y","number",[],true,true]'
    )
    text = f'["{SPEC.digest}","predict_proba",1,[{inputs}]]'
    assert SPEC.arrays_key == hashlib.sha256(text.encode()).hexdigest()


def test_an_upload_with_arrays_is_accepted_without_opening_its_file(upload, monkeypatch):
    monkeypatch.delattr(artifacts, "load_scorer")
    spec, files = upload
    kept, scorer = check_upload(spec, files)
    assert (kept, scorer.path) == (files, "compiled")


@pytest.mark.parametrize("model", [LogisticRegression(), KNeighborsClassifier()], ids=str)
def test_an_upload_without_arrays_is_loaded_and_compiled_if_it_can_be(model):
    frame, labels = customers(60)
    spec, files = packed(model.fit(frame[NUMBERS], labels), frame[NUMBERS])
    assert (files.arrays is None) == isinstance(model, KNeighborsClassifier)
    assert check_upload(spec, files._replace(arrays=None))[0] == files


def reordered(spec):
    features = [replace(f, categories=f.categories[::-1]) for f in spec.schema.features]
    return replace(spec, schema=FeatureSchema(tuple(features)))


def not_a_model(spec, files):
    file = b"\x80\x04N."  # a pickle of None
    return replace(spec, digest=hashlib.sha256(file).hexdigest()), EstimatorFiles(file, None)


BAD_UPLOADS = {
    "digest": lambda spec, files: (spec, files._replace(file=files.file[:-1])),
    "header": lambda spec, files: (spec, files._replace(arrays=b"")),
    "length": lambda spec, files: (spec, files._replace(arrays=files.arrays[:-1])),
    "checksum": lambda spec, files: (spec, files._replace(arrays=files.arrays[:-1] + b"\x07")),
    "format 3": lambda spec, files: (spec, files._replace(arrays=b"CALARRAY\x03" + files.arrays[9:])),
    "other features": lambda spec, files: (reordered(spec), files),
    "do not give the scores": lambda spec, files: (
        replace(spec, probe_scores=spec.probe_scores[::-1]),
        files,
    ),
    "from 1 to 256": lambda spec, files: (replace(spec, probe_rows=[], probe_scores=[]), files),
    "a finite score for each": lambda spec, files: (replace(spec, probe_scores=[0.5]), files),
    "fit its features": lambda spec, files: (
        replace(spec, probe_rows=[["a"] * 4], probe_scores=[0.5]),
        files,
    ),
    "has each once": lambda spec, files: (replace(spec, class_order=(0, 1, 1)), files),
    "file is damaged": not_a_model,
    "format that this release": lambda spec, files: (replace(spec, format="os"), files._replace(arrays=None)),
}


@pytest.mark.parametrize("cause", BAD_UPLOADS)
def test_a_bad_upload_is_refused_with_its_cause(upload, cause):
    with pytest.raises(InvalidInput, match=cause) as refusal:
        check_upload(*BAD_UPLOADS[cause](*upload))
    assert (refusal.value.status, refusal.value.code) == (422, "invalid_estimator")


def tree(left, right, column=0, threshold=0.0, value=0.0, **others):
    left, each = np.array(left), np.ones(len(left), int)
    nodes = (left, np.array(right), column * each, threshold * each, each > 0, value * each, each)
    return Member([Formula(0)], Trees(np.array([len(left)]), left < 0, *nodes, **others), 0.0)


def chain(splits):
    left = np.full(2 * splits + 1, -1)
    left[:-1:2] = np.arange(1, 2 * splits, 2)
    return tree(left, left + 1)


def linear(feature, *steps):
    return Member([Formula(feature, steps)], np.ones(1), 0.0)


STUMP = ([1, -1, -1], [2, -1, -1])
UNSOUND = [
    ("outside its tree", tree([1, -1, -1], [3, -1, -1])),
    ("no parent, or several", tree([1, -1, -1], [0, -1, -1])),
    ("cycle", tree([-1, 1, -1], [-1, 2, -1])),
    ("10,000 levels", chain(soundness.DEEPEST)),
    ("column that its model", tree(*STUMP, column=1)),
    ("no number", tree(*STUMP, threshold=np.nan)),
    ("no number", tree(*STUMP, value=np.inf)),
    ("disagree", tree([1, 3, -1, -1, -1], [2, 4, -1, -1, -1], category_splits={0: np.ones(2, bool)})),
    ("feature that the version", linear(3)),
    ("past its table", linear(0, Step(Op.LOOK_UP, table=np.zeros(99)))),
    ("past its table", linear(1, Step(Op.LOOK_UP, table=np.zeros(4)))),
    ("past its table", linear(1, Step(Op.ADD, 9.0), Step(Op.LOOK_UP, table=np.zeros(5)))),
    ("each knot", linear(0, Step(Op.INTERPOLATE, table=np.zeros(0)))),
    ("not in order", linear(0, Step(Op.FIND, table=np.array([2.0, 1.0])))),
]


@pytest.mark.parametrize(("cause", "member"), UNSOUND)
def test_arrays_that_would_mislead_the_kernel_are_refused(cause, member):
    with pytest.raises(records.BadArrays, match=cause):
        read_members(write_members([member], SPEC), SPEC)


def of_classes(member, classes=3, **changes):
    return replace(member, start=np.zeros(classes), **changes)


THREE_WEIGHTS = of_classes(linear(0), body=np.ones((1, 3)))
UNSOUND_CLASSES = [
    ("other classes", [linear(0)]),
    ("other classes", [of_classes(linear(0), 4, body=np.ones((1, 4)))]),
    ("classes differ", [THREE_WEIGHTS, linear(0)]),
    ("unknown link", [replace(THREE_WEIGHTS, link=3)]),
    ("lacks some", [replace(THREE_WEIGHTS, body=np.ones((0, 3)))]),
    ("not finite", [replace(THREE_WEIGHTS, body=np.full((1, 3), np.inf))]),
    ("unequal numbers of trees", [of_classes(tree(*STUMP))]),
    *[
        ("vector does not exist", [of_classes(tree(*STUMP, value=row, vectors=np.ones((2, 3))))])
        for row in (-1, 0.5, 2)
    ],
]


@pytest.mark.parametrize(("cause", "members"), UNSOUND_CLASSES)
def test_arrays_of_many_classes_that_would_mislead_the_kernel_are_refused(cause, members):
    with pytest.raises(records.BadArrays, match=cause):
        read_members(write_members(members, SPEC_OF_CLASSES), SPEC_OF_CLASSES)


def test_the_work_of_a_row_and_the_stated_sizes_are_limited(monkeypatch):
    blob = write_members([chain(50)], SPEC)
    with pytest.raises(records.BadArrays, match="more than 33,554,432 nodes"):
        read_members(blob[:100] + b"\xff" * 4 + blob[104:], SPEC)
    monkeypatch.setattr(soundness, "MOST_WORK", 52)  # a column and 51 levels
    assert len(read_members(blob, SPEC)) == 1
    with pytest.raises(records.BadArrays, match="more than 52 steps"):
        read_members(write_members([chain(51)], SPEC), SPEC)


def test_no_fuzzed_arrays_make_the_kernel_read_out_of_bounds(tmp_path):
    script = """
from tests.support.array_fuzzing import fuzz, require_bounds_checks
require_bounds_checks()
outcomes = fuzz(range(50))
assert outcomes["scored"] > 200 and len(outcomes) > 25 and not outcomes["scored differently"], outcomes
"""
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
