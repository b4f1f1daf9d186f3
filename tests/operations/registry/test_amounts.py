"""Rules with amounts and review, from the fit to the gate."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from calibrant.analysis.gate.totals import Totals, compare_totals
from calibrant.datafiles.memory import table_of
from calibrant.domain.threshold import ThresholdRule
from calibrant.errors import Conflict, InvalidInput
from calibrant.operations.registry.gate_file import GateFile
from calibrant.operations.registry.models import change_policy
from calibrant.operations.registry.options import gate_limits
from calibrant.operations.registry.promote import promote
from calibrant.operations.registry.recalibrate import recalibrate
from calibrant.operations.registry.register import register_scores
from calibrant.operations.registry.serving import load_served
from calibrant.operations.registry.threshold import change_threshold
from calibrant.schemas.models import PolicyChange, RecalibrateRequest
from calibrant.settings import Settings
from tests.support.amounts import BY_AMOUNT, action_costs, payments, serve
from tests.support.databases import on_both
from tests.support.fits import TESTER, options, register_rows, subscribers, train_subscribers

REVIEWED = replace(BY_AMOUNT, review_cost=3)
SETTINGS = Settings()


def common(rows, seed):
    return payments(rows, seed, centre=-2.5)


def register(database, rule, frame=None, **others):
    frame = common(4000, 0) if frame is None else frame
    report = register_rows(database, frame, rule=rule, **{"amount_column": "amount"} | others)
    change_policy(database, "m", PolicyChange(label_maturity="0d"), "tester")
    return report


def actions_of(database, frame, number=None):
    version = load_served(database, "m", number).version
    thresholds = version.thresholds(frame["amount"].to_numpy())
    return thresholds.actions(version.calibrator(frame["score"].to_numpy()))


def cost_of(database, rule, frame, number=None):
    costs = action_costs(rule, frame["label"], frame["amount"])
    return np.choose(actions_of(database, frame, number), costs).mean()


def move(database, rule, promote=False):
    return change_threshold(database, "m", rule, TESTER, SETTINGS, promote=promote)


def check(gate, name):
    return next(each for each in gate.checks if each.name == name)


def codes(report):
    return [warning.code for warning in report.warnings]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"fn_cost_per_amount": 1}, "give `fp_cost` or `fp_cost_per_amount`"),
        ({"fp_cost": 0, "fn_cost_per_amount": 1}, "`fp_cost` must be above 0"),
        ({"fp_cost": 1, "fn_cost_per_amount": 0}, "`fn_cost` must be above 0"),
        ({"fp_cost": 1, "fn_cost": -1, "fn_cost_per_amount": 1}, "`fn_cost` must be above 0"),
        ({"fp_cost": 1, "fn_cost": 1, "fn_cost_per_amount": float("nan")}, "`fn_cost_per_amount` must"),
        ({"fp_cost": 1, "fn_cost": 9, "review_cost": 0}, "`review_cost` must be above 0"),
        ({"fp_cost": 1, "fn_cost": 9, "review_cost": 0.1, "fixed": 0.5}, "leave out `threshold`"),
        ({"max_flag_rate": 0.1, "review_cost": 1}, "give `fp_cost` and `fn_cost`"),
        ({"fp_cost": 1, "fn_cost": 9, "max_reviews_per_day": 5}, "give `review_cost`"),
        ({"fp_cost": 1, "fn_cost": 9, "review_cost": 0.1, "max_reviews_per_day": 0}, "a number above 0"),
    ],
)
def test_a_rule_that_makes_no_sense_is_refused(fields, message):
    with pytest.raises(InvalidInput, match=message):
        ThresholdRule(**fields).check()


def test_a_fit_is_evaluated_in_money(database):
    frame = common(2000, 0).assign(day=pd.date_range("2024-01-01", periods=2000, freq="h"))
    report = register(database, REVIEWED, frame, time_column="day")
    register(database, REVIEWED, frame[: -report.n_val])
    held, chosen = frame[-report.n_val :], report.threshold
    assert chosen.expected_cost / report.n_val == pytest.approx(cost_of(database, REVIEWED, held, 2))
    assert chosen.reviews == (actions_of(database, held, 2) == 2).sum() > 0
    assert chosen.cost_on_fit_rows / 2000 == pytest.approx(cost_of(database, REVIEWED, frame))
    assert chosen.typical_amount == pytest.approx(frame["amount"].median(), rel=0.01)
    assert chosen.review_threshold == pytest.approx(3 / chosen.typical_amount)
    assert chosen.threshold == pytest.approx(1 - 3 / (5 + 0.02 * chosen.typical_amount))
    probability = load_served(database, "m").version.calibrator(frame["score"].to_numpy())
    costs = action_costs(REVIEWED, frame["label"], frame["amount"])
    for point in report.sweep[::10]:
        assert point.expected_cost == pytest.approx(np.choose(probability >= point.threshold, costs).sum())


def test_only_a_rule_that_is_found_from_the_rows_needs_their_amounts(database):
    report = register(database, BY_AMOUNT, amount_column=None)
    assert (report.threshold.expected_cost, codes(report)) == (None, ["no_amounts"])
    for rule in (replace(BY_AMOUNT, sweep=True), replace(BY_AMOUNT, max_flag_rate=0.1)):
        with pytest.raises(InvalidInput, match="`amount_column`"):
            options(rule=rule)
    with pytest.raises(InvalidInput, match="`amount_column`"):
        options(rule=BY_AMOUNT, calibration="none")


def test_a_sweep_mends_the_odds_of_uncalibrated_scores(database):
    register(database, BY_AMOUNT, calibration="none")
    new = common(50_000, 1)
    costs = action_costs(BY_AMOUNT, new["truth"], new["amount"])
    assert np.choose(actions_of(database, new), costs).mean() < 1.05 * costs.min(axis=0).mean()


@pytest.mark.parametrize("cell", ["-1", "", "inf", "2e12", "12 EUR"])
def test_a_bad_amount_is_refused_by_its_row(database, tmp_path, cell):
    (tmp_path / "rows.csv").write_text(f"score;label;sum\n0,1;0;1.200,50\n0,9;1;{cell}\n0,5;0;3,5\n")
    with pytest.raises(InvalidInput, match=r"(?i)(row|line) 3"):
        register_scores(
            database, tmp_path / "rows.csv", "score", options(rule=BY_AMOUNT, amount_column="sum"), TESTER
        )


def test_the_amount_stays_a_feature(database):
    report = train_subscribers(database, subscribers(300), rule=BY_AMOUNT, amount_column="age")
    assert "age" in report.features


@pytest.mark.parametrize(("rule", "warns"), [(ThresholdRule(1, 9), True), (ThresholdRule(2, 9), False)])
def test_a_review_that_can_never_pay_is_pointed_out(database, rule, warns):
    assert ("review_never_pays" in codes(register(database, replace(rule, review_cost=1)))) == warns
    assert ("review_never_pays" in codes(move(database, replace(rule, review_cost=0.95)).fit)) == warns


def test_a_daily_cap_at_a_first_fit_goes_by_the_rows_times(database):
    rule = replace(REVIEWED, max_reviews_per_day=20)
    frame = common(2400, 0).assign(day=pd.date_range("2024-01-01", periods=2400, freq="6min"))
    with pytest.raises(InvalidInput, match="`time_column`"):
        register(database, rule, frame)
    assert "cases_per_day" in codes(register(database, rule, frame, time_column="day"))
    assert (actions_of(database, frame) == 2).sum() == 200


def test_a_model_with_no_predictions_moves_to_amounts_at_once(database):
    register(database, ThresholdRule(6, 60), amount_column=None)
    moved = move(database, BY_AMOUNT, promote=True)
    assert moved.promoted
    assert any("must send the candidate an amount" in note for note in moved.gate.notes)


@on_both
def test_a_model_moves_to_amounts_once_callers_send_them_and_back(database):
    register(database, ThresholdRule(6, 60), amount_column=None)
    serve(database, common(300, 1), amounts=False)
    serve(database, common(20, 3), first_day=5, days=1, labels=False)
    assert check(move(database, BY_AMOUNT).gate, "inputs").status == "failed"
    with pytest.raises(Conflict, match="under 100 recent predictions have one"):
        move(database, replace(BY_AMOUNT, max_flag_rate=0.1))

    new = common(2000, 2)
    serve(database, new, first_day=20)
    moved = move(database, REVIEWED, promote=True)
    cost = check(moved.gate, "cost")
    assert moved.promoted
    assert cost.baseline == pytest.approx(cost_of(database, REVIEWED, new, 1))
    assert cost.candidate == pytest.approx(cost_of(database, REVIEWED, new))
    assert moved.workload.review_rate == (actions_of(database, new) == 2).mean()
    assert check(move(database, BY_AMOUNT).gate, "cost").baseline == cost.candidate

    capped = move(database, replace(REVIEWED, sweep=True, max_flags_per_day=10, max_reviews_per_day=30))
    assert np.bincount(actions_of(database, new, capped.version))[1:] == pytest.approx([50, 150], abs=1)
    back = move(database, ThresholdRule(6, 60))
    assert (back.threshold, back.review_threshold) == (6 / 66, None)


def test_a_recalibration_holds_the_caps_again(database):
    register(database, replace(REVIEWED, max_flag_rate=0.01))
    new = common(4000, 1)
    new["score"] **= 2
    serve(database, new)
    assert recalibrate(database, "m", RecalibrateRequest(promote=True), SETTINGS, "tester").promoted
    assert (actions_of(database, new, 1) == 1).sum() < (actions_of(database, new) == 1).sum() == 40


def test_the_gate_prices_a_files_rows_by_their_amounts(database):
    register(database, REVIEWED)
    number = move(database, replace(REVIEWED, review_cost=None, fixed=0.9)).version
    new = common(3000, 1)
    with pytest.raises(InvalidInput, match="`amount_column`"):
        promote(database, "m", number, TESTER, SETTINGS, file=GateFile(table_of(new.drop(columns="amount"))))
    file = GateFile(table_of(new.rename(columns={"amount": "sum"})), amount_column="sum")
    cost = check(promote(database, "m", number, TESTER, SETTINGS, file=file).gate, "cost")
    expected = [cost_of(database, REVIEWED, new, each) for each in (1, number)]
    assert ([cost.baseline, cost.candidate], cost.status) == (pytest.approx(expected), "failed")


def test_two_metrics_files_are_compared_at_the_candidates_costs(database):
    reports = [register(database, rule) for rule in (REVIEWED, replace(REVIEWED, fn_cost_per_amount=2))]
    files = [Totals("file", json.dumps(each.model_dump(mode="json")).encode()) for each in reports]
    cost, old = check(compare_totals(*files, gate_limits(SETTINGS)), "cost"), reports[0].threshold
    assert cost.baseline * reports[0].n_val == pytest.approx(old.expected_cost + old.false_negative_amount)
    assert cost.candidate * reports[1].n_val == pytest.approx(reports[1].threshold.expected_cost)
