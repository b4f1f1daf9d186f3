import json
import re
import subprocess

import pytest

from calibrant.cli.demo import curl_lines
from calibrant.errors import Conflict
from calibrant.operations.demo import build_steady, clear_earlier_run
from calibrant.operations.registry.serving import load_model
from tests.support.demo import copy_database, demo_folder
from tests.support.server import Server


def test_the_demo_tells_its_story(tmp_path_factory):
    output = (demo_folder(tmp_path_factory) / "output.txt").read_text()
    statuses = dict(re.findall(r"^(\w+) +[\d.]+% +[\d.]+% +[\d.]+ +(\w+)", output, re.MULTILINE))
    assert len(statuses) == 8
    assert statuses["May"] != "drift"
    assert statuses["July"] == "drift"
    assert re.search(r"SYNTHETIC.*\nok: ", output)
    text = " ".join(output.split())
    assert text.count("Tracking would have cut the log loss by") == 2
    assert "--auto-recalibrate Version 2 is active. Tracking is on." in text
    rates = re.search(
        r"([\d.]+)% are returned. It predicts ([\d.]+)%, where version 1 predicts ([\d.]+)%", text
    )
    observed, after, before = map(float, rates.groups())
    assert abs(after - observed) < abs(before - observed) / 2


def test_the_curl_lines_work_as_pasted(demo_database_url, tmp_path):
    with Server(copy_database(demo_database_url, tmp_path / "demo.db")) as server:
        lines = curl_lines(server.url)
        prediction, counts, health = (json.loads(subprocess.check_output(line, shell=True)) for line in lines)
    assert (prediction["id"], prediction["warnings"]) == ("my-flight", [])
    assert counts["recorded"] == 1
    assert health["models"][0]["model"] == "flights"


def test_another_run_starts_afresh_but_never_deletes_a_users_model(
    database, calibrant, tmp_path, monkeypatch
):
    for size in ("_ORDERS", "_FIT_ROWS"):
        monkeypatch.setattr(f"calibrant.operations.demo.{size}", 900)
    first = build_steady(database)
    clear_earlier_run(database)
    assert build_steady(database).version == first.version
    (tmp_path / "mine.csv").write_text("score,y\n0.1,0\n0.2,1\n0.7,0\n0.9,1\n")
    calibrant(
        "register", "mine.csv", "--model=flights", "--target=y", "--score-column=score", "--threshold=0.5"
    )
    with pytest.raises(Conflict):
        clear_earlier_run(database)
    assert load_model(database, "flights").latest_version == 1
