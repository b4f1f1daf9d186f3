"""Reads a user's estimator from a file, and learns which inputs it takes.

estimator = read_estimator(path, trust_pickle).estimator
columns = feature_columns(estimator, header_without_target_and_dropped_columns)
frame = ...  # those columns as a typed frame, with text_columns(estimator, columns) kept as text
schema = schema_of(estimator, frame)
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from calibrant.domain.features import UNSEEN, Feature, FeatureSchema, Row, Value, category_text
from calibrant.errors import InvalidInput
from calibrant.estimators import declared, formats
from calibrant.estimators.columns import (
    ColumnUse,
    column_uses,
    first_step,
    input_names,
    is_own_code,
    library_of,
)
from calibrant.estimators.formats import mlflow, scikit_learn, trial
from calibrant.estimators.layout import BOOLEANS, is_gap, known_categories
from calibrant.estimators.library_scorer import LibraryScorer
from calibrant.estimators.probes import plain_rows, with_value
from calibrant.estimators.schema import common_categories, with_gap_words
from calibrant.values.labels import MAX_CLASSES, label_key

__all__ = [
    "class_names",
    "feature_columns",
    "input_names",
    "match_classes",
    "read_estimator",
    "schema_of",
    "text_columns",
]

# What LightGBM, and skl2onnx, turn into underscores in a column's name.
_UNUSABLE_IN_NAMES = {"lightgbm": " ", "onnx": r"\W"}
_CLASSES_SHOWN = 10


class Saved(NamedTuple):
    estimator: Any
    other_release: str | None = None  # of scikit-learn, if it was not the installed one that saved it
    columns: tuple[str, ...] = ()  # as an MLflow signature names them


def read_estimator(path: Path, trust_pickle: bool) -> Saved:
    """A fitted classifier that gives a score and holds only allowed types, or InvalidInput."""
    if path.name == mlflow.MANIFEST:
        path = path.parent
    path, columns = mlflow.read_folder(path) if path.is_dir() else (path, ())
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InvalidInput(f"Cannot read the estimator file {path}: {error.strerror}.") from None
    if name := formats.native_format(content):
        trial.try_loading(name, content)
        saved = Saved(formats.load_native(name, content), columns=columns)
    else:
        saved = Saved(*scikit_learn.read(path, content, trust_pickle), columns)
    if (classes := len(saved.estimator.classes_)) > MAX_CLASSES:
        raise InvalidInput(
            f"The estimator has {classes:,} classes, and the most is {MAX_CLASSES}. Monitor its top class's "
            "confidence as a two-class score instead: register that with `score_column`, and a target that "
            "says whether the top class was right."
        )
    return saved


def name_own_inputs(estimator: Any, names: Sequence[str]) -> None:
    """A first step of the team's own seldom records its columns. It is then given a frame of these."""
    step = first_step(estimator)
    if is_own_code(step) and not hasattr(step, "n_features_in_"):
        if not hasattr(step, "feature_names_in_"):
            step.feature_names_in_ = np.array(names, dtype=object)
        step.n_features_in_ = len(step.feature_names_in_)


def class_names(estimator: Any) -> list[str]:
    """The classes in the order of `classes_`, spelt by `category_text`."""
    return [category_text(label) for label in estimator.classes_.tolist()]


def match_classes(estimator: Any, target: str, labels: Iterable[str], listed: Any = None) -> list[str]:
    """The names of many classes in the order of `classes_`, or InvalidInput unless each label is among them.

    `listed` is the target's entry in the `categories` file, which names classes that are only numbered.
    """
    names = class_names(estimator)
    is_numbered = names == [str(place) for place in range(len(names))]
    if listed is not None:
        if not is_numbered:
            raise InvalidInput(f"The estimator names its classes, so leave {target!r} out of `categories`.")
        count, names = len(names), declared.class_names(target, listed)
        if len(names) != count:
            raise InvalidInput(
                f"`categories` lists {len(names)} classes for {target!r}, but the estimator has {count}."
            )
    keys = set(map(label_key, names))
    if len(keys) < len(names):
        raise InvalidInput(
            "Two of the estimator's classes differ only in case or spelling, so labels could not tell them "
            "apart. Merge or rename them, and fit it again."
        )
    stranger = next((label for label in labels if label_key(label) not in keys), None)
    if stranger is None:
        return names
    if is_numbered and listed is None:
        cause = (
            f"The estimator knows its classes only as 0 to {len(names) - 1}, but the target has "
            f"{stranger!r}. Give `categories` a JSON file with the classes in the order of those numbers, as "
            f'{{"{target}": ["first", "second", "third"]}}. That is `classes_` of the LabelEncoder or the '
            "LGBMClassifier that numbered them."
        )
    else:
        shown = ", ".join(map(repr, names[:_CLASSES_SHOWN])) + ("..." if names[_CLASSES_SHOWN:] else "")
        cause = (
            f"The target has {stranger!r}, which is none of the estimator's classes ({shown}). Write the "
            "target as the estimator knows it, or leave out those rows."
        )
    raise InvalidInput(cause, code="classes_differ")


def feature_columns(estimator: Any, available: Sequence[str]) -> list[str]:
    """Which of a file's columns the estimator reads; InvalidInput if some are missing.

    An estimator fitted on a bare array takes all of `available` in order, so leave the target and any
    dropped, time and group columns out of it.
    """
    return list(_uses_by_column(estimator, available))


