"""Picks a version's scores from what its estimator says of each class."""

import numpy as np

from calibrant.domain.arrays import Floats
from calibrant.domain.estimator import Outputs, Response


def scores_of(answer: Floats, response: Response, outputs: Outputs) -> Floats:
    """`answer` has a column for each of three or more classes. Margins are taken for logits."""
    if response == "predict_proba":
        # A sigmoid for each class, as LightGBM and CatBoost can fit, does not sum to one by itself.
        answer = answer / answer.sum(axis=1, keepdims=True)
    scores: Floats = answer.take(outputs, axis=1)
    if response == "decision_function" and isinstance(outputs, int):
        scores -= np.logaddexp.reduce(np.delete(answer, outputs, axis=1), axis=1)  # which gives log-odds
    return scores
