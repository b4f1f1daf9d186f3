"""A small table of every kind of column, as a user's pandas code has it and as Calibrant reads it."""

import numpy as np
import pandas as pd

from calibrant.domain.features import category_text
from calibrant.estimators.artifacts import load_scorer, pack
from calibrant.estimators.loading import schema_of

NUMBERS = ["amount", "visits", "age"]
CATEGORIES = ["plan", "branch", "region"]


def customers(rows=300, seed=0, gaps=0.0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "amount": rng.lognormal(3, 1, rows),
            "visits": rng.poisson(3, rows),
            "age": rng.normal(40, 10, rows).round(1),
            "plan": rng.choice(
                ["basic", "pro", "max", "rare", "rarer"], rows, p=[0.4, 0.3, 0.24, 0.04, 0.02]
            ),
            "branch": rng.choice(["007", "7", "12"], rows),
            "region": rng.choice([10, 20, 30, 40], rows),
        }
    )
    margin = (
        np.log(frame.amount) - 3.5 + (frame.plan == "pro") - (frame.branch == "007") + (frame.region == 20)
    )
    labels = (rng.random(rows) < 1 / (1 + np.exp(-1.5 * margin))).to_numpy()
    return frame.mask(rng.random(frame.shape) < gaps), labels


def typed(frame):
    """As a file of the frame is read."""
    return pd.DataFrame(
        {
            name: column.astype(float)
            if column.dtype.kind in "iuf"
            else pd.Series([None if pd.isna(v) else category_text(v) for v in column], column.index, object)
            for name, column in frame.items()
        }
    )


def served(estimator, frame, positive_index=1):
    """The schema and the scorer that registering the estimator leads to."""
    schema = schema_of(estimator, typed(frame))
    return schema, load_scorer(*pack(estimator, schema, positive_index, typed(frame)))


def own_scores(estimator, frame, positive_index=1):
    if hasattr(estimator, "predict_proba"):
        return estimator.predict_proba(frame)[:, positive_index]
    return estimator.decision_function(frame) * (1 if positive_index else -1)
