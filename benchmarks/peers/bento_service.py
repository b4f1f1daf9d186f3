"""The estimator behind BentoML, with or without adaptive batching. It stores nothing."""

import os
from typing import Any

import bentoml
import joblib
import pandas as pd

# A low latency limit makes BentoML answer 503 under load instead of batching more.
_BATCHING = {"batchable": True, "max_batch_size": 1000, "max_latency_ms": 60_000}


@bentoml.service(workers=1, logging={"access": {"enabled": False}})
class Scorer:
    def __init__(self):
        self.estimator = joblib.load(os.environ["ESTIMATOR_FILE"])

    @bentoml.api(**(_BATCHING if os.environ["BATCHING"] == "True" else {}))
    def predict(self, rows: list[dict[str, Any]]) -> list[float]:
        frame = pd.DataFrame(rows).astype({name: float for name in rows[0] if name.startswith("x")})
        return self.estimator.predict_proba(frame)[:, 1].tolist()
