"""Looking after a model that has amounts, reviews, a hold-out and a shadow all at once."""

import json
import sqlite3
from contextlib import closing

from calibrant.domain.model import Policy
from calibrant.operations.registry.serving import load_served
from tests.support.answers import BY_AMOUNT
from tests.support.models import store_model, store_shadow
from tests.support.shadowing import draw_shadowed, send_shadowed

REPORTS = ("health", "explain", "reliability", "history", "segments", "thresholds", "shadow")


def deciding(database):
    store_model(database, rule=BY_AMOUNT, policy=Policy(holdout=0.5, label_maturity=0))
    store_shadow(database)
    served = load_served(database, "m")
    cases = send_shadowed(
        database, served, draw_shadowed(2, 150), blocking=True, amount=40.0, segments={"region": "eu"}
    )
    return served.model, cases.batch.ids.tolist()


def test_erasing_and_pruning_keep_the_sums_true_and_a_backup_has_the_same_draw(
    calibrant, api, database, tmp_path
):
    model, ids = deciding(database)
    for case_id in ids[:10]:
        api.delete(f"/predictions/{case_id}")
    calibrant("prune", "m", "--older-than", "1d")
    calibrant("db", "backup", tmp_path / "copy.db")

    assert json.loads(calibrant("db", "check", "--json").stdout)["clean"]
    for query in ("", "?version=2"):
        money = api.get(f"/calibration/reliability{query}").json()["money"]
        assert (money["cases"], money["amount"]) == (290, 290 * 40)
    with closing(sqlite3.connect(tmp_path / "copy.db")) as copy:
        stored = copy.execute("SELECT holdout_key, shadow_version FROM models").fetchall()
    assert stored == [(model.holdout_key.decode(), 2)]


def test_the_hold_outs_key_is_in_no_reply_export_or_log(calibrant, api, database, tmp_path, caplog):
    caplog.set_level("DEBUG", "calibrant")
    model, ids = deciding(database)
    paths = ["/models", "/models/m", "/models/m/versions/1", "/metrics", "/?model=m", "/predictions"]
    paths += [f"/calibration/{report}{query}" for report in REPORTS for query in ("", "?version=2")]
    replies = [api.get(path) for path in (*paths, f"/predictions/{ids[0]}")]
    replies.append(api.patch("/models/m", json={"holdout": 0.1}))
    assert [reply.url for reply in replies if reply.status_code != 200] == []
    calibrant("export", "m", "--out", tmp_path / "cases.csv")

    shown = [reply.text for reply in replies] + [calibrant("models", "m", "--json").stdout, repr(model)]
    shown += [(tmp_path / "cases.csv").read_text(), caplog.text]
    assert not any(model.holdout_key.decode() in text for text in shown)
