import json

import pytest

from calibrant.operations.registry.serving import load_served
from tests.support.fits import register_rows, scored_rows
from tests.support.models import store_model
from tests.support.traffic import draw, send


@pytest.fixture(autouse=True)
def _model(database):
    register_rows(database, scored_rows())


def test_promote_prints_each_check_and_exits_by_the_verdict(calibrant, database, tmp_path):
    register_rows(database, scored_rows(seed=1))
    scored_rows(seed=2).eval("worse = score / 3").to_csv(tmp_path / "rows.csv", index=False)
    on_file = ("promote", "m", 2, "--data", "rows.csv", "--baseline-score-column", "score", "--score-column")
    assert calibrant("promote", "m", 2).returncode == 2
    refused = calibrant(*on_file, "worse")
    assert refused.returncode == 1
    check = json.loads(calibrant(*on_file, "worse", "--json").stdout)["gate"]["checks"][2]
    line = next(line for line in refused.stdout.splitlines() if "Brier" in line).split()
    assert line[2:5] == [f"{check[key]:.4f}" for key in ("baseline", "candidate", "limit")]
    assert calibrant(*on_file, "score").returncode == 0
    assert "Version 1 is active again" in calibrant("rollback", "m").stdout
    assert calibrant("rollback", "m").returncode == 2


def test_a_repair_shows_in_the_trail(calibrant, database, tmp_path):
    assert "150 more positives" in calibrant("recalibrate", "m").stderr
    send(database, load_served(database, "m"), draw(10, 400, odds=2.5))
    result = calibrant(
        "recalibrate", "m", "--since", "2025-01-07", "--promote", "--reason", "[b]Price rise", "--out", "o"
    )
    assert (result.returncode, "Version 2 of m is now active" in result.stdout) == (0, True)
    assert json.loads((tmp_path / "o/run_metrics.json").read_text())["data"]["since"].startswith("2025-01-07")
    assert "calibrant promote m 3" in calibrant("threshold", "m", "--max-flags-per-day", 10).stdout
    assert "Reason: [b]Price rise" in calibrant("models", "m").stdout
    assert "at most 10 flags a day" in calibrant("models", "m", "--version", 3).stdout


def test_every_setting_of_the_policy_can_be_turned_on_and_off(calibrant):
    def policy(options=""):
        return json.loads(calibrant("policy", "m", "--json", *options.split()).stdout)

    default = policy()
    changed = policy(
        "--tolerance 1.5 --label-maturity 2w --missing-label negative --flagged-are-treated "
        "--stale-after 36h --no-store-features --auto-recalibrate"
    )
    assert list(changed.values()) == [1.5, "14d", "negative", True, "36h", False, True, 0.0, "forever"]
    for options in ("--label-maturity auto", "--tolerance 0.2", "--tolerance nan", "--stale-after 0d"):
        assert calibrant("policy", "m", *options.split()).returncode == 2
    assert policy() == changed
    assert default == policy(
        "--tolerance 1.2 --label-maturity auto --missing-label ignore --no-flagged-are-treated "
        "--stale-after auto --store-features --no-auto-recalibrate"
    )


def test_deleting_needs_consent(calibrant):
    assert "--yes" in calibrant("models", "m", "--delete").stderr
    assert "default" in calibrant("models").stdout
    assert calibrant("models", "m", "--delete", "--yes").returncode == 0
    assert "No models yet" in calibrant("models").stdout


def test_deleting_the_default_model_says_what_becomes_of_its_callers(calibrant, database):
    for name in ("second", "third"):
        store_model(database, name)
    assert "default" not in calibrant("models", "third", "--delete", "--yes").stdout
    assert "are refused until" in calibrant("models", "m", "--delete").stderr
    assert "are refused until" in calibrant("models", "m", "--delete", "--yes").stdout
