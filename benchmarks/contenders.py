"""How each server in the serving benchmark is installed, started and asked."""

import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from importlib.metadata import version
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import httpx2
import numpy as np
import psutil
import pyarrow as pa
import xgboost

from benchmarks.load import family
from benchmarks.workloads import MODEL, run_calibrant
from calibrant.storage.schema import open_database
from tests.support.classes import simulate, store_class_model
from tests.support.models import store_model
from tests.support.network import eventually, free_port
from tests.support.postgres import Cluster
from tests.support.server import Server

PEERS = Path(__file__).with_name("peers").absolute()
_PACKAGES = {
    "mlserver": [f"mlserver{runtime}==1.7.1" for runtime in ("", "-sklearn", "-xgboost", "-lightgbm")],
    "bentoml": ["bentoml==1.4.40"],
}
_BOOSTER_RUNTIMES = {
    "xgboost": "mlserver_xgboost.XGBoostModel",
    "lightgbm": "mlserver_lightgbm.LightGBMModel",
}
_NO_TELEMETRY = {"BENTOML_DO_NOT_TRACK": "True", "DO_NOT_TRACK": "1", "OTEL_SDK_DISABLED": "true"}


class Running(NamedTuple):
    pid: int
    port: int
    request: Callable  # rows -> (path, body)
    scores: Callable | None  # a reply -> the estimator's scores, to check that it really scored

    def post(self, rows):
        path, body = self.request(rows)
        reply = httpx2.post(f"http://127.0.0.1:{self.port}{path}", json=body, timeout=120, trust_env=False)
        return reply.raise_for_status().json()


def install(peer, folder):
    """In an environment of its own, with the libraries that pickled the estimator."""
    environment = folder / "environments" / peer
    if not (environment / "bin" / peer).exists() or not any(environment.glob("lib/*/site-packages/xgboost")):
        uv = [sys.executable, "-m", "uv", "--quiet"]  # pip's resolver gives up on MLServer
        subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, environment], check=True)
        same = [f"{name}=={version(name)}" for name in ("scikit-learn", "numpy", "pandas", "lightgbm")]
        same.append(f"xgboost=={xgboost.__version__}")
        subprocess.run([*uv, "pip", "install", "--python", environment, *_PACKAGES[peer], *same], check=True)
    return environment / "bin" / peer


def calibrant_request(rows):
    if len(rows) == 1:
        return "/predict", {"features": rows[0]}
    return "/predict/batch", {"items": [{"features": row} for row in rows]}


def arrow_request(rows):
    batch, sink = pa.record_batch({"features": pa.array(rows)}), io.BytesIO()
    with pa.ipc.new_stream(sink, batch.schema) as stream:
        stream.write_batch(batch)
    return "/predict/batch", sink.getvalue()


@contextmanager
def empty_database(kind, folder):
    with ExitStack() as stack:
        if kind == "PostgreSQL":
            yield stack.enter_context(Cluster(durable=True)).new_database()
        else:
            yield f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory(dir=folder))}/calibrant.db"


@contextmanager
def calibrant(kind, workload, folder, *, shadowed=False, workers=1):
    with empty_database(kind, folder) as url:
        if kind == "SQLite":
            shutil.copy(workload.stored(), url.removeprefix("sqlite:///"))
        else:
            workload.store_in(url)
        if shadowed:  # a separate copy of the estimator, so each case is really scored twice
            workload.store_in(url)
            run_calibrant(url, "shadow", MODEL, "2")
        with Server(url, workers=workers) as server:
            eventually(lambda: server.log().count("Loaded version 1") == workers, seconds=120)

            def scores(reply):
                made = reply["predictions"]
                stored = [server.http.get(f"/predictions/{each['id']}").json() for each in made]
                return [(each["shadow"] if shadowed else each)["score"] for each in stored]

            yield Running(server.process.pid, server.port, calibrant_request, scores)


@contextmanager
def score_only(classes, _, folder):
    """Each row that it is asked about picks a simulated case."""
    names = [f"class{n}" for n in range(classes)]
    scores = simulate(np.random.default_rng(0), 10_000, classes)[0].tolist()
    cases = cycle(
        {"scores": dict(zip(names, p, strict=True))} if classes > 2 else {"score": p[1]} for p in scores
    )
    with empty_database("SQLite", folder) as url:
        with closing(open_database(url)) as database:
            store_class_model(database, names=names) if classes > 2 else store_model(database)
        with Server(url) as server:
            yield Running(server.process.pid, server.port, lambda _: ("/predict", next(cases)), None)


