"""Checking the items of a request against the version that will score them."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeVar

import orjson
from pydantic_core import to_json

from calibrant.domain.class_map import SUM_TOLERANCE
from calibrant.domain.features import BoundRows, FeatureSchema
from calibrant.domain.version import Version
from calibrant.errors import FieldProblem, InvalidInput, pointer_to
from calibrant.operations.predictions.items import Items
from calibrant.values.labels import ClassNames
from calibrant.values.names import Columns

T = TypeVar("T")
Features = dict[str, Any]
Warnings = list[dict[str, Any]]

_MAX_NAMED_KEYS = 10
_MOST_KEYS_COMPARED = 16_384  # as many as a file may have columns


class Inputs(NamedTuple):
    """Each list has an element an item."""

    values: list[Any]  # a row of features, a score, or a score for each class
    features: list[str | None]  # as sent, in JSON, under the model's names
    warnings: list[Warnings]  # items share these lists, so change none


def read_inputs(version: Version, items: Items) -> Inputs:
    """Raises InvalidInput for the first item at fault, whose index is `extra["item"]`."""
    if not items.count:
        return Inputs([], [], [])
    try:
        return _read(version, items)
    except InvalidInput as error:
        refusal = error.with_traceback(None)
    # Each rule stops at the first item that breaks it, but an earlier item may break a later rule.
    read_inputs(version, items.take(range(refusal.extra["item"])))
    raise refusal


def _refusal(detail: str, *path: str, item: int = 0) -> InvalidInput:
    return InvalidInput(detail, errors=[FieldProblem(pointer_to(*path), detail)], extra={"item": item})


def _require(items: Items, field: str, detail: str) -> list[Any]:
    if None in (column := items[field]):
        raise _refusal(detail, field, item=column.index(None))
    return column


def _forbid(items: Items, field: str, detail: str, pointer: str | None = None) -> None:
    for row, value in enumerate(items.columns.get(field, ())):
        if value is not None:
            raise _refusal(detail, pointer or field, item=row)


def _each(read: Callable[[Any], T], values: Iterable[Any]) -> list[T]:
    results: list[T] = []
    try:
        for value in values:
            results.append(read(value))
    except InvalidInput as error:
        error.extra["item"] = len(results)
        raise
    return results


def _read(version: Version, items: Items) -> Inputs:
    if version.rule.needs_amount:
        _require(items, "amount", "This version's costs depend on what is at stake: send the amount.")
    warnings: list[Warnings] = [[]] * items.count
    if version.estimator is None:
        return Inputs(_read_scores(version, items), _storable(items["features"], all_bound=False), warnings)
    for field in ("scores", "score"):
        _forbid(items, field, f"This version has an estimator: send features, and no {field}.")
    schema = version.estimator.schema
    given = _require(items, "features", "This version has an estimator: send features.")
    records, (rows, unseen) = bind_features(schema, given)
    for row, names in unseen.items():
        warnings[row] = list(map(_unseen_warning, names))
    if has_extra := max(map(len, records)) > len(schema.names):
        by_keys = lru_cache(maxsize=1)(partial(_extra_warnings, schema))
        warnings = [own + by_keys(tuple(record)) for own, record in zip(warnings, records, strict=True)]
    return Inputs(rows, _storable(records, all_bound=not has_extra), warnings)


def bind_features(schema: FeatureSchema, records: list[Features]) -> tuple[list[Features], BoundRows]:
    """Also returns the records under the model's names."""
    with suppress(KeyError):
        return records, schema.bind_all(records)

    def respelt(record: Features) -> Features:
        record = as_the_model_spells(record, schema.names)
        if not all(map(record.__contains__, schema.names)):
            schema.bind(record)  # which names each feature at fault
        return record

    records = _each(respelt, records)
    return records, schema.bind_all(records)


def _unseen_warning(name: str) -> dict[str, Any]:
    detail = f"Feature {name!r} has a category that the model never saw."
    return {"code": "unseen_category", "detail": detail, "feature": name}


def _extra_warnings(schema: FeatureSchema, keys: tuple[str, ...]) -> Warnings:
    if not (extra := schema.extra_keys(keys)):
        return []
    named = ", ".join(repr(key[:64]) for key in extra[:_MAX_NAMED_KEYS])
    detail = f"Ignored {len(extra)} that the model does not use: {named}."
    return [{"code": "extra_features", "detail": detail, "feature": None}]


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


def _read_scores(version: Version, items: Items) -> list[Any]:
    if version.class_names:
        detail = "This version has many classes: send scores, with one for each by name."
        _forbid(items, "score", detail, "scores")
        return _each(partial(read_class_scores, version), _require(items, "scores", detail))
    _forbid(items, "scores", "This version has two classes: send the positive one's score, as a number.")
    scores = _require(items, "score", "This version has no estimator: send the score, as a number.")
    if version.calibrator.bounded and not 0 <= min(scores) <= max(scores) <= 1:
        detail = "The score must lie in [0, 1], as those did that this version was fitted on."
        raise _refusal(detail, "score", item=[0 <= score <= 1 for score in scores].index(False))
    return scores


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


def _storable(records: list[Any], *, all_bound: bool) -> list[str | None]:
    """A value that was not bound to a feature may be anything."""
    texts: list[Any] = []
    if all_bound:  # orjson is twice as fast, but writes NaN as null and refuses integers beyond 64 bits
        with suppress(orjson.JSONEncodeError):
            texts = list(map(bytes.decode, map(orjson.dumps, records)))
    texts = texts or [None if record is None else to_json(record).decode() for record in records]
    suspects = ("\\u0000",) if all_bound else ("\\u0000", "NaN", "Infinity")
    if any(map("".join(filter(None, texts)).__contains__, suspects)):
        _each(_require_clean, records)
    return texts


def _require_clean(features: Features | None) -> None:
    for key, value in (features or {}).items():
        if "\0" in key:
            raise _refusal("A feature's name must not contain NUL.", "features")
        if not _is_clean(value):
            raise _refusal(f"Feature {key!r} must not hold NUL, NaN or an infinity.", "features", key)


def _is_clean(value: object) -> bool:
    if isinstance(value, dict):
        return all(map(_is_clean, value.items()))
    if isinstance(value, list | tuple):
        return all(map(_is_clean, value))
    if isinstance(value, float):
        return math.isfinite(value)
    return not (isinstance(value, str) and "\0" in value)
