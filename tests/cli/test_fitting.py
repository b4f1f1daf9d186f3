import json

import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from tests.support.fits import scored_rows, subscribers

REGISTER = "register rows.csv --model m --target label --score-column score"


def test_train_reports_what_it_did_and_writes_its_files(calibrant, tmp_path):
    frame = subscribers(400)
    frame.assign(**{"[red]user_id": frame.index}).to_csv(tmp_path / "rows.csv", index=False)
    command = "train rows.csv --model m --target outcome --positive churn --estimator logistic --out out/run"
    result = calibrant(*command.split(), "--fp-cost", 1, "--fn-cost", 3)
    assert result.returncode == 0
    for text in (
        "'[red]user_id' looks like an identifier",
        "ROC AUC",
        "isotonic",
        "Threshold 0.2500",
        "chosen",
    ):
        assert text in result.stdout
    written = json.loads((tmp_path / "out/run/run_metrics.json").read_text())
    assert {"roc_auc", "average_precision", "brier", "log_loss", "ece_15_bins"} <= written["metrics"].keys()
    errors = written["threshold"]
    assert errors["expected_cost"] == errors["false_positives"] + 3 * errors["false_negatives"]
    assert (written["n_val"], written["calibration"]["method"], len(written["dataset_hash"])) == (
        80,
        "beta",
        64,
    )
    assert "<html" in (tmp_path / "out/run/report.html").read_text()


def test_json_is_all_that_is_printed(calibrant, tmp_path):
    (tmp_path / "rows.csv").write_text("score,label\n0.1,no\n0.9,yes\n")
    result = calibrant(*REGISTER.split(), "--max-flag-rate", 0.5, "--json", "--out", "o")
    assert json.loads(result.stdout) == json.loads((tmp_path / "o/run_metrics.json").read_text())


def test_without_a_threshold_it_stops_before_reading_anything(calibrant, tmp_path):
    result = calibrant("train", "absent.csv", "--model", "m", "--target", "y")
    assert (result.returncode, "no default threshold" in result.stderr) == (2, True)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--fp-cost 1", "go together"),
        ("--fp-cost nan --fn-cost 1", "--fp-cost must be above 0"),
        ("--threshold 50", "from 0 to 1"),
        ("--threshold 0.5 --max-flag-rate 0.1", "fixes the threshold"),
        ("--sweep --max-flag-rate 0.1", "give --fp-cost"),
        ("--threshold 0.5 --true-base-rate 2", "--true-base-rate is a share"),
        ("--threshold 0.5 --model a/b", "A model's name"),
        ("--threshold 0.5 --drop label", "is the target"),
        ("--threshold 0.5 --time-column when", "no column 'when'"),
        ("--threshold 0.5 --estimator m.skops", "either --estimator"),
        ("--threshold 0.5 --out rows.csv", "--out must name a folder"),
    ],
)
def test_a_slip_gets_one_line_and_stores_nothing(calibrant, tmp_path, options, message):
    scored_rows(100).to_csv(tmp_path / "rows.csv", index=False)
    result = calibrant(*REGISTER.split(), *options.split())
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
    assert message in result.stderr
    assert json.loads(calibrant("models", "--json").stdout) == {"models": []}


def test_train_leaves_out_dates_and_what_export_adds(calibrant, tmp_path):
    frame = subscribers(200)
    added = {"predicted_at": 1, "version": 1, "score": frame.index % 7, "probability": 0.5, "decision": True}
    dates = [f"{n % 9 + 1}/3/2026" for n in range(200)]
    releases = [f"1.{n % 3}.10" for n in range(200)]
    frame.assign(**added, joined=dates, release=releases).to_csv(tmp_path / "rows.csv", index=False)
    command = (
        "train rows.csv --model m --target outcome --positive churn --estimator logistic --threshold 0.3"
    )
    left_out = json.loads(calibrant(*command.split(), "--json").stdout)["data"]["left_out"]
    assert "holds dates" in left_out["joined"]
    assert all("export" in left_out[name] for name in added)
    assert "release" not in left_out
    kept = json.loads(calibrant(*command.split(), "--category", "joined", "--json").stdout)
    assert "joined" not in kept["data"]["left_out"]


def test_a_file_scores_as_pandas_read_it_for_the_estimator(calibrant, tmp_path):
    rng = np.random.default_rng(0)
    text = pd.DataFrame({"zip": rng.choice(["02134", "10001"], 400), "area": rng.choice(["EU", "NA"], 400)})
    text["y"] = rng.random(400) < 0.1 + 0.4 * (text.zip == "02134") + 0.3 * (text.area == "NA")
    text.to_csv("rows.csv", index=False)
    rows = pd.read_csv("rows.csv")
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["zip", "area"]))
    pipeline = make_pipeline(encoder, LogisticRegression()).fit(rows[["zip", "area"]], rows.y)
    skops.io.dump(pipeline, "model.skops")
    options = "--model m --target y --estimator model.skops --calibration none --threshold 0.3"
    assert "never saw" not in calibrant("register", "rows.csv", *options.split()).stdout
    calibrant("predict", "rows.csv", "--model", "m", "--out", "out.csv")
    expected = pipeline.predict_proba(rows[["zip", "area"]])[:, 1]
    np.testing.assert_allclose(pd.read_csv("out.csv").probability, expected, atol=1e-9)

    text.replace({"EU": "Europe"}).to_csv("respelt.csv", index=False)
    assert "never saw" in calibrant("register", "respelt.csv", *options.split()).stdout
