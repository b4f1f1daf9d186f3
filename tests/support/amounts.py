"""Payments with log-normal amounts, and what decisions on them cost, worked out independently."""

import numpy as np
import pandas as pd
from scipy.special import expit

from calibrant.analysis.fit.calibration import fit_scores
from calibrant.analysis.fit.sample import Sample
from calibrant.domain.threshold import ThresholdRule
from calibrant.domain.times import DAY, to_datetime
from calibrant.operations.outcomes.record import Observation, record_outcomes
from calibrant.operations.predictions.predict import predict
from calibrant.operations.registry.serving import load_served
from calibrant.schemas.predictions import PredictItem
from tests.support.traffic import START

BY_AMOUNT = ThresholdRule(fp_cost=5, fp_cost_per_amount=0.02, fn_cost_per_amount=1)


def payments(rows, seed=0, centre=-4.3):
    """By default 3% are positive. The score overstates the odds, as a model trained on balanced rows does."""
    random = np.random.default_rng(seed)
    risk, size = random.normal(size=(2, rows))
    log_odds = centre + 1.4 * risk
    return pd.DataFrame(
        {
            "score": expit(0.8 * log_odds + 2),
            "truth": expit(log_odds),
            "amount": np.exp(4 + 1.2 * (0.3 * risk + 0.954 * size)).round(2),
            "label": (random.random(rows) < expit(log_odds)).astype(int),
        }
    )


def action_costs(rule, positive, amounts):
    """Returns a row each for passing, flagging and reviewing."""
    positive, amounts = np.asarray(positive, float), np.asarray(amounts)
    return np.array(
        [
            positive * ((rule.fn_cost or 0) + (rule.fn_cost_per_amount or 0) * amounts),
            (1 - positive) * ((rule.fp_cost or 0) + (rule.fp_cost_per_amount or 0) * amounts),
            np.full(len(amounts), rule.review_cost or np.inf),
        ]
    )


def realised_costs(rule, seed, fit_rows=50_000, new_rows=500_000):
    """Returns the cost per case of the fitted rule, the best rule, and the best threshold in hindsight."""
    fitted, new = payments(fit_rows, [seed, 0]), payments(new_rows, [seed, 1])
    sample = Sample(fitted["label"].to_numpy() == 1, amounts=fitted["amount"].to_numpy())
    fit = fit_scores(sample, fitted["score"].to_numpy(), None, rule, bounded=True)
    actions = fit.choice.actions(fit.calibrator(new["score"].to_numpy()), new["amount"].to_numpy())
    realised = action_costs(rule, new["label"], new["amount"])
    best = action_costs(rule, new["truth"], new["amount"]).argmin(axis=0)
    savings = (realised[0] - realised[1])[np.argsort(-new["truth"].to_numpy())].cumsum()
    single = (realised[0].sum() - savings.max()) / new_rows
    return np.choose(actions, realised).mean(), np.choose(best, realised).mean(), single


def serve(database, frame, *, first_day=0, days=5, amounts=True, labels=True):
    """Predicts the rows over some days, labels those that were not blocked, and returns the answers."""
    served = load_served(database, "m")
    times = START + first_day * DAY + np.arange(len(frame)) * (days * DAY // len(frame))
    items = [
        PredictItem(
            id=f"p{time}", score=score, amount=amount if amounts else None, predicted_at=to_datetime(time)
        )
        for score, amount, time in zip(frame["score"], frame["amount"], times.tolist(), strict=True)
    ]
    answers = pd.DataFrame(predict(database, served, items))
    if labels:
        seen = ~answers["decision"].to_numpy() | (not served.model.policy.holdout)
        rows = zip(answers["id"][seen], frame["label"].to_numpy()[seen].tolist(), strict=True)
        record_outcomes(database, served.model, [Observation(i, y == 1, None, None) for i, y in rows])
    return answers
