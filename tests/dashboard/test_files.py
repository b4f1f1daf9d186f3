import re

import numpy as np
import pandas as pd
import pytest

from tests.support.dashboard import MARKUP, Parsed, send_traffic
from tests.support.models import store_model


def table(path, rows=400, **columns):
    rng = np.random.default_rng(0)
    score = rng.beta(2, 5, rows)
    label = np.where(rng.random(rows) < score, MARKUP, "no")
    pd.DataFrame({f"s{MARKUP}": score, "y": label, **columns}).to_csv(path, index=False)
    return path


def opened(visit, path):
    """The page's text, and the number of charts that it shows with scripts off."""
    page = visit(path.as_uri(), java_script_enabled=False)
    assert page.locator("img, b, script").count() == 0
    return page.inner_text("body"), page.locator(".plot:has(polyline)").count()


def test_a_report_has_the_dashboards_views_and_needs_nothing_else(calibrant, database, api, visit, tmp_path):
    send_traffic(database, store_model(database), odds=4, segments=({"tag": MARKUP},))
    assert calibrant("report", "m", "--out", "m.html", "--window", "7d").returncode == 0
    written = Parsed((tmp_path / "m.html").read_text(encoding="utf-8"))
    assert written.figures == Parsed(api.get("/?model=m&window=7d").text).figures
    assert set(written.links.values()) <= {"#segments"}
    text, charts = opened(visit, tmp_path / "m.html")
    assert f"tag={MARKUP}" in text
    assert charts == 6


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["absent", "--out", "m.html"], "model"),
        (["m", "--out", "calibrant.db"], ".html"),
        (["m", "--out", "absent/m.html"], "folder"),
        (["m", "--out", "m.html", "--window", "soon"], "window"),
        (["m", "--out", "m.html", "--as-of", "03/04/2026"], "ambiguous"),
    ],
)
def test_a_refused_report_writes_nothing(calibrant, database, tmp_path, arguments, named):
    store_model(database)
    result = calibrant("report", *arguments)
    assert (result.returncode, named in result.stderr) == (2, True)
    assert not list(tmp_path.glob("**/*.html"))


@pytest.mark.parametrize(("timing", "expected"), [([], 1), (["--time-column", "at"], 4)])
def test_check_writes_a_page(calibrant, visit, tmp_path, timing, expected):
    data = table(tmp_path / "scores.csv", at=pd.date_range("2025-01-01", periods=400, freq="2h"))
    options = ["--score-column", f"s{MARKUP}", "--target", "y", "--positive", MARKUP, *timing]
    assert calibrant("check", data, *options, "--out", "out").returncode == 0
    text, charts = opened(visit, tmp_path / "out" / "report.html")
    assert f"s{MARKUP}" in text
    assert charts == expected


@pytest.mark.parametrize("rule", [["--fp-cost", 1, "--fn-cost", 4], ["--max-flag-rate", 0.1]])
def test_train_writes_a_page(calibrant, visit, tmp_path, rule):
    data = table(tmp_path / "train.csv", plan=[MARKUP, "basic"] * 200)
    options = ["--model", "m", "--target", "y", "--positive", MARKUP, "--estimator", "logistic", *rule]
    assert calibrant("train", data, *options, "--out", "out").returncode == 0
    text, charts = opened(visit, tmp_path / "out" / "report.html")
    assert f"s{MARKUP}, plan" in text
    assert charts == 2


def test_a_fit_with_no_rows_to_hold_out_says_so(calibrant, tmp_path):
    (tmp_path / "two.csv").write_text("s,y\n-3,0\n4,1\n")
    options = ["--model", "m", "--target", "y", "--score-column", "s", "--threshold", 0.5, "--out", "out"]
    assert calibrant("register", "two.csv", *options).returncode == 0
    assert "has not been evaluated" in Parsed((tmp_path / "out" / "report.html").read_text("utf-8")).text


def registered(calibrant, tmp_path, *options):
    """Returns the terminal's text and the report's, for 4,000 scores whose odds are three times too low."""
    rng = np.random.default_rng(0)
    score = rng.beta(1, 7, 4000)
    pd.DataFrame({"s": score, "y": rng.random(4000) < 3 * score / (1 + 2 * score)}).to_csv(
        "s.csv", index=False
    )
    columns = ["--model", "m", "--target", "y", "--score-column", "s", "--fp-cost", 1, "--fn-cost", 4]
    terminal = calibrant("register", "s.csv", *columns, *options, "--out", "out").stdout
    return " ".join(terminal.split()), Parsed((tmp_path / "out" / "report.html").read_text("utf-8")).text


@pytest.mark.parametrize(
    ("method", "word"), [("beta", "OK"), ("none", "Miscalibrated"), ("isotonic", "Warning")]
)
def test_a_fit_is_judged_and_has_the_terminals_words_and_units(calibrant, tmp_path, method, word):
    terminal, report = registered(calibrant, tmp_path, "--calibration", method, "--seed", 1)
    assert f"m, version 1 {word}" in report
    costs = [float(re.search(r"costing ([\d.]+) a case", text)[1]) for text in (terminal, report)]
    assert costs[0] == pytest.approx(costs[1], abs=1e-3)
    assert ("Leave out --calibration" in report) == (method == "isotonic")


def test_a_fit_with_a_true_base_rate_says_that_its_rates_are_corrected(calibrant, tmp_path):
    _, report = registered(calibrant, tmp_path, "--true-base-rate", 0.03)
    assert "was observed, once corrected for how the rows were sampled" in report
    assert re.search(r"Fitted base rate 3.00% [\d,]+ positives; corrected from 2\d\.\d%", report)
    assert "version 1 Miscalibrated" not in report
