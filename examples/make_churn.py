"""Writes churn.csv: 5,000 synthetic customers to try Calibrant on."""

import numpy as np
import pandas as pd
from scipy.special import expit

ROWS = 5000

rng = np.random.default_rng(0)
tenure = rng.integers(1, 72, ROWS)
plan = rng.choice(["basic", "pro"], ROWS)
tickets = rng.poisson(1.0, ROWS)
risk = expit(-1.5 - 0.04 * tenure + 0.8 * (plan == "basic") + 0.5 * tickets)
pd.DataFrame(
    {
        "customer": [f"c-{n}" for n in range(ROWS)],
        "tenure": tenure,
        "plan": plan,
        "tickets": tickets,
        "churned": np.where(rng.random(ROWS) < risk, "yes", "no"),
    }
).to_csv("churn.csv", index=False)
