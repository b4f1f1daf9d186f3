"""Versions made by the real fitting operations, from synthetic rows."""

import numpy as np
import pandas as pd
from scipy.special import expit

from calibrant.datafiles.memory import table_of
from calibrant.domain.threshold import ThresholdRule
from calibrant.operations.outcomes.record import Observation, record_outcomes
from calibrant.operations.predictions.predict import predict
from calibrant.operations.registry.options import Author, FitOptions
from calibrant.operations.registry.register import register_scores
from calibrant.operations.registry.serving import load_served
from calibrant.operations.registry.train import train
from calibrant.schemas.predictions import PredictItem

TESTER = Author("tester")
COSTS = ThresholdRule(fp_cost=1, fn_cost=4)


def options(target="label", rule=COSTS, model="m", **others):
    return FitOptions(model, target, rule, **others)


def scored_rows(rows=5000, seed=0, centre=-2.6):
    """Calibrated scores, of which by default a tenth are positive."""
    random = np.random.default_rng(seed)
    scores = expit(random.normal(centre, 1.0, rows))
    return pd.DataFrame({"score": scores, "label": (random.random(rows) < scores).astype(int)})


def subscribers(rows=1500, seed=0):
    """The positive class, churn, sorts first. Young subscribers on the basic plan churn most."""
    random = np.random.default_rng(seed)
    age, plan = random.uniform(18, 70, rows), random.choice(["basic", "pro"], rows)
    churns = random.random(rows) < expit(1.5 - 0.07 * age + (plan == "basic"))
    return pd.DataFrame(
        {
            "age": age,
            "plan": plan,
            "visits": random.poisson(5, rows),
            "outcome": np.where(churns, "churn", "stay"),
        }
    )


def register_rows(database, frame, **others):
    return register_scores(database, table_of(frame), "score", options(**others), TESTER)


def train_subscribers(database, frame, recipe="logistic", **others):
    return train(database, table_of(frame), options("outcome", positive="churn", **others), TESTER, recipe)


def serve_subscribers(database, frame, predicted_at=None):
    """Predicts each row with the active version, and records its outcome."""
    served = load_served(database, "m")
    features = frame.drop(columns="outcome").to_dict("records")
    answers = predict(
        database, served, [PredictItem(features=each, predicted_at=predicted_at) for each in features]
    )
    labels = (frame["outcome"] == "churn").tolist()
    observations = [Observation(each["id"], y, None, None) for each, y in zip(answers, labels, strict=True)]
    record_outcomes(database, served.model, observations)
