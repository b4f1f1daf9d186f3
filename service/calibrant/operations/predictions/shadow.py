"""Scoring live cases with the shadow version too. Whatever goes wrong here, the request goes on."""

import logging
import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import compress
from typing import Any

import numpy as np

from calibrant.domain.arrays import Floats
from calibrant.errors import InvalidInput
from calibrant.operations.predictions.inputs import Input, as_the_model_spells
from calibrant.operations.predictions.scores import scores_or_nan
from calibrant.operations.registry.serving import Served
from calibrant.schemas.predictions import PredictItem
from calibrant.storage.ledger import NewPrediction

_log = logging.getLogger(__name__)


def add_shadow(
    served: Served, items: Sequence[PredictItem], inputs: Sequence[Input], cases: Sequence[NewPrediction]
) -> None:
    """Fills in the shadow's answer to each case that it can score. The others get only its number."""
    for case in cases:
        case.shadow_version = served.shadow_number
    if served.shadow is None:
        return
    version = served.shadow.version
    try:
        if version.scores_of == served.version.scores_of:
            scores = np.array([case.score for case in cases])
        else:
            scores = _scores(served, served.shadow, items, inputs)
    except Exception as error:
        _log_once(served.model.name, version.number, type(error).__name__)
        return
    usable, amounts = np.isfinite(scores), None
    if version.calibrator.bounded:
        usable &= (scores >= 0) & (scores <= 1)
    if version.rule.needs_amount:
        amounts = np.array([case.amount for case in cases], np.float64)
        usable &= ~np.isnan(amounts)
        amounts = amounts[usable]
    probabilities = version.calibrator(scores[usable], (item.segments for item in compress(items, usable)))
    actions = version.thresholds(amounts).actions(probabilities)
    columns = (np.flatnonzero(usable), scores[usable], probabilities, actions)
    for place, score, probability, action in zip(*(column.tolist() for column in columns), strict=True):
        case = cases[place]
        case.shadow_score, case.shadow_probability, case.shadow_action = score, probability, action


def _scores(served: Served, shadow: Served, items: Sequence[PredictItem], inputs: Sequence[Input]) -> Floats:
    """Returns NaN for a case that the shadow cannot read or score."""
    if shadow.scorer is None:
        return np.array([item.shadow_score for item in items], np.float64)
    if served.shadow_reads_alike:
        rows: list[Any] = [each.value for each in inputs]
        return scores_or_nan(shadow.scorer, rows)
    other = shadow.version.estimator
    assert other is not None
    bound: dict[int, Any] = {}
    for place, item in enumerate(items):
        try:
            bound[place] = other.schema.bind(as_the_model_spells(item.features or {}, other.schema.names)).row
        except InvalidInput:
            continue
    scores = np.full(len(items), math.nan)
    if bound:
        scores[list(bound)] = scores_or_nan(shadow.scorer, list(bound.values()))
    return scores


@lru_cache
def _log_once(model: str, number: int, failure: str) -> None:
    _log.error("The shadow version %d of %s failed to score cases (%s).", number, model, failure)
