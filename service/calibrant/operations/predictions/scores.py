"""Scoring rows of which the estimator may refuse some, and calibrating the scores."""

import math

import numpy as np

from calibrant.domain.arrays import Floats
from calibrant.domain.class_map import top_of
from calibrant.domain.estimator import Scorer
from calibrant.domain.features import Row
from calibrant.domain.segment_offsets import Tags
from calibrant.domain.version import Version
from calibrant.errors import FieldProblem, InvalidInput
from calibrant.storage import vectors
from calibrant.storage.changes import CaseColumns


def calibrated(version: Version, scores: Floats, tags: Tags) -> tuple[Floats, CaseColumns]:
    """Returns the probabilities to decide on (with many classes, the top one's), and what to store."""
    probabilities = version.calibrator(scores, tags)
    columns: CaseColumns = {}
    if version.class_names:
        columns = {"scores": vectors.pack(scores), "probabilities": vectors.pack(probabilities)}
        top, probabilities, scores = top_of(probabilities, scores)
        columns["top_class"] = top.tolist()
    return probabilities, columns | {"score": scores.tolist(), "probability": probabilities.tolist()}


def scores_or_refusal(scorer: Scorer, rows: list[Row]) -> Floats:
    try:
        return scorer.score(rows)
    except InvalidInput:
        detail = "The estimator gives no finite score for these features; check their ranges."
        raise InvalidInput(
            detail,
            code="unscorable_features",
            errors=[FieldProblem("/features", detail)],
            extra={"item": first_unscorable(scorer, rows)},
        ) from None


def first_unscorable(scorer: Scorer, rows: list[Row]) -> int:
    """A row that the estimator cannot score fails the whole call. Halving finds the first such row."""
    start, end = 0, len(rows)
    while end - start > 1:
        middle = (start + end) // 2
        try:
            scorer.score(rows[start:middle])
            start = middle
        except InvalidInput:
            end = middle
    return start


def scores_or_nan(scorer: Scorer, rows: list[Row], classes: int = 0) -> Floats:
    """Halving finds every row that the estimator cannot score, and gives it NaN for each of any classes."""
    try:
        return scorer.score(rows)
    except InvalidInput:
        if len(rows) == 1:
            return np.full((1, classes) if classes else 1, math.nan)
    half = len(rows) // 2
    return np.concatenate([scores_or_nan(scorer, part, classes) for part in (rows[:half], rows[half:])])