@contextmanager
def _peer(command, port, request, scores, *, workload, scratch, **environment):
    environment |= _NO_TELEMETRY | {"ESTIMATOR_FILE": str(workload.estimator_file), "BENTOML_HOME": scratch}
    environment["OMP_NUM_THREADS"] = "1"  # on small inputs, scikit-learn's threads only wait for each other
    log = Path(scratch) / "log"
    with log.open("w") as output:
        process = subprocess.Popen(
            command,
            cwd=scratch,
            env=os.environ | environment,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    running = Running(process.pid, port, request, scores)

    def answers():
        assert process.poll() is None, log.read_text()
        with suppress(httpx2.HTTPError):
            return running.post(workload.rows()[:2]) is not None

    try:
        eventually(answers, seconds=300)
        yield running
    finally:
        # BentoML's workers leave the process group, so each is ended by its id.
        with suppress(psutil.NoSuchProcess):
            for member in family(process.pid):
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        process.wait()


def _plain_request(rows):
    return "/predict", {"rows": rows}


@contextmanager
def fastapi(module, workload, folder):
    port = free_port()
    command = [sys.executable, "-m", "uvicorn", f"{module}:app", "--app-dir", PEERS, "--port", str(port)]
    scores = None if module == "empty_app" else list
    with (
        tempfile.TemporaryDirectory(dir=folder) as scratch,
        _peer(
            [*command, "--no-access-log"], port, _plain_request, scores, workload=workload, scratch=scratch
        ) as peer,
    ):
        yield peer


@contextmanager
def bentoml(batching, workload, folder):
    port = free_port()
    command = [install("bentoml", folder), "serve", "bento_service:Scorer", "--working-dir", PEERS]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    with (
        tempfile.TemporaryDirectory(dir=folder) as scratch,
        _peer(
            command, port, _plain_request, list, workload=workload, scratch=scratch, BATCHING=str(batching)
        ) as peer,
    ):
        yield peer


def _mlserver_request(rows):
    def column(name):
        kind = {"datatype": "BYTES", "parameters": {"content_type": "str"}}
        if name.startswith("x"):
            kind = {"datatype": "FP64"}
        return {"name": name, "shape": [len(rows), 1], "data": [row[name] for row in rows], **kind}

    body = {"parameters": {"content_type": "pd"}, "outputs": [{"name": "predict_proba"}]}
    return "/v2/models/bench/infer", body | {"inputs": [column(name) for name in rows[0]]}


def _tensor_request(output, rows):
    """One tensor for all columns, which spares MLServer a data frame."""
    values = [value for row in rows for value in row.values()]
    tensor = {"name": "rows", "shape": [len(rows), len(rows[0])], "datatype": "FP64", "data": values}
    return "/v2/models/bench/infer", {"inputs": [tensor], "outputs": [{"name": output}]}


@contextmanager
def mlserver(batching, workload, folder):
    port = free_port()
    # It does not start with its default of one parallel worker.
    settings = {"host": "127.0.0.1", "http_port": port, "parallel_workers": 0, "debug": False}
    settings |= {"grpc_port": free_port(), "metrics_port": free_port()}
    model = {"name": "bench", "implementation": "mlserver_sklearn.SKLearnModel"}
    model |= {"parameters": {"uri": str(workload.estimator_file)}}
    request, output = _mlserver_request, "predict" if workload.name == "lightgbm" else "predict_proba"
    if workload.booster_file:
        request = partial(_tensor_request, output)
        model["implementation"] = _BOOSTER_RUNTIMES[workload.name]
        model["parameters"] = {"uri": str(workload.booster_file)}
    if batching:
        model |= {"max_batch_size": 32, "max_batch_time": 0.005}
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        Path(scratch, "settings.json").write_text(json.dumps(settings))
        Path(scratch, "model-settings.json").write_text(json.dumps(model))
        command = [install("mlserver", folder), "start", scratch]

        def scores(reply):
            numbers = reply["outputs"][0]["data"]
            return numbers[1::2] if output == "predict_proba" else numbers

        with _peer(command, port, request, scores, workload=workload, scratch=scratch) as peer:
            yield peer


CONTENDERS = {
    "Calibrant, SQLite": partial(calibrant, "SQLite"),
    "Calibrant, SQLite, with a shadow": partial(calibrant, "SQLite", shadowed=True),
    "Calibrant, PostgreSQL": partial(calibrant, "PostgreSQL"),
    "Calibrant, SQLite, two workers": partial(calibrant, "SQLite", workers=2),
    "Calibrant, PostgreSQL, two workers": partial(calibrant, "PostgreSQL", workers=2),
    "Calibrant, scores of two classes": partial(score_only, 2),
    "Calibrant, scores of ten classes": partial(score_only, 10),
    "MLServer": partial(mlserver, False),
    "MLServer, batching": partial(mlserver, True),
    "BentoML": partial(bentoml, False),
    "BentoML, batching": partial(bentoml, True),
    "FastAPI, ORM commit": partial(fastapi, "orm_app"),
    "Empty FastAPI route": partial(fastapi, "empty_app"),
}
