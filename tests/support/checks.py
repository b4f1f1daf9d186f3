"""Rows and assertions that the tests of `calibrant.check` share with those on Spark."""

from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import expit, logit

from calibrant import InvalidInput, check
from calibrant.domain.cells import EDGES

naive = datetime.fromisoformat
NAMES = {"score": "p", "target": "y"}


def scored(rows, odds=1.0, seed=0):
    random = np.random.default_rng(seed)
    p = expit(random.normal(-1, 1.5, rows))
    return pd.DataFrame({"p": p, "y": (random.random(rows) < expit(logit(p) + np.log(odds))).astype(int)})


def with_times(rows):
    seconds = np.random.default_rng(1).integers(30 * 86_400, size=len(rows))
    return rows.assign(at=pd.Timestamp("2025-01-06", tz="UTC") + pd.to_timedelta(seconds, unit="s"))


def with_gaps(rows):
    return rows.assign(p=rows.p.mask(rows.index % 50 == 1), y=rows.y.mask(rows.index % 10 == 0))


def repeated(cases, times, name=None, wander=0.0):
    rows = scored(cases)
    rows = rows.loc[rows.index.repeat(times)].rename_axis(name).reset_index(drop=name is None)
    return rows.assign(p=expit(logit(rows.p) + np.random.default_rng(2).normal(0, wander, len(rows))))


def undersampled(rows):
    rows = rows.assign(w=np.where(rows.y, 1, 7.5) * (rows.index % 100 > 0))
    return rows[np.random.default_rng(3).random(len(rows)) * rows.w < 1].reset_index(drop=True)


def with_text_ids(rows):
    return rows.assign(Kunde=("k" + rows.Kunde.astype(str)).mask(rows.index % 20 == 0, "NA"))


def copies(count):
    return {"skipped": {"repeating a case": count}}


# Each case has its rows, the columns to name, and what the report must say.
CASES = {
    "plain": (lambda: scored(2000), {}, {"status": "ok"}),
    "timed": (lambda: with_times(with_gaps(scored(5000, 2))), {"time": "at"}, {"status": "drift"}),
    "weighted": (
        lambda: with_times(undersampled(scored(9000))),
        {"time": "at", "weight": "w"},
        {"status": "ok"},
    ),
    "counted": (
        lambda: scored(5000).round(1).value_counts().rename("n").reset_index(),
        {"weight": "n"},
        {"effective_rows": 5000},
    ),
    "copies": (lambda: repeated(300, 20), {}, copies(5700)),
    "rescored": (lambda: repeated(300, 20, "Kunde", 0.05), {}, {"status": "ok", "group_column": "Kunde"}),
    "many": (lambda: with_times(with_gaps(scored(70_000))), {"time": "at"}, {"status": "ok"}),
    "many copies": (lambda: repeated(20_000, 3), {}, copies(40_000)),
    "many rescored": (lambda: repeated(3000, 20, "customer_id", 0.05), {}, {"group_column": "customer_id"}),
    "many with gaps in their ids": (
        lambda: with_text_ids(repeated(3000, 20, "Kunde")),
        {"group": "Kunde"},
        copies(54_000),
    ),
}


