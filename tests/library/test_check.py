"""`calibrant.check` on each engine, against scikit-learn, the command and a server."""

import json

import duckdb
import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.special import expit
from sklearn import metrics
from sklearn.isotonic import IsotonicRegression

from calibrant import InvalidInput, check
from calibrant.library import audit
from calibrant.stats.design import design_effect
from tests.support.checks import (
    CASES,
    NAMES,
    REFUSALS,
    SCORES,
    TARGETS,
    TIMES,
    assert_alike,
    assert_days,
    assert_edges,
    assert_names,
    assert_refused,
    scored,
    with_times,
)
from tests.support.models import store_model
from tests.support.traffic import batch_of, send


@pytest.fixture(params=["pandas", "polars", "polars-lazy", "duckdb"])
def engine(request):
    """Spark is slow to ask, so it has a file of its own."""
    return request.param


@pytest.mark.parametrize("case", CASES)
def test_every_engine_gives_the_commands_report(calibrant, tmp_path, monkeypatch, case):
    monkeypatch.setattr(audit, "_PART_ROWS", 25_000)
    make, options, expected = CASES[case]
    rows = make()
    rows.to_parquet(tmp_path / "rows.parquet")
    flags = [each for role, name in options.items() for each in (f"--{role}-column", name)]
    done = calibrant("check", "rows.parquet", "--score-column", "p", "--target", "y", "--json", *flags)
    command = json.loads(done.stdout)
    assert {key: command[key] for key in expected} == expected
    for frame in (rows, pa.table(rows), pl.scan_parquet("rows.parquet"), duckdb.read_parquet("rows.parquet")):
        report = check(frame, **NAMES, **options)
        assert (report.file, report.dataset_hash) == (None, None)
        assert_alike(report, command)


def test_a_server_gives_the_same_figures(api, database):
    rows = with_times(scored(3000, odds=2.5))
    send(database, store_model(database), batch_of(rows.p, rows.y, rows["at"].to_numpy("M8[us]").astype(int)))
    report = check(rows, **NAMES, time="at")
    window = {"model": "m", "since": "2024-01-01T00:00:00Z"}
    served = api.get("/calibration/reliability", params=window).raise_for_status().json()
    assert_alike(
        report, {key: served[key] for key in ("counts", "metrics", "decomposition", "bins", "cells")}
    )
    health = api.get("/calibration/health", params={"as_of": "2025-02-05T00:00:00Z"}).json()
    assert health["models"][0]["status"] == report.status == "drift"


