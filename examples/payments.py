"""Plays a shop with synthetic payments, for the worked example in docs/decisions.md.

python examples/payments.py          writes history.csv to fit on, and payments.csv with the last 30 days
python examples/payments.py settle   reads answers.csv, and writes outcomes.csv for what was not blocked
"""

import sys

import numpy as np
import pandas as pd
from scipy.special import expit


def draw(rows, seed):
    """About 2% are fraud. The challenger sees a signal that the first model's score misses."""
    rng = np.random.default_rng(seed)
    seen, missed = rng.normal(0, 1.5, rows), rng.normal(0, 0.8, rows)
    return pd.DataFrame(
        {
            "amount": rng.lognormal(4, 1, rows).round(2),
            "score": expit(seen - 2).round(6),
            "challenger": expit(seen + missed - 2).round(6),
            "fraud": (rng.random(rows) < expit(seen + missed - 5.2)).astype(int),
        }
    )


live = draw(30_000, seed=1).rename_axis("id").reset_index()
if sys.argv[1:] == ["settle"]:
    answers = pd.read_csv("answers.csv")
    live.loc[~answers.decision, ["id", "fraud"]].to_csv("outcomes.csv", index=False)
else:
    draw(40_000, seed=0).to_csv("history.csv", index=False)
    live["predicted_at"] = pd.date_range(end=pd.Timestamp.now("UTC"), periods=len(live), freq="86s")
    live.drop(columns="fraud").to_csv("payments.csv", index=False)
