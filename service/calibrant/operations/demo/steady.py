"""A score-only model on synthetic orders, whose scores are too high but mean the same all along."""

import numpy as np
from scipy.special import expit

from calibrant.datafiles.memory import table_of
from calibrant.domain import times
from calibrant.domain.arrays import Bools, Floats
from calibrant.domain.threshold import ThresholdRule
from calibrant.operations.demo.history import ACTOR, replay
from calibrant.operations.monitoring.health import read_health
from calibrant.operations.predictions.predict import predict
from calibrant.operations.registry.options import Author, FitOptions
from calibrant.operations.registry.register import register_scores
from calibrant.operations.registry.serving import load_served
from calibrant.operations.registry.threshold import change_threshold
from calibrant.schemas.health import HealthQuery, ModelHealth
from calibrant.schemas.predictions import PredictItem
from calibrant.settings import Settings
from calibrant.storage.database import Database

MODEL = "steady"
DAYS = 90
_ORDERS = 200 * DAYS
_FIT_ROWS = 10_000


def _orders(rng: np.random.Generator, count: int) -> tuple[Floats, Bools]:
    true_logit = rng.normal(-2.6, 1.3, count)
    return expit(1.3 * true_logit + 1.5).round(4), rng.random(count) < expit(true_logit)


def build_steady(database: Database) -> ModelHealth:
    rng = np.random.default_rng(0)
    author = Author(ACTOR, "Synthetic data")
    scores, labels = _orders(rng, _FIT_ROWS)
    options = FitOptions(MODEL, "returned", ThresholdRule(fp_cost=1, fn_cost=5))
    register_scores(database, table_of({"score": scores, "returned": labels}), "score", options, author)

    served, now = load_served(database, MODEL), times.now()
    scores, labels = _orders(rng, _ORDERS)
    moments = np.linspace(now - DAYS * times.DAY, now - times.HOUR, _ORDERS).astype(np.int64)
    channels = rng.choice(["web", "app"], _ORDERS).tolist()
    items = [
        PredictItem(
            id=f"synthetic-{n}",
            score=score,
            segments={"channel": channel},
            predicted_at=times.to_datetime(at),
        )
        for n, (score, channel, at) in enumerate(zip(scores.tolist(), channels, moments, strict=True))
    ]
    replay(database, served, items, labels.tolist(), (moments + times.HOUR).tolist())

    # So that the examples in /docs have a version to roll back and a prediction to look up.
    rule = ThresholdRule(fp_cost=1, fn_cost=8)
    change_threshold(database, MODEL, rule, author, Settings(), promote=True)
    predict(database, load_served(database, MODEL), [PredictItem(id="order-1042", score=0.31)])
    return read_health(database, HealthQuery(model=MODEL)).models[0]
