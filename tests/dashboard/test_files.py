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
    """The page's text, and the number of charts that the browser drew."""
    page = visit(path.as_uri())
    assert page.locator("img, b").count() == 0
    return page.inner_text("body"), page.locator(".plot:has(.scatterlayer .trace)").count()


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
