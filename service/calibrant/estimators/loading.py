"""Reads a user's estimator from a file, and learns which inputs it takes.

estimator = read_estimator(path, trust_pickle).estimator
columns = feature_columns(estimator, header_without_target_and_dropped_columns)
frame = ...  # those columns as a typed frame, with text_columns(estimator, columns) kept as text
schema = schema_of(estimator, frame)
"""

import io
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import pandas as pd
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from calibrant.domain.features import UNSEEN, Feature, FeatureSchema, Row, Value, category_text
from calibrant.errors import CalibrantError, InvalidInput
from calibrant.estimators import releases, skops_file
from calibrant.estimators.columns import ColumnUse, column_uses, first_step, input_names, library_of, unwrap
from calibrant.estimators.layout import BOOLEANS, is_gap, known_categories
from calibrant.estimators.library_scorer import LibraryScorer
from calibrant.estimators.parts import has_sound_trees, shed_leftovers_of_fitting
from calibrant.estimators.probes import plain_rows, with_value
from calibrant.estimators.schema import with_gap_words

__all__ = ["class_names", "feature_columns", "input_names", "read_estimator", "schema_of", "text_columns"]

_ABSENT_CLASS = re.compile(r"get attribute '(?P<name>[^']+)' on <module '(?P<module>[^']+)'")
_EXTRAS = ("xgboost", "lightgbm")


class Saved(NamedTuple):
    estimator: Any
    other_release: str | None  # of scikit-learn, if it was not the installed one that saved it


def read_estimator(path: Path, trust_pickle: bool) -> Saved:
    """A fitted binary classifier that gives a score and holds only allowed types, or InvalidInput."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InvalidInput(f"Cannot read the estimator file {path}: {error.strerror}.") from None
    release = releases.other_release(content) if trust_pickle or content.startswith(b"PK") else None
    with releases.blaming(release):
        estimator = _explained_load(path, content, trust_pickle)
    releases.refuse_misread(estimator, release)
    return Saved(estimator, release)


def _explained_load(path: Path, content: bytes, trust_pickle: bool) -> Any:
    try:
        return _load(content, trust_pickle)
    except CalibrantError:
        raise
    except ModuleNotFoundError as error:
        raise _missing_module(error.name or "") from None
    except Exception as error:  # unpickling can raise anything
        if isinstance(error, AttributeError) and (absent := _ABSENT_CLASS.search(str(error))):
            raise skops_file.foreign_code(f"{absent['module']}.{absent['name']}") from None
        raise InvalidInput(
            f"The estimator file {path} did not load ({type(error).__name__}: {error}). Check that it is "
            "whole, and was saved with the library versions installed here."
        ) from error


def _load(content: bytes, trust_pickle: bool) -> Any:
    if content.startswith(b"PK"):
        estimator = _usable(skops_file.from_bytes(content))
        if not has_sound_trees(estimator):
            raise InvalidInput("The estimator file is damaged: a tree points outside itself. Save it again.")
        return estimator
    if not content.startswith(tuple(releases.PICKLE_STARTS)):
        raise InvalidInput(
            "The estimator file is not a skops, pickle or joblib file. Save the fitted estimator with "
            "skops.io.dump(estimator, 'model.skops')."
        )
    if not trust_pickle:
        raise InvalidInput(
            "The estimator file is a pickle, and loading one runs any code in it. If you trust its source, "
            "add `trust_pickle`; or save the estimator with skops.io.dump.",
            code="untrusted_estimator",
        )
    estimator = _usable(joblib.load(io.BytesIO(content)))
    shed_leftovers_of_fitting(estimator)
    return skops_file.from_bytes(skops_file.to_bytes(estimator))


def _missing_module(module: str) -> InvalidInput:
    package = module.partition(".")[0]
    if package in _EXTRAS:
        return InvalidInput(f"The estimator needs {package}: pip install 'calibrant[{package}]'.")
    return skops_file.foreign_code(f"the module {module}")


def _usable(loaded: Any) -> Any:
    estimator = unwrap(loaded)
    name = type(estimator).__name__
    if not isinstance(estimator, BaseEstimator) or not is_classifier(estimator):
        raise InvalidInput(
            f"The file holds a {name}, which is not a scikit-learn classifier. Save a fitted binary "
            "classifier, or register the model's scores with `score_column`."
        )
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        raise InvalidInput(f"The {name} in the file is not fitted. Call fit before saving it.") from None
    classes = estimator.classes_
    if isinstance(classes, list) or len(classes) != 2:
        found = "several targets" if isinstance(classes, list) else f"{len(classes)} classes"
        raise InvalidInput(
            f"The {name} has {found}; it must be binary. Fit it on one class against the rest."
        )
    if not hasattr(estimator, "predict_proba") and not hasattr(estimator, "decision_function"):
        raise InvalidInput(
            f"The {name} gives no score to calibrate: it has neither predict_proba nor decision_function."
        )
    return estimator


def class_names(estimator: Any) -> list[str]:
    """The two classes in the order of `classes_`, spelt by `category_text`. `positive_index` counts in it."""
    return [category_text(label) for label in estimator.classes_.tolist()]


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
    elif library_of(first_step(estimator)) == "lightgbm":  # it stores spaces in names as underscores
        spaced = {name.replace(" ", "_"): name for name in available}
        names = [name if name in available else spaced.get(name, name) for name in names]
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
    scorer = LibraryScorer(estimator, FeatureSchema(tuple(features)), positive_index=1)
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
