"""`check` on rows that are weighted, counted or repeated."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn import metrics

from calibrant.datafiles.reading import read_table
from tests.support.checks import leaves
from tests.support.fits import scored_rows


@pytest.fixture
def check(calibrant):
    def run(rows, *options):
        rows.to_csv("rows.csv", index=False)
        done = calibrant(
            "check", "rows.csv", "--score-column", "score", "--target", "label", "--json", *options
        )
        return json.loads(done.stdout) if done.stdout else done.stderr

    return run


def customers(count=200, odds=1, seed=3):
    rows = scored_rows(count, seed, centre=-0.5)
    return rows.assign(score=expit(logit(rows.score) - np.log(odds)))


def rescored(rows, times, name="customer_id"):
    """Each customer's one outcome, under scores that wander a little."""
    many = rows.loc[rows.index.repeat(times)].rename_axis(name).reset_index()
    return many.assign(score=expit(logit(many.score) + np.random.default_rng(0).normal(0, 0.05, len(many))))


@pytest.mark.parametrize("name", ["customer_id", "Kunde", None])
@pytest.mark.parametrize(("odds", "status"), [(1, "ok"), (5, "drift")])
def test_repeated_cases_are_judged_as_each_case_once(check, name, odds, status):
    once = customers(300, odds)
    many = once.loc[once.index.repeat(np.where(once.label, 40, 20))]
    expected, found = check(once), check(many.rename_axis(name).reset_index(drop=name is None))
    assert (found["status"], found["group_column"]) == (status, name)
    assert found["skipped"] == {"repeating a case": len(many) - 300}
    assert leaves([found["bins"], found["metrics"]]) == pytest.approx(
        leaves([expected["bins"], expected["metrics"]])
    )


@pytest.mark.parametrize("name", ["customer_id", "Kunde"])
def test_rows_that_share_an_outcome_count_as_one_case(check, name):
    once, many = check(customers()), check(rescored(customers(), 30, name))
    assert (many["status"], many["counts"]["labelled"]) == ("ok", 6000)
    assert many["effective_rows"] == pytest.approx(200, rel=0.05)
    assert many["metrics"]["ece_noise_floor"] == pytest.approx(once["metrics"]["ece_noise_floor"], rel=0.1)
    assert np.ptp(many["bins"][5]["interval"]) == pytest.approx(np.ptp(once["bins"][5]["interval"]), rel=0.2)
    assert f"grouped by {name!r}" in many["summary"]
    assert check(rescored(customers(), 30, name), "--group-column", "none")["status"] == "drift"


@pytest.mark.parametrize("days", [30, 60, 365])
def test_repeats_over_time_are_discounted_once(check, days):
    def timed(rows):
        day = rows.index % 30 if days == 30 else np.random.default_rng(0).integers(days, size=len(rows))
        return rows.assign(at=pd.Timestamp("2025-01-01") + pd.to_timedelta(day, unit="D"))

    assert check(timed(rescored(customers(), 30)), "--time-column", "at")["status"] == "ok"
    assert check(timed(rescored(customers(400, odds=2.5), 30)), "--time-column", "at")["status"] == "drift"


@pytest.mark.parametrize("digits", [1, 2])
def test_few_distinct_scores_and_columns_that_follow_the_outcome_are_no_groups(check, digits):
    rows = customers(5000, odds=1.6).round(digits)
    days = np.random.default_rng(0).integers(50, size=5000)
    report = check(rows.assign(days_to_churn=days + 50 * (1 - rows.label), shop=days))
    assert (report["status"], report["effective_rows"], report["group_column"]) == ("drift", 5000, None)


def undersampled(rows, name):
    weights = np.where(rows.label, 1, 20)
    return rows.assign(**{name: weights})[np.random.default_rng(1).random(len(rows)) < 1 / weights]


@pytest.mark.parametrize("name", ["sample_weight", "WEIGHT", "wt", "case_wts", "weightCol"])
def test_a_column_of_weights_is_asked_about(check, name):
    assert f"Does column {name!r}" in check(undersampled(customers(2000), name))


