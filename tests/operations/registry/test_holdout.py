"""Recalibration and the gate under a hold-out whose share changes."""

import numpy as np
import pandas as pd
import pytest

from calibrant.domain.threshold import ThresholdRule
from calibrant.operations.registry.models import change_policy
from calibrant.operations.registry.recalibrate import recalibrate
from calibrant.operations.registry.threshold import change_threshold
from calibrant.schemas.models import PolicyChange, RecalibrateRequest
from calibrant.settings import Settings
from tests.support.amounts import serve
from tests.support.fits import TESTER
from tests.support.models import store_model


def test_a_change_of_the_share_biases_neither_the_gate_nor_a_recalibration(database, monkeypatch):
    monkeypatch.setattr(
        "calibrant.operations.predictions.scoring.is_held_out",
        lambda _key, _id, share, random=np.random.default_rng(0): random.random() < share,  # noqa: B008
    )
    store_model(database, threshold=0.2, rule=ThresholdRule(1, 4))
    random, periods = np.random.default_rng(1), []
    # The flagged cases go bad while few are held out, so rows pooled without weights would hide it.
    for place, (share, rate) in enumerate([(0.9, 0.2), (0.1, 0.8), (0.9, 0.2)]):
        change_policy(database, "m", PolicyChange(label_maturity="0d", holdout=share), "tester")
        score = random.choice([0.05, 0.1, 0.5], 3000, p=[0.25, 0.25, 0.5])
        label = random.random(3000) < np.where(score > 0.2, rate, score)
        periods.append(pd.DataFrame({"score": score, "label": label, "amount": 1.0}))
        serve(database, periods[-1], first_day=5 * place)
    everything = pd.concat(periods)

    gate = change_threshold(database, "m", ThresholdRule(1, 4, fixed=0.9), TESTER, Settings()).gate
    cost = next(check for check in gate.checks if check.name == "cost")
    assert cost.candidate == pytest.approx(4 * everything["label"].mean(), rel=0.1)

    fit = recalibrate(database, "m", RecalibrateRequest(window="30d"), Settings(), "tester").fit
    fitted_on = everything[: round(len(everything) * (fit.data.until - fit.data.since).days / 15)]
    assert fit.data.base_rate == pytest.approx(fitted_on["label"].mean(), rel=0.1)
    assert fit.data.effective_rows < fit.data.rows / 2