def leaves(value, path=""):
    if not isinstance(value, dict | list) or not value:
        return {path: str(value) if isinstance(value, dict | list) else value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {at: leaf for key, each in items for at, leaf in leaves(each, f"{path}/{key}").items()}


def assert_alike(report, expected, but=()):
    """Compares every field of `expected`, a report's JSON, but those that only a file has."""
    found = report.model_dump(mode="json")
    fields = expected.keys() - {"file", "dataset_hash"}
    found, expected = (
        {
            at: leaf
            for at, leaf in leaves({key: each[key] for key in fields}).items()
            if not at.startswith(but)
        }
        for each in (found, expected)
    )
    assert found == {
        at: pytest.approx(leaf, rel=1e-7, abs=1e-7) if isinstance(leaf, float) else leaf
        for at, leaf in expected.items()
    }


TARGETS = [
    ([True, False, False, None, True, True], None),
    ([1, 0, 0, None, 1, 1], None),
    ([1.0, 0.0, 0.0, float("nan"), None, 1.0], True),
    ([0, 1, 1, None, 1, 1], np.int64(0)),
    ([1, -1, -1, None, 1, 1], None),
    (["Yes", "no", " NO ", "NA", "", None], None),
    (pa.array(["it's gone", "stay", "stay", None, "stay", "stay"]).dictionary_encode(), "it's gone"),
]
SCORES = [
    pa.array(EDGES),
    pa.array([0, 0.1, 0.2, 0.4, 0.6, 0.8, 0.9, 1], pa.float32()),
    pa.array([Decimal(tenths) / 10 for tenths in (0, 1, 2, 4, 6, 8, 9, 10)], pa.decimal128(12, 9)),
    pa.array([0, 1], pa.int32()),
]


def assert_edges(frame_of, scores):
    report = check(frame_of({"p": scores, "y": np.arange(len(scores)) % 2}), **NAMES)
    written = [float(text) for text in scores.cast(pa.string()).to_pylist()]
    closed = [cell.upper for cell in report.cells for _ in range(cell.count)]
    assert closed == [EDGES[1], *written[1:]]


def assert_names(frame_of):
    names = ["a.b", "the `y`", 'say "when"', "*", "^.*$"]
    values = [[0.2, 0.7], [0, 1], [date(2025, 1, 1)] * 2, [2.5, 1.0], ["a", "b"]]
    roles = dict(zip(("score", "target", "time", "weight", "group"), names, strict=True))
    report = check(frame_of(dict(zip(names, values, strict=True)) | {"label": [[1], [2]]}), **roles)
    assert (report.score_column, report.weight_column, report.group_column) == ("a.b", "*", "^.*$")
    assert report.base_rate.observed == pytest.approx(1 / 3.5)


_MOMENTS = [naive("1969-12-30 23:59:59"), naive("1969-12-31 00:00:00"), naive("1970-01-01 23:30:00")]
_UTC_DAYS = ["1969-12-30", "1969-12-31", "1970-01-01"]
_SPRING = [naive("2025-03-29 00:30:00"), naive("2025-03-30 01:30:00"), naive("2025-04-01 01:30:00")]
_PARIS_DAYS = ["2025-03-28", "2025-03-30", "2025-03-31"]
_UNIX = np.array([1_740_787_199, 1_740_787_200, 1_740_960_000])
# Each column of times has the zone to give, and its UTC days.
TIMES = {
    "aware": (
        pa.array(_MOMENTS, pa.timestamp("us", "UTC")).cast(pa.timestamp("us", "Asia/Tokyo")),
        None,
        _UTC_DAYS,
    ),
    "aware, with a zone given": (pa.array(_MOMENTS, pa.timestamp("ms", "UTC")), "Asia/Tokyo", _UTC_DAYS),
    "naive": (pa.array(_MOMENTS, pa.timestamp("us")), None, _UTC_DAYS),
    "naive seconds": (pa.array(_MOMENTS, pa.timestamp("s")), None, _UTC_DAYS),
    "naive nanoseconds": (pa.array(_MOMENTS, pa.timestamp("ns")), None, _UTC_DAYS),
    "local": (pa.array(_SPRING), "Europe/Paris", _PARIS_DAYS),
    "dates": (pa.array([each.date() for each in _MOMENTS]), None, _UTC_DAYS),
    "local dates": (
        pa.array([date(2025, 3, day) for day in (2, 3, 4)]),
        "Asia/Tokyo",
        ["2025-03-01", "2025-03-02", "2025-03-03"],
    ),
    "text": (pa.array(["1969-12-31T01:59:59.5+02:00", "1969-12-31", "1970-01-01 23:30"]), None, _UTC_DAYS),
    "local text": (
        pa.array(["2025-03-29T00:30:00", "2025-03-30T00:30Z", "2025-03-31 23:30:00 UTC"]),
        "Europe/Paris",
        _PARIS_DAYS,
    ),
    "unix": (pa.array(_UNIX * [1, 1000, 10**9]), None, ["2025-02-28", "2025-03-01", "2025-03-03"]),
}


def assert_days(frame_of, times, zone, days):
    frame = frame_of({"p": [0.1, 0.2, 0.3], "y": [0, 1, 0], "at": times})
    report = check(frame, **NAMES, time="at", timezone=zone)
    assert [period.since.date().isoformat() for period in report.periods] == days


REFUSALS = [
    ({}, {"score": "q"}, "no column 'q'. Its columns are: 'p', 'y'"),
    ({}, {"weight": "p"}, "`score=`, `target=` and the other"),
    ({"p": [0.5, 31.0, 0.1]}, {}, "'p'.*a probability lies from 0 to 1"),
    ({"p": [0.5, -np.inf, 0.1]}, {}, "'p'.*(from 0 to 1|must be a number)"),
    ({"p": ["a", "b", "c"]}, {}, "'p'.*number"),
    ({"p": pa.nulls(3, pa.float64())}, {}, "No row is left once those with no score"),
    ({"p": pa.array([], pa.float64()), "y": pa.array([], pa.int64())}, {}, "no rows"),
    ({"y": pa.nulls(3, pa.int64())}, {}, "'y' holds no label"),
    ({"y": [0, 1, 2]}, {}, "is a third class"),
    ({"y": ["churn", "stay", "stay"]}, {}, "`positive=` must name.*churn or stay"),
    ({"w": [1.0, -1.0, 1.0]}, {"weight": "w"}, "'w'.*negative"),
    ({"sample_weight": [1, 5, 1]}, {}, '`weight=`.*`weight="none"`'),
    ({"at": ["2025-01-01", "2025-02-30", "2025-01-02"]}, {"time": "at"}, "'at'.*time"),
    ({"at": [date(2025, 1, 1), None, None]}, {"time": "at"}, "'at'.*is required"),
    (
        {"at": [naive("2025-10-26 02:30:00")] * 3},
        {"time": "at", "timezone": "Europe/Paris"},
        "skipped or repeated",
    ),
    ({}, {"timezone": "Paris"}, "`timezone=` must be"),
    ({}, {"tolerance": 0.5}, "`tolerance=` is an odds ratio"),
]


def assert_refused(frame_of, columns, options, message):
    with pytest.raises(InvalidInput, match=message):
        check(frame_of({"p": [0.1, 0.2, 0.3], "y": [0, 1, 0]} | columns), **NAMES | options)
