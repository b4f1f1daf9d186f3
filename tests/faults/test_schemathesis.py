"""Generated requests, valid and not, against every route of the OpenAPI document."""

import json
import os
import subprocess
import sys
from pathlib import Path

from calibrant.api.access import PROBES
from calibrant.operations.maintenance.check import check_database
from calibrant.operations.registry.serving import load_served
from tests.support.databases import on_both
from tests.support.drift import add_labelled_days

HERE = Path(__file__).parent


def add_model_with_two_versions(server, database):
    """Named as the document's examples name it."""
    rows = [{"score": n % 20 / 100, "label": n % 11 == 0} for n in range(2000)]
    for _ in range(2):
        body = {"rows": rows, "calibration": "none", "fp_cost": 1, "fn_cost": 9}
        server.http.post("/models/steady/versions", json=body).raise_for_status()
    server.http.put("/models/steady/shadow", json={"version": 2}).raise_for_status()
    served = load_served(database, "steady")
    add_labelled_days(database, served, positives_in_100=10, days_ago=range(8, 14))
    add_labelled_days(database, served, positives_in_100=60, segments={"region": "eu"})
    # A generated request may end the shadow before any other compares it.
    server.http.get("/calibration/shadow").raise_for_status()


@on_both
def test_no_request_gets_a_500_or_a_reply_outside_the_schema(database, serve, tmp_path):
    server = serve()
    add_model_with_two_versions(server, database)
    command = [Path(sys.executable).with_name("schemathesis"), "--config-file", HERE / "schemathesis.toml"]
    run = subprocess.run(
        [*command, "run", f"{server.url}/openapi.json", "--phases=examples,coverage,fuzzing"],
        cwd=tmp_path,
        env=os.environ | {"SCHEMATHESIS_HOOKS": str(HERE / "schemathesis_hooks.py"), "no_proxy": "127.0.0.1"},
        capture_output=True,
        text=True,
    )
    log = [json.loads(line) for line in server.log().splitlines()]
    assert run.returncode == 0, f"{run.stdout}{run.stderr}{[line for line in log if 'error' in line]}"
    assert not any("cause" in line for line in log), "a request passed for an outage of the database"
    answered = {line["route"] for line in log if line.get("status", 500) < 300}
    assert answered >= set(server.http.get("/openapi.json").json()["paths"]) - set(PROBES)  # not logged
    assert check_database(database).clean
