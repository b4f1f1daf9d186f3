"""Scoring live cases with the shadow version too. Whatever goes wrong here, the request goes on."""

import logging
import math
from contextlib import suppress
from functools import lru_cache
from itertools import compress
from typing import Any

import numpy as np

from calibrant.domain.arrays import Floats
from calibrant.errors import InvalidInput
from calibrant.operations.predictions.inputs import (
    Inputs,
    as_the_model_spells,
    bind_features,
    read_class_scores,
)
from calibrant.operations.predictions.items import Items
from calibrant.operations.predictions.scores import calibrated, scores_or_nan
from calibrant.operations.registry.serving import Served
from calibrant.storage.changes import CaseColumns

_log = logging.getLogger(__name__)


def shadow_columns(served: Served, items: Items, inputs: Inputs, scores: Floats) -> CaseColumns:
    """Returns the shadow's answer to each case that it can score. The others get only its number."""
    columns: CaseColumns = {"shadow_version": [served.shadow_number] * items.count}
    if served.shadow is None:
        return columns
    version = served.shadow.version
    try:
        if version.scores_of != served.version.scores_of:
            scores = _scores(served, served.shadow, items, inputs)
    except Exception as error:
        _log_once(served.model.name, version.number, type(error).__name__)
        return columns
    in_range = (scores >= 0) & (scores <= 1) if version.calibrator.bounded else np.isfinite(scores)
    usable, amounts = np.asarray(in_range.reshape(items.count, -1).all(axis=1)), None
    if version.rule.needs_amount:
        amounts = np.array(items["amount"], np.float64)
        usable &= ~np.isnan(amounts)
        amounts = amounts[usable]
    if not usable.any():
        return columns
    is_usable = usable.tolist()
    probabilities, answered = calibrated(version, scores[usable], compress(items["segments"], is_usable))
    answered["action"] = version.thresholds(amounts).actions(probabilities).tolist()
    for name, column in answered.items():
        values = iter(column)
        columns[f"shadow_{name}"] = [next(values) if each else None for each in is_usable]
    return columns


def _scores(served: Served, shadow: Served, items: Items, inputs: Inputs) -> Floats:
    """Returns NaN for a case that the shadow cannot read or score."""
    count = len(shadow.version.class_names)
    scores = np.full((items.count, count) if count else items.count, math.nan)
    if shadow.scorer is None and count:
        for place, given in enumerate(items["shadow_scores"]):
            with suppress(InvalidInput):
                scores[place] = read_class_scores(shadow.version, given or {})
        return scores
    if shadow.scorer is None:
        return np.array(items["shadow_score"], np.float64)
    if served.shadow_reads_alike:
        return scores_or_nan(shadow.scorer, inputs.values, count)
    assert shadow.version.estimator is not None
    schema, records = shadow.version.estimator.schema, [each or {} for each in items["features"]]
    bound: dict[int, Any] = {}
    try:
        bound.update(enumerate(bind_features(schema, records)[1].rows))
    except InvalidInput:
        for place, record in enumerate(records):
            with suppress(InvalidInput):
                bound[place] = schema.bind(as_the_model_spells(record, schema.names)).row
    if bound:
        scores[list(bound)] = scores_or_nan(shadow.scorer, list(bound.values()), count)
    return scores


@lru_cache
def _log_once(model: str, number: int, failure: str) -> None:
    _log.error("The shadow version %d of %s failed to score cases (%s).", number, model, failure)
