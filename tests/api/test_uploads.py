"""What a server does with the arguments of a command that were not made by the command."""

import base64
import hashlib
import io
import json
import random
import zipfile
from functools import reduce
from importlib.metadata import version
from operator import getitem

import numpy as np
import pandas as pd
import pytest

from calibrant.datafiles.memory import table_of
from calibrant.domain.threshold import ThresholdRule
from calibrant.operations.registry.serving import load_model
from calibrant.operations.registry.train import train
from calibrant.operations.remote import Remote
from calibrant.schemas.base import MAX_BODY_BYTES, MAX_UPLOAD_BYTES
from tests.support.classes import NAMES, simulate
from tests.support.fits import TESTER, options, register_rows, scored_rows, subscribers

HEADERS = {"Calibrant-Release": version("calibrant")}


@pytest.fixture(scope="module")
def sound():
    """The body that `train` uploads."""
    bodies = []

    def send(operation, body, read):
        bodies.append(body)
        return [None]

    rows = subscribers(600).assign(at=pd.date_range("2020-01-01", periods=600, freq="h", tz="UTC"))
    fit = options("outcome", positive="churn", time_column="at")
    train(Remote(send), table_of(rows), fit, TESTER, "logistic")
    return bodies[-1]


def changed(sound, path, value):
    body = json.loads(sound)
    *parents, last = [int(part) if part.isdigit() else part for part in path.split(".")]
    holder = reduce(getitem, parents, body)
    holder[last] = value(holder[last]) if callable(value) else value
    return body


def post(api, operation, body):
    return api.post(f"/commands/{operation}", content=json.dumps(body), headers=HEADERS)


def cut(text):
    return base64.urlsafe_b64encode(base64.urlsafe_b64decode(text)[:-40]).decode()


def test_a_bad_upload_gets_a_422_and_stores_nothing(api, sound):
    faults = {
        "invalid_estimator": [
            ("files.1", cut),
            ("files.0", cut),
            ("draft.estimator.probe_scores.0", 0.123),
            ("draft.estimator.schema.features", lambda features: features[:-1]),
        ],
        "invalid_version": [
            ("files", None),
            ("classes.negative", "CHURN"),
            ("draft.scores_of", 1),
            ("draft.number", 7),
            ("draft.origin", "track"),
            ("draft.threshold", -0.1),
            ("draft.calibrator.method", "isotonic"),
            ("draft.calibrator.clip", [0, 1]),
            ("draft.calibrator.offset", -1),
            ("draft.calibrator.a", 1e308),
            ("draft.calibrator.correction", {"tilt": -1}),
            ("draft.adjustment.odds_factor", 0),
            ("draft.reference.base_rate", 0),
            ("draft.reference.rows", 0),
            ("draft.fit_rows.until", 2**70),
            ("draft.evaluation", {}),
            ("draft.evaluation.metrics.roc_auc", float("nan")),
            ("draft.estimator.profiles.0.draws.0", "text"),
            ("draft.estimator.profiles.0.quantiles", [0, 1, 0, 0, 0]),
            ("draft.estimator.profiles.0.usual.growth", [0, 0, 1000, 1000]),
        ],
        "invalid_input": [
            ("model", "../m"),
            ("draft.rule.fp_cost", -1),
            ("draft.calibrator.c", float("nan")),
            ("author.reason", "a\0b"),
            ("database", "other"),
        ],
    }
    for code, changes in faults.items():
        for path, value in changes:
            reply = post(api, "store_upload", changed(sound, path, value))
            assert (reply.status_code, reply.json()["code"]) == (422, code), path
    assert api.get("/models").json() == {"models": []}
    assert post(api, "store_upload", json.loads(sound)).status_code == 200
    assert post(api, "store_upload", changed(sound, "draft.threshold", 0.9)).status_code == 409


def test_an_unsound_map_of_many_classes_is_refused(api):
    bodies = []
    scores, labels = simulate(np.random.default_rng(0), 300)
    table = table_of(pd.DataFrame(scores, columns=NAMES).assign(y=np.array(NAMES)[labels]))
    remote = Remote(lambda operation, body, read: bodies.append(body) or [None])
    train(remote, table, options("y"), TESTER, "logistic")
    for field, value in (
        ("corrections", [{"level": 3}] * 3),
        ("temperature", 0),
        ("floor", -1),
        ("scales", [1, -1, 1]),
        ("offsets", [0, 0]),
        ("names", ["bug", "BUG", "spam"]),
    ):
        reply = post(api, "store_upload", changed(bodies[-1], f"draft.calibrator.classes.{field}", value))
        assert (reply.status_code, reply.json()["code"]) == (422, "invalid_version"), field
    assert post(api, "store_upload", json.loads(bodies[-1])).status_code == 200


