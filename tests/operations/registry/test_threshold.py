import pytest

from calibrant.domain.threshold import ThresholdRule
from calibrant.errors import Conflict
from calibrant.operations.registry.promote import promote
from calibrant.operations.registry.serving import load_served
from calibrant.operations.registry.threshold import change_threshold
from calibrant.settings import Settings
from tests.support.fits import TESTER, register_rows, scored_rows
from tests.support.traffic import draw, health_of, score, send

LIMITS = Settings()


@pytest.fixture
def served(database):
    register_rows(database, scored_rows())
    return load_served(database, "m")


def change(database, promote=False, **rule):
    return change_threshold(database, "m", ThresholdRule(**rule), TESTER, LIMITS, promote=promote)


def test_it_is_a_candidate_that_can_be_promoted_without_labels(database, served):
    candidate = change(database, fp_cost=1, fn_cost=9)
    assert (candidate.threshold, candidate.active_version) == (0.1, 1)
    assert promote(database, "m", 2, TESTER, LIMITS).active_version == 2
    version = load_served(database, "m").version
    assert (version.calibrator, version.reference) == (served.version.calibrator, served.version.reference)


def test_the_drift_evidence_is_kept(database, served):
    send(database, served, draw(10, 300, odds=3))
    before = health_of(database)
    assert change(database, promote=True, fixed=0.1).promoted
    after = health_of(database)
    assert (after.version, after.status, after.drift) == (2, "drift", before.drift)


def test_a_threshold_that_costs_more_by_its_own_costs_is_refused(database, served):
    send(database, served, draw(10, 300))
    candidate = change(database, promote=True, fp_cost=1, fn_cost=4, fixed=0.02)
    assert (candidate.gate.verdict, candidate.promoted) == ("failed", False)
    assert change(database, promote=True, fp_cost=1, fn_cost=4, max_flag_rate=0.001).promoted


def test_flags_a_day_are_measured_on_recent_predictions(database, served):
    with pytest.raises(Conflict, match="has made none"):
        change(database, max_flags_per_day=20)
    score(database, served, draw(20, 50, centre=-4))
    recent = draw(7, 400, first_day=20, centre=-1.5)
    score(database, served, recent)
    threshold = change(database, max_flags_per_day=20).threshold
    assert (served.version.calibrator(recent.scores) >= threshold).sum() == pytest.approx(140, abs=3)


def test_without_predictions_a_flag_rate_or_a_sweep_comes_from_the_fit_rows(database, served):
    probability = served.version.calibrator(scored_rows()["score"].to_numpy())
    assert 0.04 < (probability >= change(database, max_flag_rate=0.05).threshold).mean() <= 0.05
    assert change(database, fp_cost=1, fn_cost=9, sweep=True).threshold == pytest.approx(0.1, abs=0.03)
