import dataclasses
import os
import select
import signal
import sqlite3
import sys
from contextlib import closing, contextmanager
from pathlib import Path
from typing import get_args

import httpx2
import pytest
from sqlalchemy import text

from calibrant.domain import times
from calibrant.domain.estimator import EstimatorFiles, EstimatorSpec
from calibrant.domain.features import FeatureSchema
from calibrant.operations.monitoring.health import read_health
from calibrant.schemas.health import HealthQuery, Reason, ReasonCode
from calibrant.storage import registry
from tests.support.databases import on_both
from tests.support.drift import add_labelled_days
from tests.support.models import store_model
from tests.support.network import eventually
from tests.support.scraping import scrape


@on_both
def test_each_model_has_its_verdict_and_figures(api, database):
    add_labelled_days(database, store_model(database, "drifted"), positives_in_100=60)
    store_model(database, "new")
    api.post("/outcomes", json={"id": "early", "label": 1})
    found = scrape(api)

    raised = [key[1:] for key, value in found.items() if key[0] == "calibrant_status" and value]
    assert raised == [("drifted", "drift"), ("new", "insufficient_data")]
    assert [found["calibrant_reason", model, "miscalibrated"] for model in ("drifted", "new")] == [1, 0]
    assert {key[2] for key in found if key[:2] == ("calibrant_reason", "new")} == set(get_args(ReasonCode))
    assert found["calibrant_drift_evidence", "drifted"] >= found["calibrant_drift_alarm_at", "drifted"]
    assert found["calibrant_ece", "drifted"] == pytest.approx(0.5)
    assert 0 < found["calibrant_ece_noise_floor", "drifted"] < 0.02
    rates = [found["calibrant_base_rate", kind, "drifted"] for kind in ("fitted", "predicted", "observed")]
    assert rates == pytest.approx([0.1, 0.1, 0.6])
    age = (times.now() % times.DAY + 47 * times.HOUR) / times.SECOND
    assert found["calibrant_newest_label_age_seconds", "drifted"] == pytest.approx(age, abs=600)
    assert found["calibrant_pending_outcomes", "drifted"] == 1
    assert found["calibrant_outcomes_total", "pending", "drifted"] == 1
    assert ("calibrant_ece", "new") not in found
    assert found["calibrant_predictions_total", "new"] == 0
    assert all(key[0].startswith("calibrant_") for key in found)


def test_the_band_and_the_reason_of_an_ok_verdict_are_shown(api, database, monkeypatch):
    store_model(database)
    health = read_health(database, HealthQuery())
    (model,) = health.models
    model.status, model.drift.band = "ok", 1.6
    model.reasons = [Reason(code="one_class_reported", detail="")]
    monkeypatch.setattr("calibrant.operations.monitoring.results.judge_model", lambda *_: model)
    found = scrape(api)
    assert found["calibrant_drift_band", "m"] == 1.6
    raised = [
        key[2] for key, value in found.items() if key[0] in ("calibrant_status", "calibrant_reason") and value
    ]
    assert raised == ["ok", "one_class_reported"]


def test_a_model_that_cannot_be_judged_is_flagged_and_hides_no_other(api, database):
    add_labelled_days(database, store_model(database, "broken"), positives_in_100=10)
    database.write(lambda connection: connection.execute(text("UPDATE rollups SET slots = x'00'")))
    store_model(database, "sound")
    found = scrape(api)
    assert [found["calibrant_verdict_failed", model] for model in ("broken", "sound")] == [1, 0]
    assert found["calibrant_status", "sound", "insufficient_data"] == 1


@pytest.mark.parametrize("document", ["'{}'", "cast(x'ff7b' AS text)"])
def test_an_unreadable_version_is_refused_alone(api, database, document):
    broken, _ = store_model(database, "broken"), store_model(database, "sound")
    damage = text(f"UPDATE versions SET document = {document} WHERE model_id = {broken.model.id}")
    database.write(lambda connection: connection.execute(damage))
    assert api.get("/calibration/health?model=broken").json()["code"] == "version_unloadable"
    found = scrape(api)
    assert [found["calibrant_verdict_failed", model] for model in ("broken", "sound")] == [1, 0]
    assert found["calibrant_database_up",] == 1


def test_a_refused_version_is_flagged_and_still_monitored(api, database):
    spec = EstimatorSpec("digest", "damaged", FeatureSchema(()), "predict_proba", 1, {}, [], [])
    served = store_model(database)
    damaged = dataclasses.replace(served.version, number=2, scores_of=2, probabilities_of=2, estimator=spec)

    def activate(connection):
        registry.add_version(connection, served.model.id, damaged, EstimatorFiles(b"not an estimator", None))
        registry.set_activations(connection, served.model.id, (1, 2))

    assert scrape(api)["calibrant_version_refused", "m"] == 0
    database.write(activate)
    eventually(lambda: scrape(api)["calibrant_version_refused", "m"] == 1)
    assert scrape(api)["calibrant_status", "m", "insufficient_data"] == 1


@contextmanager
def paused(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def kill_and_wait(pid):
    """uvicorn would wait a minute for the health check of a worker that it finds half dead."""
    handle = os.pidfd_open(pid)
    os.kill(pid, signal.SIGKILL)
    select.select([handle], [], [], 60)
    os.close(handle)


def workers_of(server):
    children = Path(f"/proc/{server.process.pid}/task/{server.process.pid}/children").read_text().split()
    return [int(pid) for pid in children if b"spawn_main" in Path(f"/proc/{pid}/cmdline").read_bytes()]


@pytest.mark.skipif(sys.platform != "linux", reason="finds the workers in /proc")
def test_two_workers_give_one_total_even_when_one_dies(database, serve):
    store_model(database)
    server = serve(workers=2)
    workers = workers_of(server)
    server.http.headers.update({"Connection": "close"})
    scrape(server.http)  # ends the connection that the probes kept open
    for resting in workers:  # so that each worker takes half
        with paused(resting):
            for _ in range(50):
                server.http.post("/predict", json={"score": 0.3}).raise_for_status()
    assert [scrape(server.http)["calibrant_predictions_total", "m"] for _ in range(10)] == [100] * 10

    with paused(workers[0]), closing(sqlite3.connect(database.url.database)) as blocker:
        blocker.execute("BEGIN IMMEDIATE")
        with pytest.raises(httpx2.ReadTimeout):
            server.http.post("/predict", json={"score": 0.3}, timeout=httpx2.Timeout(60, read=0.2))
        eventually(lambda: scrape(server.http)["calibrant_queue_depth", "predictions"] == 1)
        kill_and_wait(workers[1])
    eventually(lambda: scrape(server.http)["calibrant_queue_depth", "predictions"] == 0)
    assert scrape(server.http)["calibrant_predictions_total", "m"] == 100