@pytest.mark.parametrize(("odds", "status"), [(1, "ok"), (2.5, "drift")])
def test_weighted_rows_give_scikit_learns_weighted_metrics(check, odds, status):
    rows = undersampled(customers(10_000, odds), "w")
    report = check(rows, "--weight-column", "w")
    assert report["status"] == status
    for name, truth in (("brier", metrics.brier_score_loss), ("roc_auc", metrics.roc_auc_score)):
        assert report["metrics"][name] == pytest.approx(truth(rows.label, rows.score, sample_weight=rows.w))
    # The scale of sampling weights says nothing of how much was seen.
    scaled = check(rows.assign(w=rows.w * 1000), "--weight-column", "w")
    assert scaled["drift"]["evidence"] == pytest.approx(report["drift"]["evidence"])


def test_weights_are_asked_about_where_they_would_mend_the_scores(check):
    rows = undersampled(customers(5000), "weight")
    assert "Does column" in check(rows.assign(weight=rows.weight * np.linspace(90, 110, len(rows))))


def test_a_body_weight_changes_nothing(check):
    rows = customers(2000, odds=2)
    body = np.random.default_rng(0).normal(75 + 10 * rows.score, 12).round()
    assert check(rows.assign(weight=body)) == check(rows)


def test_counted_rows_are_judged_as_the_rows_that_they_count(check):
    rows = customers(5000, odds=1.6).round(1)
    counted = rows.value_counts().rename("Freq").reset_index()
    assert "Does column 'Freq'" in check(counted)
    found, expected = check(counted, "--weight-column", "Freq"), check(rows)
    assert (found["status"], found["counts"]) == ("drift", expected["counts"])
    assert found["drift"]["evidence"] == pytest.approx(expected["drift"]["evidence"], rel=1e-4)
    assert found["bins"][4]["interval"] == pytest.approx(expected["bins"][4]["interval"])


def test_a_bad_weight_is_named_by_its_row(check):
    rows = customers().assign(w=[1, -1] + [1] * 198)
    assert "Row 3, column 'w': a weight must not be negative" in check(rows, "--weight-column", "w")


def test_rows_with_no_score_are_skipped_and_counted(check):
    rows = customers()
    report = check(pd.concat([rows, pd.DataFrame({"score": [None, "NA", 0.5], "label": [1, None, None]})]))
    assert (report["skipped"], report["counts"]["predictions"]) == ({"with no score": 2}, 201)
    assert report["metrics"] == check(rows)["metrics"]
    assert "Skipped 2 rows with no score" in report["summary"]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("1.5,1", "Row 45002, column 'score': a probability"),
        ("0.5,2", "Row 45002, column 'label': is a third"),
    ],
)
def test_a_fault_in_a_late_chunk_is_named_by_its_row(calibrant, tmp_path, cell, message):
    (tmp_path / "rows.csv").write_text("score,label\n" + "0.2,0\n0.7,1\n" * 22_500 + cell)
    assert message in calibrant("check", "rows.csv", "--score-column", "score", "--target", "label").stderr


def test_the_streamed_hash_is_that_of_the_whole_table(check):
    """The labels start with a chunk of gaps, and the ids turn out to be text only in the last row."""
    rows = customers(45_000).assign(who=[*map(str, range(44_999)), "x"], at="2025-01-01")
    rows["label"] = rows.label.astype(str).mask(rows.index < 21_000, "NA")
    report = check(rows, "--group-column", "who", "--time-column", "at")
    assert report["dataset_hash"] == read_table(Path("rows.csv")).dataset_hash()


def test_a_class_may_be_called_none(check):
    rows = customers(500).assign(w=np.linspace(1, 2, 500))
    words = rows.assign(label=rows.label.map({0: "None", 1: "Severe"}))
    found = check(words, "--weight-column", "w", "--positive", "severe")
    assert found["metrics"] == check(rows, "--weight-column", "w")["metrics"]


def test_a_folder_of_wide_files_gives_the_report_of_one_file(check, calibrant):
    rows = rescored(customers(), 10)
    wide = pd.concat([pd.DataFrame(0, rows.index, [f"x{place}" for place in range(30)]), rows], axis=1)
    wide.to_parquet("lake", partition_cols=["label"])
    done = calibrant("check", "lake", "--score-column", "score", "--target", "label", "--json")
    found, expected = (
        leaves(each | {"file": "", "dataset_hash": ""}) for each in (json.loads(done.stdout), check(rows))
    )
    assert found == pytest.approx(expected)
