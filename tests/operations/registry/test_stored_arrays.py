import contextlib
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import delete, event, select, update

from calibrant.domain.estimator import Unloadable
from calibrant.operations.maintenance.backup import back_up
from calibrant.operations.registry.serving import load_served
from calibrant.schemas.base import ARROW_STREAM
from calibrant.storage import registry, tables
from calibrant.storage.database import Database
from tests.support.databases import on_both
from tests.support.fits import subscribers, train_subscribers
from tests.support.imports import modules_loaded_by

ROWS = [[30.0, "basic", 5.0], [None, "new", 2.0], [61.5, "pro", None]]
NO_ARRAYS = delete(tables.estimator_arrays)
BAD_ARRAYS = update(tables.estimator_arrays).values(arrays=b"CALARRAY")
BAD_FILE = update(tables.estimators).values(skops=b"PK")


def run(database, *statements):
    database.write(lambda connection: [connection.execute(each) for each in statements])


def stored(database, column=tables.estimator_arrays.c.arrays):
    with database.read() as connection:
        return list(connection.scalars(select(column)))


def scores_of(database):
    return load_served(database, "m").scorer.score(ROWS).tolist()


@pytest.fixture
def scores(database):
    train_subscribers(database, subscribers(60))
    assert len(stored(database)) == 1
    return scores_of(database)


def test_a_server_answers_alike_without_the_file_and_imports_no_model_library(scores, database, database_url):
    run(database, BAD_FILE)
    loaded = modules_loaded_by(f"""
from fastapi.testclient import TestClient
from calibrant.api.app import create_app
from calibrant.settings import Settings
app = create_app(Settings(database_url={database_url!r}))
with TestClient(app, base_url="http://127.0.0.1:8000", client=("127.0.0.1", 50000)) as api:
    reply = api.post("/predict", json=dict(id="a", features=dict(age=30, plan="basic", visits=5)))
    assert reply.status_code == 200, reply.text
    assert api.get("/predictions/a").json()["score"] == {scores[0]!r}
    batch = dict(items=[dict(features=dict(age=30, plan="basic", visits=5))] * 200)
    assert api.post("/predict/batch", json=batch).is_success
    assert api.post("/outcomes", json=dict(id="a", label="churn")).is_success
    for path in ("/models/m", "/calibration/health", "/metrics"):
        assert api.get(path).is_success, path
    import sys
    assert "pyarrow" not in sys.modules
    assert api.post("/predict/batch", json=batch, headers=dict(accept={ARROW_STREAM!r})).is_success
""")
    assert "numba" in loaded
    assert not {"sklearn", "skops", "pandas", "xgboost", "lightgbm"} & set(loaded)
    # The first stands for numba's compiler, and the last for the delivery of webhooks.
    assert not {"numba.np.linalg", "scipy.optimize", "pyarrow.compute", "standardwebhooks"} & set(loaded)


def test_damaged_arrays_are_rebuilt_from_the_file_and_the_version_says_so(scores, database):
    sound = stored(database)
    run(database, BAD_ARRAYS)
    scorer = load_served(database, "m").scorer
    assert scorer.score(ROWS).tolist() == scores
    assert "arrays were damaged" in scorer.reason
    assert stored(database) == sound
    run(database, BAD_ARRAYS, BAD_FILE)
    with pytest.raises(Unloadable, match=r"does not match its digest.*arrays were damaged"):
        load_served(database, "m")


@on_both
def test_workers_that_load_an_older_version_together_store_its_arrays_once(scores, database):
    sound, documents = stored(database), stored(database, tables.versions.c.document)
    run(database, NO_ARRAYS)
    with ThreadPoolExecutor(3) as workers:
        assert list(workers.map(scores_of, [database] * 3)) == [scores] * 3
    assert (stored(database), stored(database, tables.versions.c.document)) == (sound, documents)
    database.write(
        lambda connection: registry.delete_model(connection, registry.get_model(connection, "m").id)
    )
    assert stored(database) == []


@pytest.mark.parametrize(
    ("pragma", "cause"), [("query_only = 1", "readonly"), ("max_page_count = 1", "full")]
)
def test_an_older_version_serves_from_a_database_that_cannot_take_its_arrays(
    database, database_url, pragma, cause, caplog
):
    wide = subscribers(60).assign(**{f"x{n}": subscribers(60, seed=n).age for n in range(1, 60)})
    train_subscribers(database, wide)  # its arrays need a page of their own
    run(database, NO_ARRAYS)
    with contextlib.closing(sqlite3.connect(database.url.database)) as connection:
        connection.execute("VACUUM")
    with contextlib.closing(Database(database_url)) as limited:
        event.listen(limited._writer, "checkout", lambda raw, *_: raw.execute(f"PRAGMA {pragma}").fetchall())
        assert load_served(limited, "m").scorer.path == "compiled"
    assert (stored(database), cause in caplog.text) == ([], True)


def test_a_backup_has_the_arrays(scores, database, tmp_path):
    run(database, BAD_FILE)
    with contextlib.closing(Database(f"sqlite:///{back_up(database, str(tmp_path / 'b.db')).path}")) as copy:
        assert scores_of(copy) == scores


def test_the_check_finds_damage_and_rebuilds_arrays(scores, database, calibrant):
    run(database, BAD_ARRAYS)
    found = calibrant("db", "check")
    assert (found.returncode, "the arrays of version 1 are damaged." in found.stdout) == (1, True)
    assert calibrant("db", "check", "--repair").returncode == 0
    assert calibrant("db", "check").returncode == 0
    run(database, BAD_FILE)
    found = calibrant("db", "check", "--repair", "--json")
    (model,) = json.loads(found.stdout)["models"]
    assert (found.returncode, model["damaged_files"], model["damaged_arrays"]) == (1, [1], [])
