"""Scoring a file's rows with an estimator."""

import numpy as np

from calibrant.domain.arrays import Floats, Ints
from calibrant.domain.estimator import Scorer
from calibrant.domain.features import Row
from calibrant.errors import InvalidInput
from calibrant.operations.predict import scores_or_nan


def score_rows(scorer: Scorer, rows: list[Row], row_numbers: Ints) -> Floats:
    scores = scores_or_nan(scorer, rows)
    if (unscored := np.isnan(scores)).any():
        raise InvalidInput(
            f"The estimator has no finite score for row {row_numbers[unscored.argmax()]}; check its values.",
            code="unscorable_features",
        )
    return scores
