"""Synthetic traffic with amounts, and what the service answered."""

from dataclasses import dataclass, replace

import numpy as np

from calibrant.domain.threshold import ThresholdRule
from calibrant.domain.times import to_datetime
from calibrant.operations.predictions.predict import predict
from calibrant.schemas.predictions import PredictItem
from tests.support.traffic import Batch, label

FIXED = ThresholdRule(fp_cost=1, fn_cost=3)
BY_AMOUNT = ThresholdRule(fp_cost=6, fn_cost=0, fn_cost_per_amount=1, review_cost=3)


@dataclass
class Answered:
    batch: Batch
    amounts: np.ndarray
    flagged: np.ndarray  # the held-out cases included
    reviewed: np.ndarray
    held_out: np.ndarray


def amounts_for(batch):
    return np.random.default_rng(5).lognormal(3, 1, len(batch.ids))


def answer(database, served, batch, amounts=None):
    """The draw is the same in every run, since the key and the ids are."""
    batch.ids = np.array([f"at-{time}" for time in batch.times])
    given = [None] * len(batch.ids) if amounts is None else amounts.tolist()
    rows = zip(batch.ids.tolist(), batch.scores.tolist(), batch.times.tolist(), given, strict=True)
    items = [PredictItem(id=i, score=s, predicted_at=to_datetime(t), amount=a) for i, s, t, a in rows]
    replies = predict(database, replace(served, model=replace(served.model, holdout_key=b"key")), items)
    decision, reviewed, held_out = (
        np.array([bool(reply.get(name)) for reply in replies]) for name in ("decision", "review", "holdout")
    )
    return Answered(batch, amounts, decision | held_out, reviewed, held_out)


def block(database, served, batch, amounts=None):
    found = answer(database, served, batch, amounts)
    label(database, served, batch[~found.flagged | found.held_out])
    return found
