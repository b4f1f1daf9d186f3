import contextlib
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from calibrant.domain import times
from calibrant.domain.times import DAY, to_datetime
from calibrant.operations.maintenance.check import check_database
from calibrant.storage.schema import open_database
from tests.support.databases import on_both, on_postgres
from tests.support.load import Load
from tests.support.models import store_model
from tests.support.network import eventually
from tests.support.server import Server

BATCHES, BATCH_SIZE = 10, 100
TODAY = times.floor_to(times.now(), DAY)


def requests_about_drifted_cases(model):
    """Cases scored near 0.15. The first report of each is wrong; corrected, every other one is positive."""
    start, rng = TODAY - 20 * DAY, random.Random(1)
    for day in range(BATCHES):
        at = [to_datetime(start + (day + later) * DAY).isoformat() for later in range(3)]
        ids = range(day * BATCH_SIZE, (day + 1) * BATCH_SIZE)
        items = [
            {"id": n, "score": rng.uniform(0.1, 0.2), "predicted_at": at[0], "segments": {"shop": n % 7}}
            for n in ids
        ]
        first = [{"id": n, "label": 1 - n % 2, "observed_at": at[1]} for n in ids]
        corrected = [{"id": n, "label": n % 2, "observed_at": at[2]} for n in ids]
        yield [
            ("/predict/batch", {"model": model, "items": items}),
            ("/outcomes", {"model": model, "outcomes": first}),
            ("/outcomes", {"model": model, "outcomes": corrected}),
        ]


def health_of(server, model):
    query = {"model": model, "as_of": to_datetime(TODAY).isoformat()}
    (health,) = server.http.get("/calibration/health", params=query).json()["models"]
    return {part: health[part] for part in ("status", "drift", "counts", "metrics", "labels")}


@on_postgres
def test_two_replicas_racing_on_the_same_ids_end_as_one_calm_server_would(database, serve):
    store_model(database, "raced")
    store_model(database, "calm")
    replicas, rng = [serve(), serve()], random.Random(2)
    with ThreadPoolExecutor(6) as pool:
        for requests in requests_about_drifted_cases("raced"):
            race = []
            for replica in replicas:
                for path, body in rng.sample(requests, 3):
                    field = "items" if "items" in body else "outcomes"
                    shuffled = body | {field: rng.sample(body[field], BATCH_SIZE)}
                    race.append(pool.submit(replica.http.post, path, json=shuffled))
            assert [reply.result().status_code for reply in race] == [200] * 6
    for requests in requests_about_drifted_cases("calm"):
        for path, body in requests:
            replicas[0].http.post(path, json=body).raise_for_status()

    assert check_database(database).clean
    calm = health_of(replicas[0], "calm")
    assert (calm["status"], calm["counts"]["labelled"], calm["counts"]["positives"]) == ("drift", 1000, 500)
    for replica in replicas:
        assert health_of(replica, "raced") == calm


@on_postgres
def test_replicas_start_at_once_on_an_empty_database(database_url):
    with contextlib.ExitStack() as running:
        replicas = [running.enter_context(contextlib.closing(Server(database_url))) for _ in range(3)]
        for replica in replicas:
            eventually(replica.is_ready, seconds=120)
            assert '"level":"error","logger"' not in replica.log()


@on_both
def test_openers_that_meet_on_an_empty_database_all_succeed(database_url):
    """Servers take so long to start that they seldom meet in the migration; threads always do."""
    with ThreadPoolExecutor(6) as pool:
        opened = list(pool.map(open_database, [database_url] * 6))
    for database in opened:
        with contextlib.closing(database):
            assert check_database(database).clean


def test_two_sqlite_workers_beside_an_import_refuse_nothing(database, database_url, serve, tmp_path):
    store_model(database)
    store_model(database, "imported")
    labels = tmp_path / "labels.csv"
    labels.write_text("id,label\n" + "".join(f"{n},{n % 2}\n" for n in range(30_000)))
    server = serve(workers=2)
    with Load(server.url) as load:
        load.wait_for_more()
        imported = subprocess.run(
            [sys.executable, "-m", "calibrant", "outcomes", labels, "--model", "imported"],
            env=os.environ | {"CALIBRANT_DATABASE_URL": database_url},
            capture_output=True,
            text=True,
        )
    assert (imported.returncode, imported.stderr) == (0, "")
    assert "30,000 pending" in imported.stdout
    assert load.refusals == load.cut_off == []
    assert "locked" not in server.log()
    load.assert_all_stored(database)
