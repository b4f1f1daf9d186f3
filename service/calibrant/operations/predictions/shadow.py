"""Scoring live cases with the shadow version too. Whatever goes wrong here, the request goes on."""

import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import compress
from typing import Any

import numpy as np

from calibrant.domain.arrays import Floats
from calibrant.domain.class_map import top_of
from calibrant.errors import InvalidInput
from calibrant.operations.predictions.inputs import Input, as_the_model_spells, read_class_scores
from calibrant.operations.predictions.scores import scores_or_nan
from calibrant.operations.registry.serving import Served
from calibrant.schemas.predictions import PredictItem
from calibrant.storage import vectors
from calibrant.storage.new_predictions import NewPrediction

_log = logging.getLogger(__name__)


def add_shadow(
    served: Served,
    items: Sequence[PredictItem],
    inputs: Sequence[Input],
    scores: Floats,
    cases: Sequence[NewPrediction],
) -> None:
    """Fills in the shadow's answer to each case that it can score. The others get only its number."""
    for case in cases:
        case.shadow_version = served.shadow_number
    if served.shadow is None:
        return
    version = served.shadow.version
    try:
        if version.scores_of != served.version.scores_of:
            scores = _scores(served, served.shadow, items, inputs)
    except Exception as error:
        _log_once(served.model.name, version.number, type(error).__name__)
        return
    in_range = (scores >= 0) & (scores <= 1) if version.calibrator.bounded else np.isfinite(scores)
    usable, amounts = np.asarray(in_range.reshape(len(cases), -1).all(axis=1)), None
    if version.rule.needs_amount:
        amounts = np.array([case.amount for case in cases], np.float64)
        usable &= ~np.isnan(amounts)
        amounts = amounts[usable]
    if not usable.any():
        return
    scores = scores[usable]
    probabilities = version.calibrator(scores, (item.segments for item in compress(items, usable)))
    if version.class_names:
        packed = vectors.pack(scores), vectors.pack(probabilities)
        top, probabilities, scores = top_of(probabilities, scores)
        for case, of_classes in zip(
            compress(cases, usable), zip(top.tolist(), *packed, strict=True), strict=True
        ):
            case.shadow_top_class, case.shadow_scores, case.shadow_probabilities = of_classes
    actions = version.thresholds(amounts).actions(probabilities)
    columns = (np.flatnonzero(usable), scores, probabilities, actions)
    for place, score, probability, action in zip(*(column.tolist() for column in columns), strict=True):
        case = cases[place]
        case.shadow_score, case.shadow_probability, case.shadow_action = score, probability, action


def _scores(served: Served, shadow: Served, items: Sequence[PredictItem], inputs: Sequence[Input]) -> Floats:
    """Returns NaN for a case that the shadow cannot read or score."""
    count = len(shadow.version.class_names)
    scores = np.full((len(items), count) if count else len(items), math.nan)
    if shadow.scorer is None and count:
        for place, item in enumerate(items):
            with suppress(InvalidInput):
                scores[place] = read_class_scores(shadow.version, item.shadow_scores or {})
        return scores
    if shadow.scorer is None:
        return np.array([item.shadow_score for item in items], np.float64)
    if served.shadow_reads_alike:
        rows: list[Any] = [each.value for each in inputs]
        return scores_or_nan(shadow.scorer, rows, count)
    other = shadow.version.estimator
    assert other is not None
    bound: dict[int, Any] = {}
    for place, item in enumerate(items):
        try:
            bound[place] = other.schema.bind(as_the_model_spells(item.features or {}, other.schema.names)).row
        except InvalidInput:
            continue
    if bound:
        scores[list(bound)] = scores_or_nan(shadow.scorer, list(bound.values()), count)
    return scores


@lru_cache
def _log_once(model: str, number: int, failure: str) -> None:
    _log.error("The shadow version %d of %s failed to score cases (%s).", number, model, failure)
