"""Checking a prediction's input against the version that will score it."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic_core import to_json

from calibrant.domain.features import Row
from calibrant.domain.version import Version
from calibrant.errors import FieldProblem, InvalidInput, pointer_to
from calibrant.schemas.predictions import PredictItem
from calibrant.values.names import Columns

_MAX_NAMED_KEYS = 10
_MOST_KEYS_COMPARED = 16_384  # as many as a file may have columns


class Input(NamedTuple):
    value: Row | float  # a row of features, or a score
    features: str | None  # as sent, in JSON, under the model's names
    warnings: list[dict[str, Any]]


def _refusal(detail: str, *path: str) -> InvalidInput:
    return InvalidInput(detail, errors=[FieldProblem(pointer_to(*path), detail)])


def read_input(version: Version, item: PredictItem) -> Input:
    if item.amount is None and version.rule.needs_amount:
        raise _refusal("This version's costs depend on what is at stake: send the amount.", "amount")
    if version.estimator is None:
        return _read_score(version, item)
    if item.score is not None:
        raise _refusal("This version has an estimator: send features, and no score.", "score")
    if item.features is None:
        raise _refusal("This version has an estimator: send features.", "features")
    features = as_the_model_spells(item.features, version.estimator.schema.names)
    row, unseen, extra = version.estimator.schema.bind(features)
    warnings: list[dict[str, Any]] = [
        {
            "code": "unseen_category",
            "detail": f"Feature {name!r} has a category that the model never saw.",
            "feature": name,
        }
        for name in unseen
    ]
    if extra:
        named = ", ".join(repr(key[:64]) for key in extra[:_MAX_NAMED_KEYS])
        detail = f"Ignored {len(extra)} that the model does not use: {named}."
        warnings.append({"code": "extra_features", "detail": detail, "feature": None})
    return Input(row, _storable(features, unchecked=bool(extra)), warnings)


def as_the_model_spells(features: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    """As in a file, `TENURE` is the feature `tenure`, unless it is itself another feature's name."""
    if all(map(features.__contains__, names)) or len(features) > _MOST_KEYS_COMPARED:
        return features
    return dict(zip(_respelt(tuple(features), names), features.values(), strict=True))


@lru_cache(maxsize=2)  # the items of a batch have the same keys, and a shadow version may have other names
def _respelt(keys: tuple[str, ...], names: tuple[str, ...]) -> list[str]:
    others = Columns(set(keys).difference(names))
    renamed = {others.find_optional(name): name for name in sorted(set(names).difference(keys))}
    return [renamed.get(key, key) for key in keys]


def _read_score(version: Version, item: PredictItem) -> Input:
    if item.score is None:
        raise _refusal("This version has no estimator: send the score, as a number.", "score")
    if version.calibrator.bounded and not 0 <= item.score <= 1:
        raise _refusal("The score must lie in [0, 1], as those did that this version was fitted on.", "score")
    features = None if item.features is None else _storable(item.features, unchecked=True)
    return Input(item.score, features, [])


def _storable(features: dict[str, Any], *, unchecked: bool) -> str:
    """`unchecked` says that some values were not bound to a feature, so may be anything."""
    text = to_json(features).decode()
    if "\\u0000" in text or (unchecked and ("NaN" in text or "Infinity" in text)):
        for key, value in features.items():
            if "\0" in key:
                raise _refusal("A feature's name must not contain NUL.", "features")
            if not _is_clean(value):
                raise _refusal(f"Feature {key!r} must not hold NUL, NaN or an infinity.", "features", key)
    return text


def _is_clean(value: object) -> bool:
    if isinstance(value, dict):
        return all(map(_is_clean, value.items()))
    if isinstance(value, list | tuple):
        return all(map(_is_clean, value))
    if isinstance(value, float):
        return math.isfinite(value)
    return not (isinstance(value, str) and "\0" in value)
