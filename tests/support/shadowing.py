"""Cases that two calibrated models score from different signals, so each knows what the other does not."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, ndtr

from calibrant.domain.times import DAY, to_datetime
from calibrant.operations.predictions.predict import predict
from calibrant.schemas.predictions import PredictItem
from tests.support.traffic import START, Batch, batch_of, label


@dataclass
class Shadowed:
    batch: Batch
    shadow: np.ndarray


def two_models(random, size, strength=1.0):
    """Returns the active and the shadow probabilities, and labels of which a tenth are positive."""
    first, second, noise = random.normal(size=(3, size)) * [[1], [strength], [1]]
    level = -1.2816 * np.sqrt(2 + strength**2)
    active, shadow = ndtr((level + first) / np.sqrt(1 + strength**2)), ndtr((level + second) / np.sqrt(2))
    return active, shadow, level + first + second + noise > 0


def draw_shadowed(days, per_day, *, first_day=0, strength=1.0, odds=1.0, seed=0):
    """The true odds are `odds` times the shadow's."""
    random = np.random.default_rng([seed, first_day])
    times = np.sort(random.integers(0, days * DAY, days * per_day)) + START + first_day * DAY
    active, shadow, labels = two_models(random, len(times), strength)
    return Shadowed(batch_of(active, labels, times), expit(logit(shadow) - np.log(odds)))


def send_shadowed(database, served, cases, *, blocking=False, **fields):
    """With `blocking`, only the cases that are let through get a label. A NaN is sent as no shadow score."""
    batch = cases.batch
    rows = zip(batch.ids.tolist(), batch.scores.tolist(), cases.shadow.tolist(), batch.times.tolist())  # noqa: B905
    items = [
        PredictItem(id=i, score=s, shadow_score=other, predicted_at=to_datetime(t), **fields)
        for i, s, other, t in rows
    ]
    passed = np.array([not answer["decision"] for answer in predict(database, served, items)])
    label(database, served, batch[passed] if blocking else batch)
    return cases
