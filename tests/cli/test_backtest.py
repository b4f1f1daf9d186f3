import json
from datetime import timedelta

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

import calibrant as library
from tests.support.models import store_model
from tests.support.traffic import draw, send

COLUMNS = ("--score-column=p", "--target=y", "--time-column=at")
NAMES = {"score": "p", "target": "y", "time": "at"}


@pytest.fixture
def rows(tmp_path):
    """Out of time order, with a missing score and a missing label."""
    batch = draw(20, 200, odds=3)
    frame = pd.DataFrame(
        {"p": batch.scores, "y": batch.labels * 1.0, "at": pd.to_datetime(batch.times, unit="us")}
    )
    frame = frame.sample(frac=1, random_state=0, ignore_index=True)
    frame.loc[3, "p"] = frame.loc[5, "y"] = np.nan
    frame.to_csv(tmp_path / "rows.csv", index=False)
    return frame


def test_the_command_and_the_library_agree_row_by_row(calibrant, rows, tmp_path):
    options = ("--label-delay=1d", "--fp-cost=1", "--fn-cost=4", "--out=served.csv", "--report=page.html")
    printed = json.loads(calibrant("backtest", "rows.csv", *COLUMNS, *options, "--json").stdout)
    served = pd.read_csv(tmp_path / "served.csv")
    assert served["score"].to_numpy() == pytest.approx(rows["p"].to_numpy(), nan_ok=True)
    assert served["probability"].isna().tolist() == rows["p"].isna().tolist()
    assert served["decision"].sum() == printed["tracking"]["flags"]
    assert printed["summary"] in (tmp_path / "page.html").read_text()
    assert (printed["verdict"], printed["cases"], printed["labelled"]) == ("helps", 3999, 3998)
    for frame in (rows, pl.from_pandas(rows).lazy(), duckdb.from_df(rows)):
        report = library.backtest(frame, **NAMES, label_delay=timedelta(days=1), fp_cost=1, fn_cost=4)
        assert report.probability == pytest.approx(served["probability"].to_numpy(), nan_ok=True)
        assert report.tracking.model_dump() == pytest.approx(printed["tracking"])
    assert [line.name for line in report.plot("savings").data] == ["Weekly refit", "Tracking"]
    assert report.summary in report._repr_html_()


def test_labels_that_come_after_the_history_leave_the_scores_as_they_are(rows):
    report = library.backtest(rows, **NAMES, label_delay="90d")
    assert report.probability == pytest.approx(rows["p"].to_numpy(), nan_ok=True)
    assert (report.verdict, "No label was known" in report.summary) == ("no_gain", True)


def test_it_says_when_tracking_would_have_waited_for_missing_labels(rows):
    rows.loc[:400, "y"] = np.nan
    assert "others were still missing" in library.backtest(rows, **NAMES, label_delay="1d").summary


def test_a_model_is_replayed_and_tracking_turned_on(calibrant, database):
    send(database, store_model(database), draw(20, 200, odds=3))
    assert "loaded afterwards" in json.loads(calibrant("backtest", "--model=m", "--json").stdout)["summary"]
    printed = calibrant("backtest", "--model=m", "--label-delay=1d").stdout
    assert "Tracking would have cut the log loss by" in printed
    assert "calibrant policy m --auto-recalibrate" in printed
    for flag, expected in (("--auto-recalibrate", True), ("--no-auto-recalibrate", False)):
        assert json.loads(calibrant("policy", "m", flag, "--json").stdout)["auto_recalibrate"] is expected


def test_the_client_turns_tracking_on(database, serve):
    store_model(database)
    with library.Client(serve().url, model="m") as client:
        assert client.policy(auto_recalibrate=True, reason="The backtest helps").auto_recalibrate
        assert client.health().models[0].tracking.state == "on"
        with pytest.raises(library.InvalidInput, match="must name the model"):
            client.policy("../keys")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("rows.csv", *COLUMNS), "--label-delay"),
        (("rows.csv", "--model=m"), "leave out the file"),
        (("rows.csv", *COLUMNS, "--label-delay=soon"), "--label-delay must be a whole number"),
        (("rows.csv", *COLUMNS, "--label-delay=1d", "--out=rows.csv"), "is being read"),
        (("rows.csv", *COLUMNS, "--label-delay=1d", "--report=rows.csv"), "--report must name a .html file"),
        (("rows.csv", *COLUMNS, "--label-delay=1d", "--fp-cost=1"), "give both"),
        (("--model=absent",), "No model has that name"),
    ],
)
def test_bad_input_is_named_and_changes_no_file(calibrant, rows, tmp_path, arguments, message):
    before = (tmp_path / "rows.csv").read_bytes()
    done = calibrant("backtest", *arguments)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
    assert (tmp_path / "rows.csv").read_bytes() == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"p": 1.5}, "from 0 to 1"),
        ({"at": pd.Timestamp("2025-01-01")}, "several days"),
        ({"at": lambda rows: rows["at"].where(rows.index > 0, pd.Timestamp("2001-01-01"))}, "ten years"),
    ],
)
def test_the_library_refuses_what_cannot_be_replayed(rows, change, message):
    with pytest.raises(library.InvalidInput, match=message):
        library.backtest(rows.assign(**change), **NAMES, label_delay="1d")
