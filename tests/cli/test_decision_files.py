"""Amounts, review, the hold-out and a shadow, through files and the client."""

import pandas as pd
import pytest

from calibrant.client.frames import FrameReader
from calibrant.client.items import frame_items
from calibrant.domain.threshold import ThresholdRule
from calibrant.operations.predictions.export import own_columns
from calibrant.operations.predictions.predict import predict
from calibrant.schemas.predictions import PredictItem
from tests.support.models import store_model, store_shadow

RULE = ThresholdRule(fp_cost=5, fn_cost=0, fn_cost_per_amount=1, review_cost=2)


@pytest.fixture
def payments(database, calibrant):
    store_model(database, rule=RULE)
    store_shadow(database)
    scores = [0.01, 0.1, 0.9] * 100
    rows = pd.DataFrame(
        {"id": range(300), "score": scores, "Amount": 95.5, "shadow_score": [0.5, None] * 150}
    )
    rows.to_csv("payments.csv", sep=";", decimal=",", index=False)
    return rows


def test_a_file_is_decided_and_exported_with_all_that_was_at_stake(payments, calibrant):
    assert calibrant("policy", "m", "--holdout", "0.3").returncode == 0
    done = calibrant("predict", "payments.csv", "--model", "m", "--out", "answers.csv")
    assert (done.returncode, "held out, 100 for review" in done.stdout) == (0, True)
    assert calibrant("export", "m", "--out", "cases.parquet").returncode == 0
    answers, cases = pd.read_csv("answers.csv"), pd.read_parquet("cases.parquet")
    assert answers.expected_loss.tolist() == pytest.approx(payments.score * 95.5)
    assert answers.review.tolist() == [False, True, False] * 100
    assert (answers.holdout | answers.decision).tolist() == [False, False, True] * 100
    for name in ("decision", "holdout", "review", "threshold", "review_threshold", "expected_loss"):
        assert cases[name].tolist() == pytest.approx(answers[name].tolist())
    assert cases.treated.notna().tolist() == answers.decision.tolist()
    assert set(cases.holdout_weight) == {0, 1, 1 / 0.3}
    assert cases.shadow_probability.notna().tolist() == [True, False] * 150
    assert set(cases.columns) - set(own_columns(cases.columns)) == {"amount"}


@pytest.mark.parametrize(
    ("change", "message"),
    [({"Amount": -1}, "Row 2"), ({"Amount": None}, "Row 2"), ({"Amount": 96}, "another input")],
)
def test_a_bad_or_changed_amount_is_refused(payments, calibrant, change, message):
    assert calibrant("predict", "payments.csv", "--model", "m").returncode == 0
    payments.assign(**change).to_csv("again.csv", index=False)
    done = calibrant("predict", "again.csv", "--model", "m")
    assert (done.returncode, message in done.stderr) == (2, True)


def test_a_file_with_no_amounts_is_told_the_option(payments, calibrant):
    payments.rename(columns={"Amount": "value"}).to_csv("other.csv", index=False)
    assert "--amount-column" in calibrant("predict", "other.csv", "--model", "m").stderr
    assert calibrant("predict", "other.csv", "--model", "m", "--amount-column", "value").returncode == 0


def test_a_feature_called_amount_keeps_its_name_in_an_export(database, calibrant, tmp_path):
    predict(database, store_model(database), [PredictItem(score=0.1, amount=3, features={"amount": 4})])
    calibrant("export", "m", "--out", str(tmp_path / "cases.csv"))
    (case,) = pd.read_csv(tmp_path / "cases.csv").to_dict("records")
    assert (case["case_amount"], case["amount"]) == (3, 4)


@pytest.mark.parametrize("share", ["5", "1", "-0.1", "0.0001", "nan"])
def test_a_holdout_is_a_share(database, calibrant, share):
    store_model(database)
    done = calibrant("policy", "m", "--holdout", share)
    assert (done.returncode, "holdout" in done.stderr) == (2, True)


def test_the_client_sends_a_frames_amount_as_a_feature_too():
    frame = pd.DataFrame({"id": ["a"], "eur": [9.5], "new": [0.2]})
    (item,) = frame_items(FrameReader(frame), {"amount_column": "EUR", "shadow_score_column": "new"}).each()
    assert (item["amount"], item["shadow_score"], item["features"]) == (9.5, 0.2, {"eur": 9.5})