def text_columns(estimator: Any, available: Sequence[str]) -> list[str]:
    """The columns that must be read as text even if they look like numbers, so that 007 stays 007."""
    return [
        name
        for name, use in _uses_by_column(estimator, available).items()
        if use.as_free_text or any(isinstance(value, str) for value in known_categories(use).values())
    ]


def _uses_by_column(estimator: Any, available: Sequence[str]) -> dict[str, ColumnUse]:
    uses, names = column_uses(estimator), input_names(estimator)
    read = [use for use in uses if use.is_read]
    if names is None:
        if len(available) not in (len(uses), len(read)):
            raise InvalidInput(
                f"The estimator was fitted on {len(uses)} unnamed columns, which bind in the file's order, "
                f"but {len(available)} are given besides the target. Name them in order with `columns`, or "
                "leave out the others with `drop`."
            )
        uses, names = (uses if len(available) == len(uses) else read), list(available)
    elif unusable := _UNUSABLE_IN_NAMES.get(library_of(first_step(estimator))):
        respelt = {re.sub(unusable, "_", name): name for name in available}
        names = [name if name in available else respelt.get(name, name) for name in names]
    found = {name: use for name, use in zip(names, uses, strict=True) if use.is_read}
    if missing := [name for name in found if name not in available]:
        raise InvalidInput(
            f"The file lacks columns that the estimator was fitted on: {', '.join(map(repr, missing))}."
        )
    return found


def schema_of(estimator: Any, frame: pd.DataFrame) -> FeatureSchema:
    """The features that the estimator reads, with what each refuses found by trying it.

    `frame` is a typed frame of `feature_columns`; other columns do no harm if the estimator knows names.
    """
    uses = _uses_by_column(estimator, list(frame.columns))
    features = [_feature(name, use, frame[name]) for name, use in uses.items()]
    scorer = LibraryScorer(estimator, FeatureSchema(tuple(features)), outputs=1)
    base = _accepted_row(scorer, features, list(uses.values()), frame)
    takes_gap = _accepted(scorer.takes, base, dict.fromkeys(range(len(features))))
    strangers = {i: _stranger(f, use) for i, (f, use) in enumerate(zip(features, uses.values(), strict=True))}
    takes_unseen = _accepted(scorer.takes, base, {i: v for i, v in strangers.items() if v is not None})
    for position, use in enumerate(uses.values()):
        feature = replace(features[position], accepts_gaps=position in takes_gap)
        if strangers[position] is not None and position not in takes_unseen:
            feature = replace(feature, kind="category", categories=_shared(use), accepts_unseen=False)
        if feature.categories and feature.accepts_gaps:
            knows_gaps = bool(use.gap_markers) or any(map(is_gap, chain(*use.vocabularies)))
            feature = with_gap_words(feature, frame[feature.name], knows_gaps=knows_gaps)
        features[position] = feature
    return FeatureSchema(tuple(features))


def _feature(name: str, use: ColumnUse, column: pd.Series) -> Feature:
    known = known_categories(use)
    if use.as_free_text:
        return Feature(name, "category")
    if known and not use.as_number:
        return Feature(name, "category", tuple(known))
    if column.dtype.kind != "f" and {text.casefold() for text in column.dropna().unique()} & BOOLEANS.keys():
        return Feature(name, "category", tuple(BOOLEANS), accepts_unseen=False)
    if column.dtype.kind != "f" and use.by_own_code:
        return Feature(name, "category", common_categories(column))
    return Feature(name, "number")


def _shared(use: ColumnUse) -> tuple[str, ...]:
    """The categories that every encoder knows: each fold of a cross-validated model has its own."""
    each = [known_categories(ColumnUse([known], use.gap_markers)) for known in use.vocabularies]
    return tuple(text for text in each[0] if all(text in known for known in each))


def _stranger(feature: Feature, use: ColumnUse) -> Value:
    """A value that the column's encoders never saw, or None if it has none."""
    if not use.vocabularies:
        return None
    return UNSEEN if feature.kind == "category" else float(max(known_categories(use).values(), default=0) + 1)


def _accepted_row(
    scorer: LibraryScorer, features: list[Feature], uses: list[ColumnUse], frame: pd.DataFrame
) -> Row:
    rows = plain_rows(FeatureSchema(tuple(features)), frame)
    for position, use in enumerate(uses):
        if use.vocabularies and (shared := _shared(use)):
            value = shared[0] if features[position].kind == "category" else known_categories(use)[shared[0]]
            rows = [with_value(row, position, value) for row in rows]
    if accepted := next((row for row in rows if scorer.takes([row])), None):
        return accepted
    failure = None
    try:
        scorer.unchecked_scores(rows)
        cause = "its scores are not finite"
    except Exception as error:  # each library refuses input with exceptions of its own
        failure, cause = error, f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
    raise InvalidInput(
        f"The estimator cannot score the file's columns ({cause}). Check that they are the ones it was "
        "fitted on, or register its scores with `score_column`."
    ) from failure


def _accepted(takes: Callable[[list[Row]], bool], base: Row, trials: dict[int, Value]) -> set[int]:
    """The positions at which the estimator takes the trial value. One call settles the usual case."""
    rows = {position: with_value(base, position, value) for position, value in trials.items()}
    if takes(list(rows.values())):
        return set(rows)
    return {position for position, row in rows.items() if takes([row])}
