"""What commit 4ec0129 stored opens whole, on both databases, and gives the answers that it gave then.

`write_format_1.py` made the files. A change of schema needs a migration that passes here, never new files.
"""

import contextlib
import gzip
import json
from pathlib import Path

import psycopg
import pytest
from fastapi.testclient import TestClient
from sqlalchemy import delete

from calibrant.api.app import create_app
from calibrant.settings import Settings
from calibrant.storage import tables
from tests.support.databases import on_both
from tests.support.network import eventually
from tests.support.receiver import SECRET, FakeReceiver

pytestmark = on_both

FILES = Path(__file__).parent / "format_1"
# Wording and judgement may improve, so only data and figures are pinned.
WORDING = {"summary", "detail", "warnings", "next_cursor", "scoring"}
JUDGEMENT = {"status", "reasons", "drift", "cause", "evidence", "alarm_at", "episodes", "judged_versions"}
MATURITY = {"maturity", "mature_until", "provisional"}
LABELS_SO_FAR = {"coverage", "positive_delay", "negative_delay"}  # of the span that the verdict chose


def unpack(name):
    return gzip.decompress((FILES / name).read_bytes())


def differences(now, then, ignored=frozenset(), place=""):
    """A reply may have gained fields, but must keep every old one."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key in then.keys() - ignored:
            yield from differences(now.get(key, "<absent>"), then[key], ignored, f"{place}/{key}")
    elif isinstance(then, list) and isinstance(now, list) and len(now) == len(then):
        for index, pair in enumerate(zip(now, then, strict=True)):
            yield from differences(*pair, ignored, f"{place}/{index}")
    elif now != (pytest.approx(then, rel=1e-9, abs=1e-12) if isinstance(then, float) else then):
        yield f"{place} is {now!r:.200}, and was {then!r:.200}"


def assert_same(now, then, ignored=frozenset()):
    found = list(differences(now, then, ignored))
    assert not found, "\n".join(found[:30])


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.fixture
def answers(database_url, calibrant):
    """Restores the old database, upgrades it as the manual says, and gives the old answers."""
    kind = database_url.split(":")[0]
    if kind == "sqlite":
        Path(database_url.removeprefix("sqlite:///")).write_bytes(unpack("sqlite.db.gz"))
    else:
        with psycopg.connect(database_url) as connection:
            connection.execute(unpack("postgresql.sql.gz"))
        upgrade = calibrant("db", "upgrade")
        assert upgrade.returncode == 0, upgrade.stderr
    return json.loads(unpack(f"{kind}-answers.json.gz"))


@pytest.fixture
def open_api(database_url, answers):
    @contextlib.contextmanager
    def opened(**settings):
        with TestClient(
            create_app(Settings(database_url=database_url, **settings)),
            base_url="http://127.0.0.1:8000",
            client=("127.0.0.1", 50000),
            headers=bearer(answers["keys"]["operator"]),
        ) as client:
            yield client

    return opened


@pytest.fixture
def api(open_api):
    with open_api() as client:
        yield client


def post(api, path, body, **options):
    reply = api.post(path, json=body, **options)
    assert reply.is_success, reply.text
    return reply.json()


def test_models_versions_audit_trails_and_cases_are_the_same(api, answers):
    then = {path: reply for path, reply in answers["reads"].items() if not path.startswith("/calibration")}
    assert_same({path: api.get(path).json() for path in then}, then, WORDING)


def test_counts_and_metrics_are_the_same(api, answers):
    then = {path: reply for path, reply in answers["reads"].items() if path.startswith("/calibration")}
    now = {path: api.get(path).json() for path in then}
    for path in then:
        if "/history" in path:  # the running server adds changes of its own
            recorded = then[path].pop("status_changes")
            assert_same(now[path]["status_changes"][: len(recorded)], recorded)
        if "/segments" in path:  # their order follows their verdicts
            for reply in (now[path], then[path]):
                reply["segments"].sort(key=lambda entry: entry["segment"])
        # The fraud model's flagged cases are treated, and format 1 counted errors as if there were none.
        if "/reliability?model=fraud" in path:
            then[path]["decisions"] |= {"false_positives": None, "cost_per_case": None}
        if "/thresholds?model=fraud" in path:
            for row in (then[path]["current"], *then[path]["thresholds"]):
                del row["realised"]
    # Format 1's figures a day also counted the two days on which version 4 served, before its rollback.
    (rolled_back,) = (path for path in then if "/thresholds?model=churn&since" in path)
    old, new = then.pop(rolled_back), now.pop(rolled_back)
    assert new["days"] == old["days"] - 2
    assert_same(new, old, MATURITY | {"days", "flagged_per_day", "cost_per_day"})
    assert_same(now, then, WORDING | JUDGEMENT | MATURITY | LABELS_SO_FAR)


def test_every_version_gives_the_same_scores(api, answers):
    now = [post(api, "/predict/batch", asked["body"]) for asked in answers["scores"]]
    assert_same(now, [asked["reply"] for asked in answers["scores"]], WORDING | {"id", "predicted_at"})
    north_america, gap = now[0]["predictions"][1:3]
    assert north_america["probability"] > gap["probability"] + 0.2


def test_versions_gain_arrays_at_their_first_load_and_then_need_no_file(open_api, answers, database):
    def scores():
        with open_api() as api:
            replies = [post(api, "/predict/batch", asked["body"]) for asked in answers["scores"]]
        return [(each["probability"], each["decision"]) for reply in replies for each in reply["predictions"]]

    first = scores()
    assert database.write(lambda connection: connection.execute(delete(tables.estimators)).rowcount) > 0
    assert scores() == first


def test_retries_are_replays(api, answers):
    for batch in answers["batches"]:
        items = [item for item in batch["body"]["items"] if item["id"] != "erased"]
        now = post(api, "/predict/batch", batch["body"] | {"items": items})["predictions"]
        assert_same(now, batch["reply"]["predictions"][: len(items)], WORDING)
        assert all("replayed" in [warning["code"] for warning in each["warnings"]] for each in now)
    for sent in answers["keyed_outcomes"]:
        reply = post(api, "/outcomes", sent["body"], headers={"Idempotency-Key": sent["key"]})
        assert_same(reply, sent["reply"])
    changed = api.post("/predict", json={"model": "fraud", "id": "t-0-0", "score": 0.999})
    assert changed.json()["code"] == "id_conflict"


def test_keys_keep_their_scopes(api, answers, calibrant):
    checkout, retired = (bearer(answers["keys"][name]) for name in ("checkout", "retired"))
    assert api.post("/predict", json={"model": "fraud", "score": 0.2}, headers=checkout).status_code == 200
    assert api.get("/models", headers=checkout).status_code == 403
    assert api.get("/models", headers=retired).status_code == 401
    assert_same(json.loads(calibrant("keys", "list", "--json").stdout), answers["key_list"])


def test_waiting_webhooks_are_delivered(open_api, answers):
    def delivered():
        ids = [{name.lower(): value for name, value in sent.items()} for sent, _ in receiver.requests]
        return {sent["webhook-id"]: event for sent, event in zip(ids, receiver.events(), strict=False)}

    with FakeReceiver() as receiver, open_api(webhook_url=receiver.url, webhook_secret=SECRET):
        eventually(lambda: delivered().keys() >= answers["webhooks"].keys())
    assert_same(delivered(), answers["webhooks"])


def test_new_writes_join_the_old_and_the_sums_stay_sound(api, answers, calibrant):
    def stored(id_):
        return api.get(f"/predictions/{id_}", params={"model": "churn"}).json()

    check = calibrant("db", "check")
    assert check.returncode == 0, check.stdout + check.stderr

    features = stored("open")["features"]
    items = [{"id": id_, "features": features, "segments": {"channel": "app"}} for id_ in ("awaited", "new")]
    post(api, "/predict/batch", {"model": "churn", "items": items})
    assert stored("awaited")["label"] is True
    outcomes = [{"id": id_, "label": "stayed"} for id_ in ("open", "new", "007", "7")]
    reply = post(api, "/outcomes", {"model": "churn", "outcomes": outcomes})
    assert_same(reply, {"recorded": 2, "corrected": 1, "unchanged": 1, "pending": 0})
    assert [report["label"] for report in stored("007")["outcome_history"]] == [False, True, False]
    assert api.delete("/predictions/c-2-0", params={"model": "churn"}).is_success

    assert post(api, "/models/churn/threshold", {"threshold": 0.3})["version"] == 6
    assert post(api, "/models/churn/rollback", {})["active_version"] == 2
    rows = [{"score": row / 40, "label": row % 3 == 0 or row > 30} for row in range(40)]
    post(api, "/models/leads/versions", {"rows": rows, "threshold": 0.5})
    assert [model["name"] for model in api.get("/models").json()["models"]] == ["churn", "fraud", "leads"]

    check = calibrant("db", "check")
    assert check.returncode == 0, check.stdout + check.stderr
