"""What `train` and `register` make of a file's odd columns and rows."""

import json

import numpy as np
import pandas as pd
import pytest
import skops.io
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from calibrant.datafiles.features import holds_dates
from calibrant.datafiles.memory import table_of
from calibrant.datasets import labelled, roles
from calibrant.errors import InvalidInput
from calibrant.operations.registry.register_estimator import EstimatorFile, register_estimator
from calibrant.operations.registry.serving import load_served
from calibrant.operations.registry.train import train
from tests.support.fits import TESTER, options, register_rows, scored_rows, subscribers, train_subscribers

DAYS = pd.date_range("2025-01-06 20:04:26", periods=60, freq="5D")


def predictor(database):
    served = load_served(database, "m")
    schema, calibrator = served.version.estimator.schema, served.version.calibrator
    return lambda **features: calibrator(served.scorer.score([schema.bind(features).row])).item()


def jobs(gap, others=("clerk", "nurse")):
    random = np.random.default_rng(0)
    job = random.choice(np.array([gap, *others], dtype=object), 900)
    return pd.DataFrame({"job": job, "label": random.random(900) < np.where(job == gap, 0.7, 0.1)})


@pytest.mark.parametrize("gap", ["NA", "\\N", "NULL", "#N/A", "#NV", None])
def test_a_missing_category_scores_alike_however_it_is_spelt(database, gap):
    train(database, table_of(jobs(gap)), options(), TESTER, "logistic")
    probability = predictor(database)
    found = {probability(job=spelling) for spelling in (gap, None, "", "NA", "nan", "<NA>")}
    assert len(found) == 1
    assert found.pop() == pytest.approx(0.7, abs=0.05)


def test_namibia_is_no_gap_in_a_file_that_also_has_blanks(database):
    train(database, table_of(jobs("NA", ["ZA", None])), options(), TESTER, "logistic")
    probability = predictor(database)
    assert probability(job="NA") > 0.6 > 0.15 > probability(job=None)


def test_null_reaches_the_word_that_a_registered_estimator_learnt_for_it(database, tmp_path):
    rows = jobs("?")
    pipeline = make_pipeline(OneHotEncoder(handle_unknown="ignore"), LogisticRegression())
    skops.io.dump(pipeline.fit(rows[["job"]], rows.label), tmp_path / "m.skops")
    register_estimator(database, table_of(rows), EstimatorFile(tmp_path / "m.skops"), options(), TESTER)
    probability = predictor(database)
    assert probability(job=None) == probability(job="?") > 0.6


@pytest.mark.parametrize(
    "name",
    [
        *("column 1", "Unnamed: 0", "__index_level_0__", "index", "...1", "X", "V1", "_c0", "int64_field_0"),
        *("Unnamed: 0.1", "Unnamed..0", "Unnamed__0", "UNNAMED_0", "__UNNAMED__0", "__null_dask_index__"),
        *("INDEX", "column0", "column_1"),
    ],
)
def test_a_saved_index_is_known_although_it_repeats_and_is_shuffled(name):
    table = table_of({name: np.random.default_rng(0).permutation(100) % 60, "age": np.arange(100)})
    assert roles.is_index(table, table.column(name))


def test_the_row_names_of_rows_that_r_resampled_are_an_index():
    table = table_of({"column 1": [f"{row}{copy}" for row in range(1, 40) for copy in ("", ".1")]})
    assert roles.is_index(table, table.column("column 1"))


@pytest.mark.parametrize(("name", "beside"), [("X", "Y"), ("V1", "V2"), ("_c0", "_c1"), ("age", "plan")])
def test_the_first_of_several_numbered_columns_is_no_index(name, beside):
    table = table_of({name: np.arange(100) % 60, beside: np.arange(100)})
    assert not roles.is_index(table, table.column(name))


@pytest.mark.parametrize("name", ["index", "level_1", "X"])
def test_a_measure_that_is_named_like_an_index_is_a_feature(name):
    measure, joined = np.random.default_rng(0).integers(50, 150, 1500), np.arange(1500) % 100
    for values, is_index in ((measure, False), (joined, True)):
        table = table_of({name: values})
        assert roles.is_index(table, table.column(name)) == is_index