SHAPES = {
    "calibrated": lambda z: expit(z),
    "rare": lambda z: expit(z - 6),
    "tied": lambda z: expit(z).round(2),
    "saturated": lambda z: expit(25 * z),
    "narrow": lambda z: np.append(0.5 + 1e-7 * z[1:], 0),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_ranks_of_many_sorted_rows_are_within_the_stated_error(shape):
    random = np.random.default_rng(0)
    z = np.sort(random.normal(-1, 1.5, 200_000))
    p, y = SHAPES[shape](z), random.random(len(z)) < expit(z - 6 * (shape == "rare"))
    report = check(score=p, target=y)
    assert report.metrics.roc_auc == pytest.approx(metrics.roc_auc_score(y, p), abs=1e-4)
    assert report.metrics.average_precision == pytest.approx(metrics.average_precision_score(y, p), abs=1e-3)
    assert report.metrics.brier == pytest.approx(metrics.brier_score_loss(y, p), abs=1e-10)
    fitted = IsotonicRegression().fit_transform(np.unique(p, return_inverse=True)[1], y)
    discrimination = y.var() - metrics.brier_score_loss(y, fitted)
    assert report.decomposition.discrimination == pytest.approx(discrimination, abs=1e-4)


def test_no_more_than_the_sums_and_50_000_rows_leave_the_engine(monkeypatch):
    sizes, collect = [], nw.LazyFrame.collect
    monkeypatch.setattr(
        nw.LazyFrame,
        "collect",
        lambda *args, **options: sizes.append(len(out := collect(*args, **options))) or out,
    )
    rows = scored(300_000).assign(customer_id=np.arange(300_000) // 2)
    assert check(duckdb.from_df(rows), **NAMES).group_column == "customer_id"
    assert 40_000 < sum(sizes) <= 50_000


def test_the_design_effect_of_many_rows_is_that_of_the_rows_themselves():
    rows = CASES["many rescored"][0]()
    effect = design_effect(rows.p.to_numpy(), rows.y.to_numpy() == 1, None, rows.customer_id.to_numpy())
    assert check(pl.from_pandas(rows), **NAMES).effective_rows == pytest.approx(len(rows) / effect, rel=0.01)


@pytest.mark.parametrize("wrap", [list, tuple, np.array, pd.Series, pl.Series, pa.array])
def test_arrays_give_scikit_learns_metrics(wrap):
    rows = scored(500)
    report = check(score=wrap(rows.p.tolist()), target=wrap(rows.y.tolist()))
    assert report.metrics.log_loss == pytest.approx(metrics.log_loss(rows.y, rows.p), abs=1e-12)
    assert report.metrics.roc_auc == pytest.approx(metrics.roc_auc_score(rows.y, rows.p), abs=1e-12)


@pytest.mark.parametrize(("values", "positive"), TARGETS)
def test_a_target_may_have_any_type_and_gaps(frame_of, values, positive):
    report = check(
        frame_of({"p": [0.9, 0.2, 0.3, 0.5, float("nan"), None], "y": values}), **NAMES, positive=positive
    )
    assert (report.counts.predictions, report.counts.labelled, report.counts.positives) == (4, 3, 1)
    assert (report.metrics.roc_auc, report.skipped) == (1, {"with no score": 2})


@pytest.mark.parametrize("scores", SCORES, ids=lambda scores: str(scores.type))
def test_a_score_on_an_edge_falls_in_the_cell_that_it_closes(frame_of, scores):
    assert_edges(frame_of, scores)


def test_a_name_may_hold_any_character(frame_of):
    assert_names(frame_of)


@pytest.mark.parametrize("times", TIMES)
def test_times_give_the_same_utc_days(frame_of, times):
    assert_days(frame_of, *TIMES[times])


@pytest.mark.parametrize("times", ["aware", "naive", "dates", "text"])
def test_duckdbs_own_zone_changes_no_day(times):
    connection = duckdb.connect()
    connection.execute("SET TimeZone = 'Pacific/Auckland'")
    assert_days(lambda columns: connection.from_arrow(pa.table(columns)), *TIMES[times])


@pytest.mark.parametrize(("columns", "options", "message"), REFUSALS)
def test_bad_input_is_refused_in_the_librarys_words(frame_of, columns, options, message):
    assert_refused(frame_of, columns, options, message)


@pytest.mark.parametrize(
    ("frame", "arguments", "message"),
    [
        ({"p": [0.5], "y": [1]}, NAMES, "pandas, Polars, DuckDB, PySpark or PyArrow, and 'dict'"),
        (None, NAMES, "`score=` names a column"),
        (pd.DataFrame({"p": [0.5]}), {"score": "p", "target": [1]}, "`target=` must be the name"),
        (None, {"score": [0.1, 0.2], "target": [1]}, "`score=` has 2, `target=` has 1"),
        (None, {"score": np.eye(2), "target": [0, 1]}, r"take \[:, 1\]"),
        (None, {"score": [], "target": []}, "no rows"),
        (None, {"score": [0.1, "high"], "target": [0, 1]}, "Row 2, column 'score': must be a number"),
    ],
)
def test_bad_arguments_are_refused(frame, arguments, message):
    with pytest.raises(InvalidInput, match=message):
        check(frame, **arguments)
