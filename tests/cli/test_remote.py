"""Commands with CALIBRANT_URL, against a real server."""

import json
import os
import re
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx2
import pandas as pd
import pytest

from calibrant.cli import connection
from calibrant.operations.maintenance.keys import create_key
from calibrant.operations.remote import OPERATIONS, signature_of
from calibrant.schemas.keys import Scope
from calibrant.storage.schema import open_database
from tests.support.fits import scored_rows, subscribers
from tests.support.network import free_port
from tests.support.server import Server

ROOT = Path(__file__).parents[2]
COSTS = "--fp-cost 1 --fn-cost 4"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    url = f"sqlite:///{tmp_path_factory.mktemp('server') / 'server.db'}"
    with closing(open_database(url)) as database:
        keys = {scope.value: create_key(database, scope.value, [scope]) for scope in Scope}
    with Server(url) as running:
        running.keys = keys
        yield running


@pytest.fixture
def remote(calibrant, server, monkeypatch):
    """Runs a command line with only a URL and a key."""

    def run(line, scope="admin", url=server.url, key=None):
        with monkeypatch.context() as patch:
            patch.delenv("CALIBRANT_DATABASE_URL")
            patch.setenv("CALIBRANT_URL", url)
            patch.setenv("CALIBRANT_API_KEY", server.keys[scope] if key is None else key)
            return calibrant(*line.split())

    return run


def names_in(folder):
    return sorted(each.name for each in folder.iterdir())