def test_the_index_of_two_joined_tables_is_left_out(calibrant):
    rows = subscribers(300)
    pd.concat(part.reset_index(drop=True) for _, part in rows.groupby("outcome")).to_csv("rows.csv")
    command = "train rows.csv --model m --target outcome --positive churn --estimator logistic --threshold .3"
    assert json.loads(calibrant(*command.split(), "--json").stdout)["features"] == ["age", "plan", "visits"]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("joined", [f"{d.year}/{d.month}/{d.day} {d.hour}:{d.minute}:{d.second}" for d in DAYS]),
        ("joined", [f"{d.month}/{d.day}/{d:%y %H:%M}" for d in DAYS]),  # Excel
        ("joined", DAYS.strftime("%Y-%m-%d %H:%M:%S.000 -0800")),  # Snowflake
        ("joined", DAYS.strftime("%Y-%m-%d %H:%M:%S America/Chicago")),  # BigQuery
        ("joined", DAYS.strftime("%Y-%m-%dT%H:%M:%S.000Z")),  # Spark
        ("joined", DAYS.strftime("%a %b %d %H:%M:%S %Y PST")),  # PostgreSQL's own style
        ("joined", DAYS.strftime("%d.%m.%Y %H:%M:%S.00 CET")),
        ("joined", DAYS.strftime("%d-%b-%y")),
        ("joined", DAYS.strftime("%Y%m%d").astype(int)),
        ("joined", [*DAYS.strftime("%Y-%m-%d"), "infinity", "0000-00-00", *["never", "NA"] * 100]),
        ("created_at", DAYS.as_unit("ms").astype("int64")),  # pandas' JSON
        ("SignupDate", 45_000 + np.arange(60)),  # a spreadsheet's days
    ],
)
def test_dates_are_known_however_they_are_written(name, values):
    assert holds_dates(table_of({name: list(values)}).column(name))


@pytest.mark.parametrize(
    "values",
    [["1.2.10", "1.3.10"], ["1001-23", "2019-11"], [45_000, 46_000], [20250106, 31415926], ["may", "june"]],
)
def test_codes_and_amounts_are_no_dates(values):
    assert not holds_dates(table_of({"x": values}).column("x"))


@pytest.mark.parametrize(
    ("name", "distinct", "is_key"),
    [
        *[
            (name, 30, True)
            for name in ("customer_id", "CUSTOMERID", "userId", "Account No", "patient", "id")
        ],
        ("order_id", 150, True),
        ("loan_id", 50, True),
        *[(name, 12, False) for name in ("policy_id", "device_id", "contractId")],
        *[(name, 30, False) for name in ("shop_id", "subject", "client")],
        *[(name, 150, False) for name in ("product_id", "StoreID", "zip_id")],
        ("customer", 3, False),
        ("paid", 150, False),
        ("zip_code", 150, False),
    ],
)
def test_a_repeated_id_is_told_from_a_category(name, distinct, is_key):
    assert roles.repeated_keys(table_of({name: np.arange(1200) % distinct}), [name]) == [name] * is_key


def visits():
    """Each customer has a risk of their own, which nothing in the file tells."""
    random = np.random.default_rng(0)
    customer = np.arange(150).repeat(8)
    labels = random.random(1200) < random.beta(0.3, 0.5, 150)[customer]
    ids, incomes = random.choice(10**6, 150, replace=False), random.normal(50, 10, 150)
    return pd.DataFrame(
        {
            "customer_id": ids[customer],
            "income": incomes[customer],
            "calls": random.poisson(3, 1200),
            "label": labels,
        }
    )


def test_a_customers_rows_stay_in_one_fold(database):
    found = train(database, table_of(visits()), options(), TESTER)
    assert (found.features, found.data.group_column) == (["income", "calls"], "customer_id")
    assert found.metrics.roc_auc < 0.62
    assert 150 < found.data.effective_rows < 350
    assert load_served(database, "m").version.reference.rows == found.data.effective_rows


def test_copied_rows_stay_in_one_fold_with_no_id_to_show_them(database):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"x": random.normal(size=400), "label": random.random(400) < 0.2})
    oversampled = pd.concat([rows, *[rows[rows.label]] * 7])
    report = train(database, table_of(oversampled), options(), TESTER)
    assert report.metrics_before.roc_auc < 0.65


def test_cases_that_are_equal_by_chance_are_no_copies_although_a_rule_gives_their_label(database):
    rows = pd.DataFrame(np.random.default_rng(0).integers(0, 10, (1500, 2)), columns=["a", "b"])
    report = train(database, table_of(rows.assign(label=rows.a + rows.b > 10)), options(), TESTER, "logistic")
    assert report.data.effective_rows == 1500


def test_repeats_are_found_in_a_sample_of_a_large_file(database, monkeypatch):
    monkeypatch.setattr(labelled, "_ROWS_SEARCHED", 0)
    once = scored_rows(15_000, centre=-1)
    assert register_rows(database, pd.concat([once, once])).data.skipped == {"repeating a case": 15_000}


def test_repeated_scores_fit_the_version_that_each_case_once_does(database):
    once = scored_rows(300, centre=-1)
    daily = [once.assign(user_id=once.index, at=f"2025-01-{day:02}") for day in range(1, 11)]
    register_rows(database, once)
    register_rows(database, pd.concat(daily), time_column="at")
    plain, grouped = (load_served(database, "m", number).version for number in (1, 2))
    assert grouped.calibrator(once.score.to_numpy()) == pytest.approx(plain.calibrator(once.score.to_numpy()))
    for name in ("rows", "weight", "spread"):
        assert getattr(grouped.reference, name) == pytest.approx(getattr(plain.reference, name))


