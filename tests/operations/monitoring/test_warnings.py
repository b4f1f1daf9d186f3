"""What a verdict says of a small fit, a fallen ranking, a silent application and unchecked cases."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

from calibrant.datafiles.memory import table_of
from calibrant.domain.model import Policy
from calibrant.domain.threshold import ThresholdRule
from calibrant.operations.monitoring.health import read_health
from calibrant.operations.predictions.predict import predict
from calibrant.operations.registry.options import Author, FitOptions
from calibrant.operations.registry.recalibrate import recalibrate
from calibrant.operations.registry.register import register_scores
from calibrant.operations.registry.serving import load_served
from calibrant.schemas.health import HealthQuery
from calibrant.schemas.models import RecalibrateRequest
from calibrant.schemas.predictions import PredictItem
from calibrant.settings import Settings
from calibrant.stats.drift.separation import auc_of_cells
from tests.support.models import store_model
from tests.support.traffic import codes, day, draw, health_of, label, score, send

SHARP = {"centre": -2.9, "spread": 1.4}  # an AUC of about 0.81
FLAT = {"centre": -2.22, "spread": 0.22}  # the same base rate, and an AUC of about 0.56


def register(database, rows, calibration=None, **scores):
    fit = draw(1, rows, seed=9, **scores)
    options = FitOptions("m", "y", ThresholdRule(1, 3), calibration=calibration)
    table = table_of(pd.DataFrame({"p": fit.scores, "y": fit.labels.astype(int)}))
    register_scores(database, table, "p", options, Author("test"))
    return load_served(database, "m")


def test_no_calibrator_means_no_allowance_for_its_error(database):
    served = register(database, 180, "none")
    send(database, served, draw(20, 600, odds=1.5))
    health = health_of(database)
    assert (health.status, health.drift.band) == ("drift", pytest.approx(1.2))


@pytest.mark.parametrize(("odds", "code"), [(1.45, "small_fit"), (3, "miscalibrated")])
def test_an_error_beyond_the_tolerance_is_never_ok_and_the_fits_size_is_named(database, odds, code):
    served, batch = register(database, 300), draw(40, 500)
    truth = expit(logit(served.version.calibrator(batch.scores)) + np.log(odds))
    send(database, served, replace(batch, labels=np.random.default_rng(1).random(len(truth)) < truth))
    health = health_of(database)
    assert (codes(health)[0], health.reasons[0].command) == (code, "calibrant recalibrate m")
    assert "fit was small" in health.reasons[0].detail
    assert 1.45 < health.drift.band < 2


def test_scores_that_shrink_are_a_fallen_ranking_before_any_label(database):
    served = register(database, 8000, **SHARP)
    send(database, served, draw(10, 200, **SHARP))
    assert health_of(database).status == "ok"
    flat = draw(8, 200, first_day=10, **FLAT)
    score(database, served, flat)
    assert codes(health_of(database)) == ["ranking_fell"]
    assert "AUC of 0.5" in health_of(database).summary
    label(database, served, flat)
    assert codes(health_of(database)) == ["ranking_fell"]
    score(database, served, draw(8, 200, first_day=18, **SHARP))
    assert health_of(database).status == "ok"


def test_labels_show_a_fallen_ranking_and_a_recalibration_does_not_hide_it(database):
    served, batch = register(database, 8000, **SHARP), draw(30, 300, **SHARP)
    truth = expit(-2.3 + 0.15 * (logit(batch.scores) + 2.9))
    send(database, served, replace(batch, labels=np.random.default_rng(1).random(len(truth)) < truth))
    assert codes(health_of(database))[:2] == ["miscalibrated", "ranking_fell"]

    assert recalibrate(database, "m", RecalibrateRequest(promote=True), Settings(), "test").promoted
    assert "ranking_fell" in codes(health_of(database))
    score(database, load_served(database, "m"), draw(3, 300, first_day=30, **SHARP))
    assert "ranking_fell" in codes(health_of(database))


def test_neither_timid_scores_nor_labels_of_one_side_are_a_fallen_ranking(database):
    def timid(batch):
        return replace(batch, scores=expit(logit(batch.scores) / 4))

    fit = timid(draw(1, 8000, seed=9, **SHARP))
    table = table_of(pd.DataFrame({"p": fit.scores, "y": fit.labels.astype(int)}))
    options = FitOptions("m", "y", ThresholdRule(fixed=0.4), calibration="none")
    register_scores(database, table, "p", options, Author("test"))
    served, batch = load_served(database, "m"), timid(draw(20, 1000, **SHARP))
    score(database, served, batch)
    label(database, served, batch[batch.scores >= 0.4])
    assert "ranking_fell" not in codes(health_of(database))


def test_the_auc_of_cells_is_scikit_learns_on_tied_scores():
    rng = np.random.default_rng(0)
    cells = rng.integers(0, 12, 500)
    labels = rng.random(500) < cells / 20
    found = auc_of_cells(np.bincount(cells, labels), np.bincount(cells, ~labels))
    assert found == pytest.approx(roc_auc_score(labels, cells))


@pytest.mark.parametrize(
    ("days", "last_quiet", "first_stopped"),
    [
        (range(20), 21.9, 22),
        ([n for n in range(26) if n % 7 < 5], 30.9, 31),
        (range(0, 29, 7), 41.9, 42),
        ([0, 31, 59, 90], 151.9, 152),
        (range(5), 9.9, 10),
        ([0], 61.9, 62),
    ],
    ids=["daily", "weekdays", "weekly", "monthly", "a first week", "a first batch"],
)
def test_predictions_stop_by_their_own_rhythm(database, days, last_quiet, first_stopped):
    served = store_model(database)
    predict(database, served, [PredictItem(score=0.1, predicted_at=day(n + 0.4)) for n in days])

    def reasons(as_of):
        return codes(read_health(database, HealthQuery(as_of=day(as_of))).models[0])

    assert not any("predictions_stopped" in reasons(n) for n in [*range(1, int(last_quiet), 3), last_quiet])
    assert reasons(first_stopped)[0] == reasons(first_stopped + 240)[0] == "predictions_stopped"


def test_a_side_without_labels_is_said_to_be_unchecked(database):
    served, batch = store_model(database), draw(10, 500)
    score(database, served, batch)
    label(database, served, batch[batch.scores >= 0.25])
    health, share = health_of(database, as_of=day(10)), (batch.scores < 0.25).mean()
    assert (health.status, health.labels.unchecked) == ("ok", pytest.approx(share))
    assert f"{share:.1%} of cases are not checked: cases under the threshold have no labels" in health.summary

    label(database, served, batch[batch.labels][::2])
    health = health_of(database, as_of=day(10))
    assert (health.status, codes(health)) == ("ok", ["one_class_reported"])
    assert "only one class is reported for cases under the threshold" in health.summary
    assert health.counts.labelled == (batch.scores >= 0.25).sum()
    assert health.reasons[0].command is None  # half the positives are missing, so silence is no negative

    later = read_health(database, HealthQuery(as_of=day(30))).models[0]
    assert "predictions_stopped" in codes(later)
    assert "of cases are not checked" in later.reasons[0].detail


def test_treated_cases_are_said_to_be_unchecked(database):
    send(database, store_model(database, policy=Policy(flagged_are_treated=True)), draw(10, 200))
    assert "not checked: flagged cases are treated" in health_of(database).summary
