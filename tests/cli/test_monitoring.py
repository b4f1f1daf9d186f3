import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from calibrant.analysis.check import verdict as file_verdict
from tests.support.imports import modules_loaded_by
from tests.support.models import store_model
from tests.support.shared_data import data_file
from tests.support.traffic import draw, send

COLUMNS = ("--score-column", "p", "--target", "y")
TIMED = (*COLUMNS, "--time-column", "at")


@pytest.fixture
def save(tmp_path):
    def write(*batches):
        frames = [
            pd.DataFrame({"p": b.scores, "y": b.labels.astype(int), "at": pd.to_datetime(b.times, unit="us")})
            for b in batches
        ]
        pd.concat(frames).sample(frac=1, random_state=0).to_csv(tmp_path / "scores.csv", index=False)
        return "scores.csv"

    return write


@pytest.mark.parametrize("options", [COLUMNS, TIMED])
@pytest.mark.parametrize(
    ("per_day", "odds", "status", "verdict"),
    [(200, 1, 0, "ok"), (200, 2.5, 1, "miscalibrated"), (2, 1, 2, "no verdict")],
)
def test_check_exits_with_its_verdict(calibrant, save, tmp_path, options, per_day, odds, status, verdict):
    result = calibrant("check", save(draw(20, per_day, odds=odds)), *options)
    assert (result.returncode, result.stderr) == (status, "")
    assert f"Verdict: {verdict}" in result.stdout
    assert "a perfect model would show" in result.stdout
    assert not (tmp_path / "calibrant.db").exists()


def test_check_writes_the_same_metrics_as_scikit_learn(calibrant, save, tmp_path):
    batch = draw(20, 50)
    report = json.loads(calibrant("check", save(batch), *TIMED, "--json", "--out", "audit").stdout)
    written = json.loads((tmp_path / "audit" / "run_metrics.json").read_text())
    assert written["metrics"]["brier"] == pytest.approx(metrics.brier_score_loss(batch.labels, batch.scores))
    assert written["metrics"]["roc_auc"] == pytest.approx(metrics.roc_auc_score(batch.labels, batch.scores))
    assert (written["n_val"], written["metrics"]["ece_15_bins"]) == (1000, report["metrics"]["ece"])
    assert calibrant("gate", "audit/run_metrics.json", "audit/run_metrics.json").returncode == 0
    assert sum(period["counts"]["labelled"] for period in report["periods"]) == 1000
    assert report["summary"] in (tmp_path / "audit" / "report.html").read_text()


@pytest.mark.parametrize("most_steps", [2000, 50])
def test_check_dates_a_spell_that_has_passed(calibrant, save, monkeypatch, most_steps):
    monkeypatch.setattr(file_verdict, "_MOST_STEPS", most_steps)
    file = save(draw(20, 100), draw(10, 100, first_day=20, odds=4), draw(70, 100, first_day=30))
    report = json.loads(calibrant("check", file, *TIMED, "--json").stdout)
    (episode,) = report["episodes"]
    assert report["status"] == "drift"
    assert "2025-01-24" < episode["since"] < "2025-01-28"
    assert report["summary"].startswith(f"From {episode['since'][8:10]} January 2025 to ")
    assert "2025-02-04" < episode["ended_at"] < "2025-03-15"


def test_check_passes_a_century_of_nfl_forecasts(calibrant, tmp_path):
    games = pd.read_csv(data_file("538-nfl-elo-games.csv.gz"))
    games.replace({"result1": {0.5: np.nan}}).to_csv(tmp_path / "nfl.csv")
    columns = ("--score-column", "elo_prob1", "--target", "result1", "--time-column", "date")
    report = json.loads(calibrant("check", "nfl.csv", *columns, "--json").stdout)
    assert report["status"] == "ok"
    assert report["counts"]["predictions"] - report["counts"]["labelled"] == 316


def test_check_audits_a_file_with_no_positive(calibrant, tmp_path):
    (tmp_path / "quiet.csv").write_text("p,y\n" + "0.02,0\n" * 200)
    report = json.loads(calibrant("check", "quiet.csv", *COLUMNS, "--json").stdout)
    assert (report["metrics"]["ece"], report["metrics"]["roc_auc"]) == (pytest.approx(0.02), None)


@pytest.mark.parametrize(
    ("rows", "advice"),
    [
        ("0.5,1\n31,0", "Row 3, column 'p': a probability lies from 0 to 1; if these are percentages"),
        ("-2.2,1\n0.4,0", "calibrant register"),
        ("0.2,\n0.4,", "holds no label"),
        ("0.2,churn\n0.4,stay", "--positive"),
    ],
)
def test_check_refuses_with_advice(calibrant, tmp_path, rows, advice):
    (tmp_path / "bad.csv").write_text(f"p,y\n{rows}\n")
    result = calibrant("check", "bad.csv", *COLUMNS)
    assert (result.returncode, result.stdout) == (2, "")
    assert advice in result.stderr


def test_health_exits_with_a_status_for_cron(calibrant, database):
    assert calibrant("health").returncode == 2
    served = store_model(database)
    assert calibrant("health", "m").returncode == 2
    send(database, served, draw(10, 100), {"shop": "[red]"})
    send(database, served, draw(10, 100, first_day=10, odds=4), {"shop": "[red]"})

    assert calibrant("health", "--as-of", "2025-01-15").returncode == 0
    result = calibrant("health", "m", "--window", "5d")
    assert result.returncode == 1
    for part in (
        "m version 1: drift (miscalibrated)",
        "calibrant recalibrate m",
        "predicted too low",
        "shop=[red]",
    ):
        assert part in result.stdout
    assert (
        json.loads(calibrant("health", "--last", 50, "--json").stdout)["models"][0]["counts"]["labelled"]
        == 50
    )
    assert "ambiguous" in calibrant("health", "--as-of", "03/04/2025").stderr


def test_monitoring_does_not_load_scikit_learn():
    assert "sklearn" not in modules_loaded_by("import calibrant.api.routes.calibration")
