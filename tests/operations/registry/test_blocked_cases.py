"""The gate and recalibration, where labels depend on the decision."""

import numpy as np
import pytest

from calibrant.datafiles.memory import table_of
from calibrant.domain.threshold import ThresholdRule
from calibrant.operations.outcomes.record import Observation, record_outcomes
from calibrant.operations.predictions.predict import predict
from calibrant.operations.registry.activation import roll_back
from calibrant.operations.registry.gate_file import GateFile
from calibrant.operations.registry.models import change_policy
from calibrant.operations.registry.promote import promote
from calibrant.operations.registry.recalibrate import recalibrate
from calibrant.operations.registry.serving import load_served
from calibrant.operations.registry.threshold import change_threshold
from calibrant.schemas.models import PolicyChange, RecalibrateRequest
from calibrant.schemas.predictions import PredictItem
from calibrant.settings import Settings
from tests.support.blocking import block, true_cost
from tests.support.databases import on_both
from tests.support.fits import TESTER, register_rows, scored_rows, subscribers, train_subscribers
from tests.support.traffic import draw, label, score

LIMITS = Settings()
CENTRE = -2.0  # of the log-odds, at which a quarter of the cases are flagged


def registered(database, rule=None, **policy):
    register_rows(database, scored_rows(20_000, centre=CENTRE), **({"rule": rule} if rule else {}))
    change_policy(database, "m", PolicyChange(label_maturity="0d", **policy), "tester")
    return load_served(database, "m")


def move(database, threshold, costs=(1, 4), promote=False):
    rule = ThresholdRule(*costs, fixed=threshold)
    return change_threshold(database, "m", rule, TESTER, LIMITS, promote=promote)


def cost_check(gate):
    return next(check for check in gate.checks if check.name == "cost")


@pytest.mark.parametrize(
    ("how", "holdout"), [("reported", 0), ("silent", 0), ("marked", 0), ("marked", 0.05)]
)
def test_a_threshold_that_blocks_nothing_is_refused_and_a_sensible_one_passes(database, how, holdout):
    batch = draw(10, 800, centre=CENTRE)
    block(
        database, registered(database, flagged_are_treated=how == "reported"), batch, how=how, holdout=holdout
    )
    refused = move(database, 0.9, promote=True)
    assert (refused.gate.verdict, refused.promoted) == ("failed", False)
    check = cost_check(refused.gate)
    assert check.baseline == pytest.approx(true_cost(batch, batch.scores >= 0.2), rel=0.1)
    assert check.candidate == pytest.approx(true_cost(batch, batch.scores >= 0.9), rel=0.2)
    assert promote(database, "m", 2, TESTER, LIMITS).gate.verdict == "failed"
    assert move(database, 0.9, costs=()).gate.verdict == "failed"
    assert move(database, 0.25, promote=True).promoted


@on_both
def test_a_lower_threshold_is_priced_where_only_flagged_cases_get_labels(database):
    served, batch = registered(database), draw(10, 400, centre=CENTRE)
    score(database, served, batch)
    assert move(database, 0.01).gate.verdict == "failed"
    label(database, served, batch[served.version.calibrator(batch.scores) >= 0.2])
    check = cost_check(move(database, 0.01).gate)
    assert check.status == "failed"
    assert check.candidate == pytest.approx(true_cost(batch, batch.scores >= 0.01), rel=0.05)
    assert move(database, 0.17).gate.verdict == "passed"


@pytest.mark.parametrize(("odds", "method"), [(0.4, None), (2, None), (2, "isotonic")])
def test_a_team_that_blocks_can_recalibrate_either_way(database, odds, method):
    batch = draw(10, 1200, centre=CENTRE, odds=odds)
    block(database, registered(database, flagged_are_treated=True), batch, how="silent")
    request = RecalibrateRequest(window="30d", calibration=method, promote=True)
    assert recalibrate(database, "m", request, LIMITS, "tester").promoted
    scores = np.array([0.3, 0.6])
    truth = scores * odds / (scores * odds + 1 - scores)
    assert load_served(database, "m").version.calibrator(scores) == pytest.approx(truth, rel=0.25)


