"""Stored cases as the columns in which slices are searched for."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from pydantic_core import from_json

from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.features import LARGEST_NUMBER, Feature, FeatureSchema, Value, category_text
from calibrant.stats.slice_search import Column

MOST_NAMES = 40  # of tags, and of a score-only version's features, which no schema limits


@dataclass(frozen=True)
class Cases:
    """Labelled cases. Tags come first among the columns, so that a tag wins over a feature that copies it."""

    times: Ints
    probability: Floats
    labels: Bools
    columns: list[Column]
    lacking_features: int  # of the cases that were read

    @classmethod
    def of(
        cls, rows: Sequence[tuple[int, float, int, str | None, str | None]], schema: FeatureSchema | None
    ) -> "Cases":
        """A case whose features are gone would pass for one with gaps, so the fewer kind gives way."""
        kept = [row for row in rows if row[-1] is not None]
        lacking = len(rows) - len(kept)
        rows = kept if len(kept) >= lacking else [(*row[:-1], None) for row in rows]
        times, probability, labels, tags, features = zip(*rows, strict=True) if rows else [()] * 5
        tagged, given = _parsed(tags), _parsed(features)
        columns = [Column(key, [each.get(key) for each in tagged], True) for key in _commonest(tagged)]
        copies = {each.name for each in columns if None not in each.values}
        if any(given):
            columns += [each for each in _features(given, schema) if each.name not in copies]
        arrays = np.array(times, np.int64), np.array(probability, np.float64), np.array(labels, np.bool_)
        return cls(*arrays, columns, lacking)


def _parsed(texts: Sequence[str | None]) -> list[dict[str, Any]]:
    return [from_json(text) if text else {} for text in texts]


def _commonest(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    return [name for name, _ in Counter(chain.from_iterable(rows)).most_common(MOST_NAMES)]


def _features(rows: Sequence[Mapping[str, Any]], schema: FeatureSchema | None) -> Iterator[Column]:
    known = {each.name: each for each in schema.features} if schema else {}
    for name in known or _commonest(rows):
        given = [each.get(name) for each in rows]
        types = set(map(type, given)) - {type(None)}
        feature = known.get(name) or Feature(name, "number" if types <= {int, float} else "category")
        if types & {list, dict}:
            continue
        if feature.kind == "category":
            spelt = {value: _read(feature, value) for value in set(given)}
            yield Column(name, [None if (text := spelt[each]) is None else str(text) for each in given])
        else:
            is_plain = (
                types <= {int, float} and max(map(abs, filter(None, given)), default=0) < LARGEST_NUMBER
            )
            numbers = given if is_plain else [_read(feature, each) for each in given]
            yield Column(name, np.array(numbers, np.float64))


def _read(feature: Feature, value: object) -> Value:
    """A case that an earlier version scored may hold a value that this one would refuse."""
    try:
        return None if value is None else feature.read(value)
    except ValueError:
        return category_text(value) if feature.kind == "category" else None
