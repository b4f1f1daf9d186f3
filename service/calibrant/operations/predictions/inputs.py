"""Checking a prediction's input against the version that will score it."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic_core import to_json

from calibrant.domain.class_map import SUM_TOLERANCE
from calibrant.domain.features import Row
from calibrant.domain.version import Version
from calibrant.errors import FieldProblem, InvalidInput, pointer_to
from calibrant.schemas.predictions import PredictItem
from calibrant.values.labels import ClassNames
from calibrant.values.names import Columns

_MAX_NAMED_KEYS = 10
_MOST_KEYS_COMPARED = 16_384  # as many as a file may have columns


class Input(NamedTuple):
    value: Row | float | list[float]  # a row of features, a score, or a score for each class
    features: str | None  # as sent, in JSON, under the model's names
    warnings: list[dict[str, Any]]


def _refusal(detail: str, *path: str) -> InvalidInput:
    return InvalidInput(detail, errors=[FieldProblem(pointer_to(*path), detail)])


def read_input(version: Version, item: PredictItem) -> Input:
    if item.amount is None and version.rule.needs_amount:
        raise _refusal("This version's costs depend on what is at stake: send the amount.", "amount")
    if version.estimator is None:
        return _read_score(version, item)
    if item.score is not None or item.scores is not None:
        field = "score" if item.scores is None else "scores"
        raise _refusal(f"This version has an estimator: send features, and no {field}.", field)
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
    value: float | list[float]
    if version.class_names:
        if item.scores is None or item.score is not None:
            raise _refusal("This version has many classes: send scores, with one for each by name.", "scores")
        value = read_class_scores(version, item.scores)
    elif item.scores is not None:
        raise _refusal("This version has two classes: send the positive one's score, as a number.", "scores")
    elif item.score is None:
        raise _refusal("This version has no estimator: send the score, as a number.", "score")
    elif version.calibrator.bounded and not 0 <= item.score <= 1:
        raise _refusal("The score must lie in [0, 1], as those did that this version was fitted on.", "score")
    else:
        value = item.score
    features = None if item.features is None else _storable(item.features, unchecked=True)
    return Input(value, features, [])


def read_class_scores(version: Version, given: dict[str, float]) -> list[float]:
    """Returns the scores in the version's order."""
    names = version.class_names
    if len(given) != len(names) or not all(map(given.__contains__, names)):
        given = _by_class(ClassNames(names), given)
    scores = [given[name] for name in names]
    if not version.calibrator.bounded:
        return scores
    lowest, highest, total = min(scores), max(scores), sum(scores)
    if lowest < 0 or highest > 1:
        name = names[scores.index(lowest if lowest < 0 else highest)]
        detail = f"The score of class {name!r} must lie in [0, 1]: this version was fitted on probabilities."
        raise _refusal(detail, "scores", name)
    if abs(total - 1) > SUM_TOLERANCE:
        name = names[scores.index(highest)]
        detail = (
            f"The scores must sum to 1, not {total:.3g}. The highest is {highest:.3g}, for class {name!r}."
        )
        raise _refusal(detail, "scores")
    return scores


def _by_class(classes: ClassNames, given: dict[str, float]) -> dict[str, float]:
    """As in an outcome, `Spam` is the class `spam`."""
    found: dict[str, float] = {}
    for key, score in given.items():
        if (index := classes.index(key)) is None:
            raise _refusal(f"This version has no class {key[:128]!r}.", "scores", key[:128])
        if (name := classes.names[index]) in found:
            raise _refusal(f"The class {name!r} has two scores.", "scores", key)
        found[name] = score
    if missing := [name for name in classes.names if name not in found]:
        named = ", ".join(map(repr, missing[:_MAX_NAMED_KEYS]))
        raise _refusal(f"Every class needs a score, even of 0. Missing: {named}.", "scores", missing[0])
    return found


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