@pytest.mark.parametrize("holdout", [0, 0.3])
def test_a_sweep_speaks_of_all_traffic(database, holdout):
    batch = draw(10, 1000, centre=CENTRE, odds=0.5)
    block(database, registered(database, ThresholdRule(1, 4, sweep=True)), batch, holdout=holdout)
    candidate = recalibrate(database, "m", RecalibrateRequest(window="30d"), LIMITS, "tester")
    version = load_served(database, "m", 2).version
    flagged = version.calibrator(batch.scores) >= version.threshold
    chosen = next(point for point in candidate.fit.sweep if point.threshold == version.threshold)
    assert chosen.flag_rate == pytest.approx(flagged.mean(), abs=0.02)
    assert candidate.fit.threshold.flag_rate == pytest.approx(flagged.mean(), abs=0.02)
    assert version.reference.base_rate == pytest.approx(batch.labels.mean(), rel=0.1)
    assert true_cost(batch, flagged) < 1.05 * true_cost(batch, batch.scores >= 1 / 3)


def serve_blocking(database, frame, holdout):
    """Returns the rows whose outcome became known."""
    served = load_served(database, "m")
    items = [PredictItem(features=each) for each in frame.drop(columns="outcome").to_dict("records")]
    answers = predict(database, served, items)
    flagged = np.array([each["decision"] for each in answers])
    known = ~flagged | (np.random.default_rng(0).random(len(frame)) < holdout)
    rows = zip(answers, frame["outcome"], known, strict=True)
    outcomes = [Observation(answer["id"], y == "churn", None, None) for answer, y, kept in rows if kept]
    record_outcomes(database, served.model, outcomes)
    return frame[known]


@pytest.mark.parametrize(("holdout", "verdict"), [(0, "no_verdict"), (0.1, "passed")])
def test_another_model_passes_only_on_labels_of_the_decisions_that_it_changes(database, holdout, verdict):
    train_subscribers(database, subscribers(seed=1))
    change_policy(database, "m", PolicyChange(label_maturity="0d"), "tester")
    approved = serve_blocking(database, subscribers(6000, seed=2), holdout)
    active = load_served(database, "m")
    others = subscribers(6000, seed=3)
    rows = [active.version.estimator.schema.bind(row).row for row in others.iloc[:, :3].to_dict("records")]
    train_subscribers(
        database, others[active.version.calibrator(active.scorer.score(rows)) < 0.2], "boosting"
    )
    train_subscribers(database, subscribers(3000, seed=4), rule=ThresholdRule(1, 4, fixed=0.22))

    for file in (None, GateFile(table_of(approved))):
        assert promote(database, "m", 2, TESTER, LIMITS, file=file).gate.verdict != "passed"
    on_file = promote(database, "m", 3, TESTER, LIMITS, file=GateFile(table_of(approved)))
    assert on_file.gate.verdict == verdict
    if on_file.active_version == 3:
        roll_back(database, "m", TESTER)
    assert promote(database, "m", 3, TESTER, LIMITS).gate.verdict == verdict


def test_positives_that_alone_are_reported_on_one_side_are_not_fitted_on(database):
    served, batch = registered(database), draw(10, 600, centre=CENTRE)
    flagged = served.version.calibrator(batch.scores) >= 0.2
    score(database, served, batch)
    label(database, served, batch[flagged | batch.labels])
    candidate = recalibrate(database, "m", RecalibrateRequest(window="30d"), LIMITS, "tester")
    assert candidate.fit.data.rows + candidate.gate.rows == flagged.sum()
    calibrator = load_served(database, "m", 2).version.calibrator
    assert calibrator(np.array([0.05, 0.3])) == pytest.approx([0.05, 0.3], rel=0.2)


def test_a_model_without_costs_is_priced_at_those_that_its_threshold_implies(database):
    served = registered(database, ThresholdRule(fixed=0.2), flagged_are_treated=True)
    block(database, served, draw(10, 800, centre=CENTRE), how="silent")
    assert [move(database, each, costs=()).gate.verdict for each in (0.9, 0.22)] == ["failed", "passed"]
