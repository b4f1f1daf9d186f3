import json
import re
import shutil
import subprocess
from pathlib import Path

import httpx2
import pytest
import yaml

from tests.support.drift import add_labelled_days
from tests.support.models import store_model
from tests.support.network import eventually, free_port
from tests.support.shared_data import skip_or_fail

SHIPPED = Path(__file__).parents[2] / "deploy" / "prometheus"


@pytest.fixture(autouse=True)
def installed():
    if not (shutil.which("prometheus") and shutil.which("promtool")):
        skip_or_fail("prometheus and promtool are not installed")


def promtool(*arguments, **options):
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_rules_pass_their_unit_tests():
    promtool("test", "rules", Path(__file__).with_name("alerts_test.yml"))


def test_the_metrics_follow_the_conventions_and_include_all_that_the_rules_use(api, database):
    add_labelled_days(database, store_model(database), positives_in_100=10)
    api.post("/predict", json={"score": 0.3})
    exposed = api.get("/metrics").text
    promtool("check", "metrics", input=exposed)
    used = set(re.findall(r"calibrant_\w+", (SHIPPED / "alerts.yml").read_text()))
    assert "# TYPE calibrant_input_broken gauge" in exposed  # it has a series only during a break
    assert used - {"calibrant_input_broken"} <= set(re.findall(r"^calibrant_\w+", exposed, re.MULTILINE))


def shipped_configuration(folder, port, key):
    """With only the target, the key's place and the pace changed."""
    config = yaml.safe_load((SHIPPED / "prometheus.yml").read_text())
    (folder / "key").write_text(key)
    config["global"] = {"scrape_interval": "2s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(SHIPPED / name) for name in config["rule_files"]]
    (job,) = config["scrape_configs"]
    job |= {"scrape_timeout": "2s", "static_configs": [{"targets": [f"127.0.0.1:{port}"]}]}
    job["authorization"]["credentials_file"] = str(folder / "key")
    (folder / "prometheus.yml").write_text(json.dumps(config))
    return folder / "prometheus.yml"


def firing(address):
    try:
        reply = httpx2.get(f"http://{address}/api/v1/alerts", trust_env=False).raise_for_status()
    except httpx2.HTTPError:
        return []  # still starting
    return [alert["labels"] for alert in reply.json()["data"]["alerts"] if alert["state"] == "firing"]


def test_prometheus_scrapes_with_a_read_key_and_fires_for_the_drifted_model(
    calibrant, database, serve, tmp_path
):
    add_labelled_days(database, store_model(database, "drifted"), positives_in_100=60)
    add_labelled_days(database, store_model(database, "steady"), positives_in_100=10)
    key = calibrant("keys", "create", "prometheus", "--scope", "read").stdout
    config, address = shipped_configuration(tmp_path, serve().port, key), f"127.0.0.1:{free_port()}"
    options = [f"--config.file={config}", f"--storage.tsdb.path={tmp_path / 'data'}"]
    with subprocess.Popen(["prometheus", *options, f"--web.listen-address={address}"]) as prometheus:
        try:
            alerts = eventually(lambda: firing(address))
        finally:
            prometheus.kill()
    assert [(alert["alertname"], alert["model"]) for alert in alerts] == [("CalibrantDrift", "drifted")]
