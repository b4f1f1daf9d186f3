"""Planted cases, sent with their features and tags through the real operations."""

import itertools

import numpy as np

from calibrant.domain.times import DAY, to_datetime
from calibrant.operations.outcomes.record import Observation, record_outcomes
from calibrant.operations.predictions.predict import predict
from calibrant.operations.registry.serving import load_served
from calibrant.schemas.predictions import PredictItem
from tests.support.traffic import START

_IDS = itertools.count()


def send_cases(database, cases, shift=0.0, *, features=(), tags=("region",), first_day=0):
    """The score is the cases' probability, and `shift` is added to the true log-odds. Returns the ids."""
    served, columns = load_served(database, "m"), {k: v.tolist() for k, v in cases.values.items()}
    moments = START + (first_day + cases.days) * DAY + np.arange(len(cases.days)) * (DAY // len(cases.days))
    items = [
        PredictItem(
            id=f"tagged-{next(_IDS)}",
            score=score,
            predicted_at=to_datetime(moments[row]),
            features={name: columns[name][row] for name in features} or None,
            segments={name: columns[name][row] for name in tags},
        )
        for row, score in enumerate(cases.probability.tolist())
    ]
    predict(database, served, items)
    labels = zip(items, cases.labels(shift).tolist(), strict=True)
    record_outcomes(database, served.model, [Observation(item.id, y, None, None) for item, y in labels])
    return [item.id for item in items]