def undersampled(rows, is_thinned, name="sample_weight"):
    weights = np.where(is_thinned, 5, 1)
    return rows.assign(**{name: weights})[np.random.default_rng(1).random(len(rows)) < 1 / weights]


@pytest.mark.parametrize("recipe", ["logistic", "boosting", "forest"])
def test_weighted_rows_train_true_probabilities(database, recipe):
    everyone = subscribers(3000)
    rows = undersampled(everyone, (everyone.outcome == "stay") & (everyone.plan == "pro"))
    with pytest.raises(InvalidInput, match="Does column 'sample_weight'"):
        train_subscribers(database, rows)
    report = train_subscribers(database, rows, recipe, weight_column="sample_weight")
    assert report.features == ["age", "plan", "visits"]
    probability = predictor(database)
    for plan, lift in (("basic", 1), ("pro", 0)):
        ages = np.arange(20.0, 70, 2)
        found = np.mean([probability(age=age, plan=plan, visits=5) for age in ages.tolist()])
        assert found == pytest.approx(expit(1.5 - 0.07 * ages + lift).mean(), abs=0.05)


@pytest.mark.parametrize("method", ["beta", "sigmoid", "isotonic"])
def test_weighted_scores_are_calibrated_to_all_cases(database, method):
    everyone = scored_rows(20_000, centre=-1)
    rows = undersampled(everyone, (everyone.label == 0) & (everyone.score < 0.3))
    report = register_rows(database, rows, weight_column="sample_weight", calibration=method)
    assert report.data.base_rate == pytest.approx(np.average(rows.label, weights=rows.sample_weight))
    assert report.data.effective_rows < len(rows)
    scores = everyone.score.to_numpy()
    assert np.abs(load_served(database, "m").version.calibrator(scores) - scores).mean() < 0.02


def test_counted_rows_fit_as_the_rows_that_they_count(database):
    rows = scored_rows(3000, centre=-1).round(1)
    counted = rows.value_counts().reset_index()
    with pytest.raises(InvalidInput, match="Does column 'count'"):
        register_rows(database, counted)
    assert register_rows(database, counted, weight_column="count").data.rows == 3000
    register_rows(database, rows)
    first, second = (load_served(database, "m", n).version.calibrator(np.array([0.2, 0.6])) for n in (1, 2))
    assert first == pytest.approx(second)
    with pytest.raises(InvalidInput, match="up to 2,000,000"):
        register_rows(database, counted.assign(count=10**9), weight_column="count")


@pytest.mark.parametrize(
    "name", ["n", "N", "Freq", "count", "COUNT(*)", "count(1)", "f0_", "count_star()", "size", "Count of id"]
)
def test_a_count_is_known_by_the_name_that_each_program_gives_it(database, name):
    counted = scored_rows(3000, centre=-1).round(1).value_counts().reset_index(name=name)
    with pytest.raises(InvalidInput, match="how many cases each row stands for"):
        register_rows(database, counted)


def test_a_parcels_weight_is_a_feature(database):
    rows = subscribers(300).assign(weight=np.random.default_rng(0).lognormal(1, 1, 300).round(1), frequency=3)
    report = train_subscribers(database, rows)
    assert "weight" in report.features
    assert "weight_is_feature" in {each.code for each in report.warnings}
    assert "weight" in train_subscribers(database, rows.assign(weight=rows.index % 3 + 1)).features
    classes = rows.assign(weight=np.where(rows.outcome == "stay", 5, 1))
    with pytest.raises(InvalidInput, match="`weight_column` none"):
        train_subscribers(database, classes)
    report = train_subscribers(database, classes, weight_column="none")
    assert "weight" in report.features
    assert "weight_is_feature" not in {each.code for each in report.warnings}


@pytest.mark.parametrize("gap", [None, "NA", "\\N"])
def test_rows_with_no_label_or_no_score_are_skipped_and_counted(database, gap):
    clean = scored_rows(300, centre=-1).astype(str)
    gappy = pd.concat([pd.DataFrame({"score": ["0.5", "0.5", gap], "label": [gap, gap, "1"]}), clean])
    first, later, expected = (register_rows(database, rows) for rows in (gappy, gappy, clean))
    assert first.data.skipped == later.data.skipped == {"with no label": 2, "with no score": 1}
    assert first.metrics == later.metrics == expected.metrics


def test_none_can_be_one_of_the_two_classes(database):
    rows = scored_rows(300, centre=-1).replace({"label": {0: "None", 1: "Severe"}})
    assert register_rows(database, rows, positive="Severe").negative_class == "None"
