"""Models that between them have everything a page can show, with markup wherever users give text."""

from datetime import UTC, datetime, timedelta

import numpy as np

from calibrant.domain.threshold import ThresholdRule
from calibrant.operations.outcomes.record import read_observations, record_outcomes
from calibrant.operations.predictions.predict import predict
from calibrant.operations.registry.serving import load_served
from calibrant.schemas.outcomes import Outcome
from calibrant.schemas.predictions import PredictItem
from tests.support.classes import simulate, store_class_model
from tests.support.dashboard import MARKUP

CLASSES = ("billing", "Mr. Bug", MARKUP)
NEW_CLASS = "<b>refund</b>"


def _times(rows, days):
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    return [today - timedelta(days=days * (1 - index / rows)) for index in range(rows)]


def _label(database, model, labels):
    outcomes = [Outcome(id=str(index), label=label) for index, label in labels]
    record_outcomes(database, model, read_observations(model, outcomes))


def store_tickets(database, rows=3000):
    """Many classes, of which the second has four times its stated odds. A few labels name a new one."""
    served = store_class_model(database, "tickets", CLASSES, rule=ThresholdRule(4, 1))
    scores, labels = simulate(np.random.default_rng(0), rows, odds=(1, 4, 1))
    items = [
        PredictItem(id=str(index), scores=dict(zip(CLASSES, row, strict=True)), predicted_at=at)
        for index, (row, at) in enumerate(zip(scores.tolist(), _times(rows, 15), strict=True))
    ]
    predict(database, served, items)
    names = [CLASSES[label] if index % 100 else NEW_CLASS for index, label in enumerate(labels)]
    _label(database, served.model, enumerate(names))


def store_payments(api, database, rows=3000):
    """Amounts, review, a hold-out, a shadow and segments, of which one is in drift."""
    rng = np.random.default_rng(0)
    scores, amounts = rng.beta(1, 5, (2, rows)), rng.lognormal(4, 0.5, (2, rows)).round(2)
    fit = [
        {"score": score, "label": int(rng.random() < score), "amount": amount}
        for score, amount in zip(scores[0].tolist(), amounts[0].tolist(), strict=True)
    ]
    rule = {"fp_cost": 25, "fn_cost_per_amount": 1, "review_cost": 12}
    for _ in range(2):
        api.post("/models/payments/versions", json={"rows": fit, **rule}).raise_for_status()
    api.patch("/models/payments", json={"holdout": 0.2, "label_maturity": "0d"}).raise_for_status()
    api.put("/models/payments/shadow", json={"version": 2, "reason": MARKUP}).raise_for_status()
    served, shops = load_served(database, "payments"), [MARKUP, "b"] * (rows // 2)
    items = [
        {"id": index, "score": score, "shadow_score": score, "amount": amount}
        | {"predicted_at": at.isoformat(), "segments": {"shop": shop}}
        for index, (score, amount, at, shop) in enumerate(
            zip(scores[1].tolist(), amounts[1].tolist(), _times(rows, 15), shops, strict=True)
        )
    ]
    api.post("/predict/batch", json={"model": "payments", "items": items}).raise_for_status()
    odds = scores[1] / (1 - scores[1]) * np.tile([5, 1], rows // 2)
    _label(database, served.model, enumerate((rng.random(rows) < odds / (1 + odds)).astype(int).tolist()))