@pytest.mark.parametrize(
    ("compression", "size", "cause"),
    [(zipfile.ZIP_DEFLATED, 2**31, "1 GB"), (zipfile.ZIP_BZIP2, 2, "deflate")],
)
def test_a_file_that_may_unpack_to_too_much_is_not_opened(api, sound, compression, size, cause):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        archive.writestr("schema.json", "{}")
        archive.getinfo("schema.json").file_size = size
    body = changed(sound, "draft.estimator.digest", hashlib.sha256(file.getvalue()).hexdigest())
    body["files"] = [base64.urlsafe_b64encode(file.getvalue()).decode(), None]
    reply = post(api, "store_upload", body)
    assert (reply.status_code, cause in reply.json()["detail"]) == (422, True)


def paths_in(value, path):
    if isinstance(value, dict | list) and value:
        for key in value if isinstance(value, dict) else {0, len(value) - 1}:
            yield from paths_in(value[key], f"{path}.{key}")
    yield path


def serves(api, sound, name, path, value):
    """Returns whether the changed upload was stored, and fails if it then breaks a route."""
    reply = post(api, "store_upload", changed(sound, path, value) | {"model": name})
    if reply.status_code == 422:
        return False
    assert reply.status_code == 200, (path, value)
    rows = subscribers(60)
    features = rows.drop(columns="outcome").to_dict("records")
    items = [{"id": number, "features": each, "amount": 5} for number, each in enumerate(features)]
    labels = [{"id": number, "label": each == "churn"} for number, each in enumerate(rows["outcome"])]
    replies = [
        api.post(f"/predict/batch?model={name}", json={"items": items}),
        api.post(f"/outcomes?model={name}", json={"outcomes": labels}),
        api.get(f"/?model={name}"),  # it reads health and every other report
        api.post(f"/models/{name}/threshold", json={"max_flag_rate": 0.1}),
    ]
    assert all(each.status_code < 500 for each in replies), (path, value)
    return True


def test_an_odd_upload_is_refused_or_serves(api, sound):
    paths, draws = list(paths_in(json.loads(sound)["draft"], "draft")), random.Random(0)
    odd = [None, 0, -1, 1e99, -1e99, 10**30, 1e-320, "", "\0", []]
    stored = [serves(api, sound, f"m{n}", draws.choice(paths), draws.choice(odd)) for n in range(30)]
    assert set(stored) == {True, False}


@pytest.mark.parametrize(
    ("operation", "limit"), [("store_upload", MAX_UPLOAD_BYTES), ("load_model", MAX_BODY_BYTES)]
)
def test_a_body_past_the_limit_is_refused_by_its_length(api, operation, limit):
    reply = api.post(f"/commands/{operation}", headers=HEADERS | {"Content-Length": str(limit + 1)})
    assert (reply.status_code, f"{limit >> 20} MB" in reply.text) == (413, True)


def test_the_other_operations_check_their_arguments(api, sound):
    for key in ("a", "b"):
        post(api, "store_upload", changed(sound, "key", key * 32))
    scored = {"baseline": 1, "labels": [True], "scores": [0.5], "candidate_scores": [0.5]}
    gate = {"number": 2, "author": {"actor": "x"}, "force": False}
    key = f"{'a' * 32}:1"
    for operation, body in [
        ("store_file_outcomes", {"commit": [["a", None, None, None]], "key": key}),
        ("store_file_outcomes", {"commit": [["a", True, None, 2**62]], "key": key}),
        ("store_file_outcomes", {"commit": [["\0", True, None, None]], "key": key}),
        ("score_file_rows", {"number": 1, "rows": [["text"]], "row_numbers": [2]}),
        ("read_version", {"number": 2**70}),
        ("promote_on_scores", gate | {"scored": scored | {"scores": []}}),
        ("promote_on_scores", gate | {"scored": scored | {"scores": [7]}}),
        ("promote_on_scores", gate | {"scored": scored | {"segments": ["["]}}),
        ("promote", gate | {"file": {"data": "rows.csv"}}),
    ]:
        assert post(api, operation, body | {"name": "m"}).status_code == 422, body
    assert post(api, "create_key", {}).status_code == 404


def test_a_caller_never_sees_the_key_of_the_hold_out(api, sound, database):
    post(api, "store_upload", json.loads(sound))
    reply = post(api, "load_model", {"name": "m"})
    assert reply.json()[0]["name"] == "m"
    assert load_model(database, "m").holdout_key.decode() not in reply.text


@pytest.mark.parametrize(
    ("scale", "given"),
    [
        (1, {"calibration": "none", "rule": ThresholdRule(fp_cost=1, fn_cost=4, sweep=True)}),
        (1, {"calibration": "temperature", "rule": ThresholdRule(max_flag_rate=1e-6)}),
        (900, {"calibration": "isotonic", "true_base_rate": 0.001}),
        (
            900,
            {"rule": ThresholdRule(fp_cost=2, fn_cost_per_amount=1, review_cost=1), "amount_column": "sum"},
        ),
    ],
)
def test_sound_fits_of_each_kind_are_taken(api, scale, given):
    def send(operation, body, read):
        reply = api.post(f"/commands/{operation}", content=body, headers=HEADERS)
        assert reply.status_code == 200, reply.text
        return read(reply.content)

    rows = scored_rows(600)
    report = register_rows(Remote(send), rows.assign(score=rows["score"] * scale, sum=range(600)), **given)
    assert report.active