def test_the_documented_script_goes_from_a_file_to_a_promoted_version(server, remote, tmp_path):
    assert (ROOT / "examples/ship.sh").read_text() in (ROOT / "docs/ci.md").read_text()
    for seed, name in enumerate(("old", "train", "newer")):
        rows = subscribers(800, seed)
        rows = rows.assign(churned=rows.pop("outcome") == "churn")
        rows.to_csv(f"{name}.csv", index=False)
    overstated = "--estimator logistic --true-base-rate 0.9 --threshold 0.1"
    first = remote(f"train old.csv --model churn --target churned {overstated}")
    assert first.returncode == 0, first.stderr

    environment = {name: value for name, value in os.environ.items() if not name.startswith("CALIBRANT_")}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment |= {"CALIBRANT_URL": server.url, "CALIBRANT_API_KEY": server.keys["admin"]}
    done = subprocess.run(["sh", ROOT / "examples/ship.sh"], env=environment, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    assert names_in(tmp_path) == ["fit.json", "newer.csv", "old.csv", "train.csv"]
    body = {"model": "churn", "features": {"age": 20, "plan": "basic", "visits": 3}}
    answer = server.http.post("/predict", json=body, auth=("", server.keys["predict"])).json()
    assert (answer["version"], answer["decision"]) == (2, True)
    trail = json.loads(remote("models churn --json").stdout)["audit_trail"]
    assert [(each["action"], each["actor"]) for each in trail][-1] == ("promote", "key:admin")
    assert {each["actor"] for each in trail} == {"key:admin"}


def comparable(text):
    """Leaves out who ran the command, and times after those of the files."""
    text = re.sub(r"(user|key):[\w.-]+ *", "someone ", text)
    return re.sub(r"20(2[1-9]|[3-9]\d)-\d\d-\d\d([T ]\d\d:\d\d[\d:.]*Z?)?", "now", text)


# A recalibration's split draws by the cases' row numbers, so this needs a server that holds no other cases.
@pytest.mark.parametrize("server", ["its own"], indirect=True)
def test_commands_print_and_write_what_they_do_on_a_database(calibrant, remote):
    subscribers(seed=1).to_csv("fit.csv", index=False)
    subscribers(seed=3).assign(score=0.3, sum=20).to_csv("new.csv", index=False)
    live = subscribers(2500, seed=2).rename_axis("id")
    live["predicted_at"] = pd.date_range("2020-01-01", periods=len(live), freq="30min", tz="UTC")
    live.assign(observed_at=live["predicted_at"] + pd.Timedelta("1h")).to_csv("live.csv")
    live.assign(age=[*live["age"][:-1], 1]).to_csv("changed.csv")
    live.assign(age=[*live["age"][:-1], "old"]).to_csv("bad.csv")
    scored_rows(1000).to_csv("scores.csv", index=False)
    fit = "train fit.csv --model m --target outcome --estimator logistic"
    script = [
        ("admin", f"{fit} --positive churn {COSTS} --json", 0),
        ("admin", f"{fit} --positive stay {COSTS}", 2),
        ("predict", "predict bad.csv --model m", 2),
        ("predict", "predict live.csv --model m --segment-column plan --out out.csv --json", 0),
        ("predict", "predict changed.csv --model m", 2),
        ("outcomes", "outcomes live.csv --model m --label-column outcome --json", 0),
        ("outcomes", "outcomes live.csv --model m --label-column outcome", 0),
        ("read", "health m --as-of 2020-02-20 --json", None),
        ("read", "health m --as-of 2020-02-20", None),
        ("read", "explain m --as-of 2020-02-20 --json", 0),
        ("read", "report m --as-of 2020-02-20 --out out.html", 0),
        ("read", "validation m --since 2020-01-10 --until 2020-02-10 --grades 5%,0.3 --json", 0),
        ("read", "export m --since 2020-01-05 --out out.csv --json", 0),
        ("read", "backtest --model m --out out.csv --json", 0),
        ("admin", f"{fit} --drop age --drop plan --calibration isotonic --max-flags-per-day 9 --json", 0),
        ("admin", "promote m 2 --data new.csv --json", 1),
        ("admin", "promote m 2", 1),
        ("admin", "promote m 9 --data new.csv", 2),
        ("admin", "promote m 2 --force --reason trial --json", 0),
        ("predict", "predict live.csv --model m --segment-column plan --out out.csv", 0),
        ("admin", "rollback m --json", 0),
        ("admin", "rollback m", 2),
        ("admin", "threshold m --fp-cost 1 --fn-cost-per-amount 0.2 --json", 0),
        ("admin", "promote m 3 --data new.csv --amount-column sum --json", None),
        ("admin", "recalibrate m --since 2020-01-01 --by plan --json", 0),
        ("admin", "promote m 4 --data new.csv --amount-column sum --json", None),
        ("admin", "shadow m 2 --json", 0),
        ("read", "shadow m --as-of 2020-02-20 --json", None),
        ("admin", "shadow m --off", 0),
        ("admin", "policy m --tolerance 1.5 --json", 0),
        ("admin", "policy m --tolerance 50", 2),
        ("read", "policy m", 0),
        ("read", "models m --json", 0),
        ("read", "models m --version 2 --json", 0),
        ("read", "models absent", 2),
        ("read", "segments m", 0),
        ("admin", "segments m --forget plan --json", 0),
        ("admin", "undo m --outcomes --received-since 2020-01-01 --received-until 2020-02-01 --yes", 0),
        ("admin", "prune m --older-than 1d --json", 0),
        ("admin", "register scores.csv --model m --score-column score --target label --threshold 0.2", 0),
        ("admin", "policy m --holdout 0.1", 0),
    ]
    for scope, line, status in script:
        results = []
        for run in (lambda: calibrant(*line.split()), lambda: remote(line, scope)):  # noqa: B023
            done = run()
            written = [comparable(path.read_text()) for path in Path().glob("out.*")]
            for path in Path().glob("out.*"):
                path.unlink()
            results.append((done.returncode, comparable(done.stdout), done.stderr, written))
        assert results[1] == results[0], line
        assert status in (None, done.returncode), line + done.stderr
    holdout = json.loads(remote("health m --json").stdout)["models"][0]["holdout"]
    assert holdout["summary"] in " ".join(done.stdout.split())
    assert "Cases erased: 2,500" in remote("models m --delete --yes").stdout


def test_an_upload_whose_reply_is_lost_makes_one_version(remote, monkeypatch):
    scored_rows(500).to_csv("scores.csv", index=False)
    send, uploads = connection.Connection._send, []

    def lose_first_reply(self, request):
        reply = send(self, request)
        if request.path.endswith("store_upload"):
            uploads.append(reply.status_code)
            return httpx2.ReadError("lost") if len(uploads) == 1 else reply
        return reply

    monkeypatch.setattr(connection.Connection, "_send", lose_first_reply)
    done = remote(f"register scores.csv --model lost --score-column score --target label {COSTS} --json")
    assert (uploads, json.loads(done.stdout)["version"]) == ([200, 200], 1)
    assert json.loads(remote("models lost --json").stdout)["latest_version"] == 1


def test_an_upload_past_the_limit_is_not_sent(remote, monkeypatch):
    scored_rows(500).to_csv("scores.csv", index=False)
    monkeypatch.setattr(connection, "MAX_UPLOAD_BYTES", 1000)
    done = remote(f"register scores.csv --model large --score-column score --target label {COSTS}")
    assert "Use a smaller model" in done.stderr
    assert "No model has that name" in remote("models large").stderr


@contextmanager
def answering(status, body="", **headers):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as stub:
        threading.Thread(target=stub.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{stub.server_port}"
        finally:
            stub.shutdown()


def test_each_failure_is_one_line_without_the_key(remote, server, monkeypatch, tmp_path):
    monkeypatch.setattr(connection, "_RETRIES", 0)

    def says(words, line="models", **given):
        done = remote(line, **given)
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
        assert words in done.stderr
        assert not any(key in done.stderr for key in (*server.keys.values(), "hush"))

    says("does not know the key", key="hush")
    says("needs a key", key="")
    says("on one line", key="hush\nhush")
    says("the scope admin", "policy m --tolerance 2", scope="read")
    says("the scope read", scope="predict")
    says("must be a server's address", url="localhost:8000")
    says("must be a server's address", url=server.url.replace("//", "//me:hush@"))
    says("cannot be reached", url=f"http://127.0.0.1:{free_port()}")
    says("take any path out", url=f"{server.url}/docs")
    with answering(308, Location=server.url) as url:
        says("redirects", url=url)
    with answering(200, "<html>") as url:
        says("is not Calibrant's", url=url)
    for line in ("keys create more --scope admin", "db upgrade", "db check", "db backup copy.db"):
        says("only on the database itself", line)
    monkeypatch.setattr(connection, "version", lambda _: "0.0.0")
    says("takes commands only from that release")
    assert names_in(tmp_path) == []


def test_a_database_that_is_named_too_is_used_only_without_a_key(calibrant, server, monkeypatch, tmp_path):
    monkeypatch.setenv("CALIBRANT_URL", server.url)
    monkeypatch.setenv("CALIBRANT_API_KEY", server.keys["read"])
    assert (calibrant("models").stderr, names_in(tmp_path)) == ("", [])
    assert "not on the server" in calibrant("keys", "list").stderr
    monkeypatch.delenv("CALIBRANT_API_KEY")
    done = calibrant("models", "--json")
    assert json.loads(done.stdout) == {"models": []}
    assert "not on the server" in done.stderr


@pytest.mark.parametrize("name", OPERATIONS)
def test_no_operation_takes_a_path_from_its_caller(name):
    assert '"format": "path"' not in json.dumps(signature_of(name).arguments.model_json_schema())
