"""Synthetic predictions and outcomes, sent through the real operations."""

import itertools
from dataclasses import dataclass
from unittest import mock

import numpy as np
from scipy.special import expit, logit

from calibrant.domain.times import DAY, to_datetime
from calibrant.operations.monitoring.health import read_health
from calibrant.operations.outcomes.record import Observation, record_outcomes
from calibrant.operations.predictions.predict import predict
from calibrant.schemas.health import HealthQuery
from calibrant.schemas.predictions import PredictItem

START = 20_094 * DAY  # Monday 6 January 2025
_IDS = itertools.count()


@dataclass
class Batch:
    ids: np.ndarray
    times: np.ndarray
    scores: np.ndarray
    labels: np.ndarray

    def __getitem__(self, rows):
        return Batch(self.ids[rows], self.times[rows], self.scores[rows], self.labels[rows])


def batch_of(scores, labels, times=START):
    ids = np.array([f"case-{next(_IDS)}" for _ in scores])
    return Batch(ids, np.broadcast_to(times, len(ids)), np.array(scores, float), np.array(labels, bool))


def draw(days, per_day, *, first_day=0, odds=1.0, centre=-2.6, spread=1.0, seed=0):
    """By default a tenth are positive. The true odds are `odds` times those of the score."""
    random = np.random.default_rng([seed, first_day])
    times = np.sort(random.integers(0, days * DAY, days * per_day)) + START + first_day * DAY
    scores = expit(random.normal(centre, spread, len(times)))
    return batch_of(scores, random.random(len(times)) < expit(logit(scores) + np.log(odds)), times)


def score(database, served, batch, segments=None):
    rows = zip(batch.ids.tolist(), batch.scores.tolist(), batch.times.tolist(), strict=True)
    items = [PredictItem(id=i, score=s, predicted_at=to_datetime(t), segments=segments) for i, s, t in rows]
    predict(database, served, items)


def label(database, served, batch, observed_at=None, treated=None):
    """Observed now, unless `observed_at` says otherwise."""
    moments = np.broadcast_to(observed_at, len(batch.ids)).tolist()
    rows = zip(batch.ids.tolist(), batch.labels.tolist(), moments, strict=True)
    record_outcomes(database, served.model, [Observation(i, y, treated, at) for i, y, at in rows])


def send(database, served, batch, segments=None):
    score(database, served, batch, segments)
    label(database, served, batch)
    return batch


def day(number):
    return to_datetime(START + round(number * DAY))


def health_of(database, **query):
    """Without `predictions_stopped`, which traffic that is dated in the past would always raise."""
    with mock.patch("calibrant.analysis.health.traffic_reasons.find_stopped", return_value=None):
        (health,) = read_health(database, HealthQuery(**query)).models
    return health


def codes(verdict):
    return [reason.code for reason in verdict.reasons]
