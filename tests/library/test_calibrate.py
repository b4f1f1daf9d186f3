import json

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit, logit
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression

import calibrant as library
from calibrant import Calibrator, InvalidInput
from calibrant.domain.calibrator import Calibrator as Curve
from calibrant.library import binned_fit

METHODS = ("beta", "sigmoid", "temperature", "isotonic", "none")
GRID = np.linspace(0.01, 0.9, 90)


def rows_of(size, seed=0):
    """Miscalibrated scores, whose true rate levels off at 5%."""
    random = np.random.default_rng(seed)
    scores = expit(random.normal(-2, 2, size))
    labels = random.random(size) < 0.05 + 0.95 * expit(1.5 * logit(scores) - 0.5)
    return pd.DataFrame({"p": scores, "y": labels, "w": random.uniform(0.5, 3, size)})


def as_pandas(frame):
    return nw.from_native(frame).lazy().collect().to_pandas().sort_values("row")


def test_fits_agree_with_scikit_learn():
    rows = rows_of(20_000)
    isotonic = IsotonicRegression(out_of_bounds="clip").fit(rows.p, rows.y)
    assert library.calibrate(rows.p, rows.y, method="isotonic").predict(GRID) == pytest.approx(
        isotonic.predict(GRID), abs=1e-12
    )
    margins = logit(rows.p.to_numpy())
    logistic = LogisticRegression(C=1e9, tol=1e-9).fit(margins[:, None], rows.y)
    assert library.calibrate(margins, rows.y).predict(logit(GRID)) == pytest.approx(
        logistic.predict_proba(logit(GRID)[:, None])[:, 1], abs=1e-3
    )


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ((), {}),
        (("--calibration=isotonic", "--true-base-rate=0.05"), {"method": "isotonic", "true_base_rate": 0.05}),
        (("--weight-column=w",), {"weight": "w"}),
        (("--weight-column=count",), {"weight": "count"}),
    ],
)
def test_it_is_the_calibrator_that_register_stores(calibrant, request, flags, options):
    rows = rows_of(1500).assign(count=lambda rows: (rows.w**2).astype(int) + 1)
    rows[["p", "y", *filter(None, [options.get("weight")])]].to_csv("rows.csv", index=False)
    done = calibrant(
        "register", "rows.csv", "--score-column=p", "--target=y", "--model=m", "--threshold=0.5", *flags
    )
    assert done.returncode == 0, done.stderr
    items = [{"score": score} for score in GRID]
    served = (
        request.getfixturevalue("api").post("/predict/batch", json={"items": items}).json()["predictions"]
    )
    fitted = library.calibrate(rows, score="p", target="y", **options)
    assert fitted.predict(GRID) == pytest.approx([each["probability"] for each in served], abs=1e-7)


def test_arrays_series_and_words_give_one_calibrator():
    rows = rows_of(500)
    fitted = library.calibrate(rows.p.to_numpy(), rows.y.to_numpy())
    words = np.where(rows.y, "fraud", "fine")
    assert fitted == library.calibrate(list(rows.p), [int(label) for label in rows.y])
    assert fitted == library.calibrate(score=pl.Series(rows.p), target=rows.y)
    assert fitted == library.calibrate([*rows.p, None, 0.5], [*words, "fine", None], positive="fraud")
    assert fitted == library.calibrate(pd.DataFrame({0: rows.p, 1: rows.y}), score=0, target=1)


def test_a_small_frame_gives_the_arrays_calibrator(frame_of):
    rows = rows_of(800)
    expected = library.calibrate(rows.p, rows.y, weight=rows.w).predict(GRID)
    gaps = pd.DataFrame({"p": [None, 0.5, 7], "y": ["a", None, "a"], "w": [1, None, 0]})
    frame = frame_of(pd.concat([rows.assign(y=np.where(rows.y, "a", "b")), gaps]).astype({"p": float}))
    fitted = library.calibrate(frame, score="p", target="y", weight="w", positive="a")
    assert fitted.predict(GRID) == pytest.approx(expected, abs=1e-7)


