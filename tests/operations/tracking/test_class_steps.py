import numpy as np
import pytest
from sklearn.metrics import log_loss

from calibrant.domain import times
from calibrant.domain.model import Policy
from calibrant.domain.times import DAY, HOUR, to_datetime
from calibrant.operations.monitoring.health import read_health
from calibrant.operations.outcomes.record import Observation, record_outcomes
from calibrant.operations.predictions.predict import predict
from calibrant.operations.registry.serving import load_served
from calibrant.operations.tracking.steps import Tracker
from calibrant.schemas.health import HealthQuery
from calibrant.schemas.predictions import PredictItem
from tests.support.classes import simulate, store_class_model
from tests.support.traffic import START

NAMES = ("a", "b", "c", "d")


def live(database, monkeypatch, days, *, per_day=400, odds=None, overconfidence=1.0, new_class=0.0):
    """Returns the active version after each day, and the last day's health."""
    rng, tracker, served = np.random.default_rng(3), Tracker(database, announce=False), []
    monkeypatch.setattr(times, "now", lambda: START)
    store_class_model(database, names=NAMES, policy=Policy(auto_recalibrate=True, label_maturity=HOUR))
    for day in range(days):
        at = START + day * DAY + 12 * HOUR
        monkeypatch.setattr(times, "now", lambda at=at: at + 14 * HOUR)
        scores, labels = drawn(rng, per_day, odds, overconfidence)
        active = load_served(database, "m")
        items = [
            PredictItem(
                id=f"{day}-{n}", scores=dict(zip(NAMES, row, strict=True)), predicted_at=to_datetime(at)
            )
            for n, row in enumerate(scores.tolist())
        ]
        predict(database, active, items)
        names = np.where(rng.random(per_day) < new_class, "e", np.array(NAMES)[labels]).tolist()
        outcomes = [
            Observation(item.id, name, None, at + HOUR) for item, name in zip(items, names, strict=True)
        ]
        record_outcomes(database, active.model, outcomes)
        (health,) = read_health(database, HealthQuery(model="m")).models
        served.append(tracker.look(active.model, health) or active.version)
    return served, health


def drawn(rng, rows, odds, overconfidence):
    probabilities, labels = simulate(rng, rows, len(NAMES), odds=odds)
    scores = probabilities**overconfidence
    return scores / scores.sum(axis=1, keepdims=True), labels


@pytest.mark.parametrize(("odds", "overconfidence"), [((1, 4, 1, 1), 1.0), (None, 1.7)])
def test_tracking_wins_back_most_of_the_log_loss(database, monkeypatch, odds, overconfidence):
    served, health = live(database, monkeypatch, 20, odds=odds, overconfidence=overconfidence)
    scores, labels = drawn(np.random.default_rng(4), 50_000, odds, overconfidence)
    truth = scores ** (1 / overconfidence) * (odds or 1)
    best, worst = log_loss(labels, truth / truth.sum(axis=1, keepdims=True)), log_loss(labels, scores)
    tracked = served[-1].calibrator(scores)
    np.testing.assert_allclose(tracked.sum(axis=1), 1)
    assert log_loss(labels, tracked) - best < 0.2 * (worst - best)
    if odds:
        assert "the class 'b'" in health.tracking.summary
        assert health.tracking.odds_ratio == pytest.approx(3, rel=0.35)


def test_tracking_leaves_true_probabilities_alone(database, monkeypatch):
    served, _ = live(database, monkeypatch, 10)
    assert served[-1].number == 1


def test_labels_of_a_new_class_teach_the_tracker_nothing(database, monkeypatch):
    served, _ = live(database, monkeypatch, 8, new_class=0.1)
    assert served[-1].number == 1