def test_a_large_frame_is_fitted_from_bounded_sums(frame_of, engine, monkeypatch):
    returned, collect = [], binned_fit.collect
    monkeypatch.setattr(binned_fit, "collect", lambda part: returned.append(collect(part)) or returned[-1])
    rows = rows_of(60_000)
    rows.loc[:99, "p"] = rows.y[:100].astype(float)  # exact 0s and 1s
    expected = library.calibrate(rows.p, rows.y, weight=rows.w, true_base_rate=0.05)
    fitted = library.calibrate(frame_of(rows), score="p", target="y", weight="w", true_base_rate=0.05)
    assert expected.curve.offset > 0
    assert fitted.predict(GRID) == pytest.approx(expected.predict(GRID), abs=1e-5)
    assert bool(returned) == (engine not in ("pandas", "polars"))
    assert sum(map(len, returned)) < 50_000


@pytest.mark.parametrize(
    ("method", "change", "mean_error"),
    [
        ("isotonic", lambda p: p, 1e-3),
        ("isotonic", lambda p: p.round(2), 1e-12),
        ("sigmoid", lambda p: (p > 0.3) * 1.0, 1e-7),
        (None, lambda p: 850 - 500 * p, 1e-6),
        (None, logit, 1e-6),
    ],
)
def test_bins_lose_little_whatever_the_scores(method, change, mean_error):
    rows = rows_of(60_000).assign(p=lambda rows: change(rows.p))
    exact, binned = (
        library.calibrate(frame, score="p", target="y", method=method).predict(rows.p)
        for frame in (rows, pl.from_pandas(rows).lazy())
    )
    assert np.abs(exact - binned).mean() < mean_error


def test_apply_equals_predict_and_keeps_the_frame(frame_of, engine):
    rows = rows_of(2000)
    knots = np.sort(np.random.default_rng(1).random((2, 600)) ** 3)
    fits = [library.calibrate(rows.p, rows.y, method=method) for method in METHODS]
    fits += [
        library.calibrate(logit(rows.p) / 2000, rows.y),  # so steep that exp would overflow
        library.calibrate([0.3] * 4, [0, 1, 0, 0], method="isotonic"),
        Calibrator(
            Curve(
                "isotonic", knot_scores=tuple(knots[0].tolist()), knot_probabilities=tuple(knots[1].tolist())
            )
        ),
    ]
    if engine == "spark":  # each fit costs a compilation there, so one of each kind of expression must do
        fits = [fits[0], fits[5], fits[7]]
    for fitted in fits:
        beyond = [] if fitted.curve.bounded else [-3.0, 3.0]
        scores = [0.0, 1.0, 1e-300, 1 - 1e-16, None, np.nan, *beyond, *rows.p[:200], *knots[0]]
        frame = frame_of({"row": range(len(scores)), "my score": scores, "a.b": ["x"] * len(scores)})
        applied = fitted.apply(frame, score="my score")
        assert type(applied) is type(frame)
        assert list(
            applied.columns if not isinstance(applied, pl.LazyFrame) else applied.collect_schema()
        ) == [
            "row",
            "my score",
            "a.b",
            "probability",
        ]
        table = nw.from_native(applied).lazy().collect().to_arrow().sort_by("row")
        assert table["probability"].null_count == 2
        np.testing.assert_allclose(
            table["probability"].to_numpy(), fitted.predict(scores), rtol=0, atol=1e-12
        )


def test_apply_refuses_bad_scores_unless_told_not_to_look(frame_of):
    fitted = library.calibrate([0.1, 0.4, 0.6, 0.9], [0, 1, 0, 1])
    frame = frame_of({"row": [0, 1], "model.p": [0.5, 1.5], "word": ["a", "b"]})
    for score, cause in (("model.p", "holds 1.5"), ("q", "no column 'q'"), ("word", "must hold numbers")):
        with pytest.raises(InvalidInput, match=cause):
            fitted.apply(frame, score=score)
    applied = as_pandas(fitted.apply(frame, score="model.p", name="q", validate=False))
    np.testing.assert_allclose(applied.q, fitted.predict([0.5, None]))


def test_apply_reads_nothing_without_validation_and_keeps_an_index():
    fitted = library.calibrate([0.1, 0.4, 0.6, 0.9], [0, 1, 0, 1])
    unreadable = pl.LazyFrame({"score": [0.5]}).map_batches(lambda _: pytest.fail("It was read."))
    assert "probability" in fitted.apply(unreadable, validate=False).collect_schema()
    frame = pd.DataFrame({"score": [0.9, 0.1]}, index=[7, 7])
    assert fitted.apply(frame).probability.tolist() == fitted.predict([0.9, 0.1]).tolist()
    assert list(frame) == ["score"]


@pytest.mark.xdist_group("spark")
def test_spark_runs_no_python_for_a_row(spark):
    rows = rows_of(500)
    fitted = library.calibrate(rows.p, rows.y, method="isotonic")
    applied = fitted.apply(spark.range(9).selectExpr("id / 10 AS score"))
    assert "Python" not in applied._jdf.queryExecution().executedPlan().toString()
    assert [row.probability for row in applied.collect()] == pytest.approx(fitted.predict(np.arange(9) / 10))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"p": [0.1, np.inf, 0.3]}, "'p'.*(finite|number)"),
        ({"y": [1, 1, 1]}, "both classes"),
        ({"p": [None, 0.2, 0.3]}, "both classes"),
        ({"y": [0, 1, 2]}, "third class"),
        ({"w": [1.5, -1, 1]}, "'w'.*weight"),
    ],
)
@pytest.mark.parametrize("engine", ["pandas", "polars", "polars-lazy", "duckdb"])
def test_bad_columns_are_named(frame_of, change, cause):
    frame = frame_of({"p": [0.1, 0.2, 0.3], "y": [1, 0, 0], "w": [1.5, 1, 1]} | change)
    with pytest.raises(InvalidInput, match=cause):
        library.calibrate(frame, score="p", target="y", weight="w")


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        (([0.1, 0.9], [0, 1, 1]), {}, "equally long"),
        (([[0.9, 0.1], [0.1, 0.9]], [0, 1]), {}, "predict_proba"),
        (([], []), {}, "no rows"),
        (([0.1, 0.9],), {}, "Give arrays"),
        (({"p": [0.1]},), {"score": "p", "target": "y"}, "must be from pandas"),
        (([0.1, 0.9], [0, 1]), {"method": "platt"}, "one of .*sigmoid"),
        (([-1, 9], [0, 1]), {"method": "beta"}, "`method=` to sigmoid"),
        (([0.1, 0.9], [0, 1]), {"true_base_rate": 5}, "true_base_rate"),
    ],
)
def test_bad_arguments_are_named(arguments, options, cause):
    with pytest.raises(InvalidInput, match=cause):
        library.calibrate(*arguments, **options)


@pytest.mark.parametrize("method", METHODS)
def test_a_saved_calibrator_loads_unchanged(method, tmp_path):
    rows = rows_of(500)
    fitted = library.calibrate(rows.p, rows.y, method=method)
    fitted.save(tmp_path / "calibrator.json")
    assert Calibrator.load(tmp_path / "calibrator.json") == fitted


SAVED = {
    "format": "calibrant.calibrator",
    "version": 1,
    "curve": {"method": "sigmoid", "a": 2, "b": 2, "c": 0},
}


def test_format_1_keeps_its_meaning():
    assert Calibrator.from_json(json.dumps(SAVED)).predict([0.75]) == pytest.approx([0.9])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("p,y", "not a saved calibrator"),
        ("[]", "not a saved calibrator"),
        ('{"status": "ok"}', "not a saved calibrator"),
        (json.dumps(SAVED | {"version": 2}), "upgrade Calibrant"),
        (json.dumps(SAVED | {"curve": {"method": "isotonic"}}), "damaged.*knots"),
        (json.dumps(SAVED | {"curve": {"method": "beta", "a": np.nan}}), "damaged.*curve.a"),
        (json.dumps(SAVED | {"curve": {"method": "beta", "slope": 2}}), "damaged.*curve.slope"),
    ],
)
def test_a_wrong_file_is_refused(text, cause):
    with pytest.raises(InvalidInput, match=cause):
        Calibrator.from_json(text)
