"""What a fitted estimator does with each of its input columns, found by following them through its steps."""

from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

import numpy as np
import pandas as pd
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier, StackingClassifier, VotingClassifier
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.model_selection._search import BaseSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, TargetEncoder

from calibrant.errors import InvalidInput
from calibrant.estimators.formats import NATIVE, lightgbm, xgboost
from calibrant.estimators.formats.base import NativeModel

_LIBRARIES = ("sklearn", "numpy", "scipy")


@dataclass
class ColumnUse:
    """The steps that read one input column. Folds and ensembles read it more than once."""

    vocabularies: list[list[Any]] = field(default_factory=list)  # each encoder's categories, as it has them
    gap_markers: list[Any] = field(default_factory=list)  # what each imputer takes for a gap
    as_number: bool = False
    as_free_text: bool = False
    blank: str | None = ""  # what stands for a gap in free text
    by_own_code: bool = False  # a step of the team's own reads it, which may take numbers or text
    pandas_categories: list[Any] | None = None  # where the column must have pandas' category dtype
    readers: list[tuple[Any, int]] = field(default_factory=list)  # steps that see it unchanged, and where

    @property
    def is_read(self) -> bool:
        return self.as_number or self.as_free_text or bool(self.vocabularies)


# The input columns that reach a step unchanged, by position. None stands for a derived column.
_Sources = list[ColumnUse | None]


def unwrap(estimator: Any) -> Any:
    """The estimator inside wrappers that leave its scores as they are."""
    if isinstance(estimator, FrozenEstimator):
        return unwrap(estimator.estimator)
    if isinstance(estimator, BaseSearchCV) and hasattr(estimator, "best_estimator_"):
        return unwrap(estimator.best_estimator_)
    if isinstance(estimator, FixedThresholdClassifier | TunedThresholdClassifierCV):
        return unwrap(getattr(estimator, "estimator_", estimator.estimator))
    return estimator


def is_passthrough(step: Any) -> bool:
    if isinstance(step, FunctionTransformer):
        return step.func is None
    return step is None or (isinstance(step, str) and step == "passthrough")


def library_of(estimator: Any) -> str:
    if isinstance(estimator, NativeModel):
        return estimator.format
    return type(estimator).__module__.partition(".")[0]


def booster_of(model: Any) -> Any:
    """XGBoost's or LightGBM's own object inside a model of theirs; None for any other model."""
    if library_of(model) not in ("xgboost", "lightgbm"):
        return None
    if isinstance(model, NativeModel):
        return vars(model)["booster"]
    return model.get_booster() if library_of(model) == "xgboost" else model.booster_


def is_own_code(step: Any) -> bool:
    """Whether the step is a class or a function from outside the libraries that Calibrant knows."""
    if isinstance(step, FunctionTransformer):
        return isinstance(step.func, FunctionType) and step.func.__module__.split(".")[0] not in _LIBRARIES
    return step is not None and library_of(step) not in (*_LIBRARIES, *NATIVE)


def first_step(estimator: Any) -> Any:
    """The step that receives the input. Wrappers do not all repeat what it knows of the columns."""
    step = unwrap(estimator)
    if isinstance(step, CalibratedClassifierCV):
        return first_step(step.calibrated_classifiers_[0].estimator)
    if isinstance(step, VotingClassifier | StackingClassifier | OneVsRestClassifier):
        return first_step(step.estimators_[0])
    if isinstance(step, Pipeline):
        return first_step(next((s for _, s in step.steps if s not in (None, "passthrough")), None))
    return step


def input_names(estimator: Any) -> list[str] | None:
    """The columns that the estimator was fitted on, or None if it was fitted on a bare array."""
    step = first_step(estimator)
    names = [str(name) for name in getattr(step, "feature_names_in_", ())]
    return (lightgbm.own_names(names) if library_of(step) == "lightgbm" else names) or None


def takes_documents(estimator: Any) -> bool:
    """Whether the input is one sequence of texts, and not a table."""
    return isinstance(first_step(estimator), CountVectorizer | HashingVectorizer)


def column_uses(estimator: Any) -> list[ColumnUse]:
    """One entry for each input column, in the estimator's order."""
    width = 1 if takes_documents(estimator) else first_step(estimator).n_features_in_
    uses = [ColumnUse() for _ in range(width)]
    _follow(estimator, list(uses))
    return uses


def branches(transformer: ColumnTransformer) -> list[tuple[str, Any, list[int], slice]]:
    """Each branch that has output: its name, its step, and the positions that it reads and writes."""
    found = []
    for name, step, _ in transformer.transformers_:
        written = transformer.output_indices_[name]
        if written.stop > written.start:
            found.append((name, step, list(transformer._transformer_to_input_indices[name]), written))
    return found


def _follow(step: Any, sources: _Sources) -> _Sources:
    """Records how the step reads its sources. Returns those that it passes on; the list may stop short."""
    step = unwrap(step)
    if is_passthrough(step) or not any(sources):
        return sources
    if isinstance(step, Pipeline):
        for _, inner in step.steps:
            sources = _follow(inner, sources)
        return sources
    if isinstance(step, ColumnTransformer):
        return _follow_branches(step, sources)
    if isinstance(step, SimpleImputer):
        return _follow_imputer(step, sources)
    members = _members(step)
    for member in members:
        _mark_as_numbers(_follow(member, sources))
    if not members:
        _record_reader(step, sources)
    return []


def _members(step: Any) -> list[Any]:
    if isinstance(step, CalibratedClassifierCV):
        return [fold.estimator for fold in step.calibrated_classifiers_]
    if isinstance(step, StackingClassifier) and step.passthrough:
        return [*step.estimators_, "passthrough"]
    if isinstance(step, VotingClassifier | StackingClassifier | OneVsRestClassifier):
        return list(step.estimators_)
    if isinstance(step, FeatureUnion):
        return [member for _, member in step.transformer_list if member != "drop"]
    return []


def _follow_branches(transformer: ColumnTransformer, sources: _Sources) -> _Sources:
    output: _Sources = []
    for _, step, read, written in branches(transformer):
        passed = _follow(step, [sources[i] if i < len(sources) else None for i in read])
        output += passed + [None] * (written.stop - written.start - len(passed))
    return output


def _follow_imputer(imputer: SimpleImputer, sources: _Sources) -> _Sources:
    for position, use in enumerate(sources):
        if use is not None:
            use.gap_markers.append(imputer.missing_values)
            use.readers.append((imputer, position))
    if imputer.add_indicator:
        flagged = [sources[i] for i in imputer.indicator_.features_ if i < len(sources)]
        _mark_as_numbers(flagged if imputer.statistics_.dtype != object else [])
    kept = imputer.keep_empty_features | ~pd.isna(imputer.statistics_)
    return [use for use, is_kept in zip(sources, kept, strict=False) if is_kept]


def _mark_as_numbers(sources: _Sources) -> None:
    for use in filter(None, sources):
        use.as_number = True


def _record_reader(step: Any, sources: _Sources) -> None:
    if isinstance(step, CountVectorizer | HashingVectorizer):
        for use in filter(None, sources):
            use.as_free_text = True
        return
    if isinstance(step, NativeModel):
        _record_texts(step, sources)
        sources = [None if position in step.text_inputs else use for position, use in enumerate(sources)]
    vocabularies = vocabularies_of(step)
    for position, source in enumerate(sources):
        if source is None:
            continue
        if position not in vocabularies:
            source.as_number = True
            source.by_own_code |= is_own_code(step)
            source.readers.append((step, position))
            continue
        source.vocabularies.append(vocabularies[position])
        if library_of(step) != "sklearn":
            source.pandas_categories = vocabularies[position]


def _record_texts(model: NativeModel, sources: _Sources) -> None:
    for position, source in enumerate(sources):
        if source is None or position not in model.text_inputs:
            continue
        if position in model.categories:
            source.vocabularies.append(model.categories[position])
            source.gap_markers.append(model.text_inputs[position])
        else:
            source.as_free_text, source.blank = True, model.text_inputs[position]


def vocabularies_of(step: Any) -> dict[int, list[Any]]:
    """Returns the categories that the step was fitted with, by column position."""
    if isinstance(step, NativeModel):
        return step.categories
    if isinstance(step, OneHotEncoder | OrdinalEncoder | TargetEncoder):
        return {position: known.tolist() for position, known in enumerate(step.categories_)}
    if isinstance(step, HistGradientBoostingClassifier) and step.is_categorical_ is not None:
        known = vocabularies_of(step._preprocessor.named_transformers_["encoder"])
        return dict(zip(np.flatnonzero(step.is_categorical_).tolist(), known.values(), strict=True))
    if library_of(step) == "lightgbm":
        return lightgbm.categories_of(booster_of(step))
    listed = xgboost.categories_of(booster_of(step)) if library_of(step) == "xgboost" else {}
    if None in listed.values():
        raise InvalidInput(
            "XGBoost has garbled the names of categories that are not ASCII. Save the model with "
            "save_model('model.json'), and list them with `categories`."
        )
    return {position: known or [] for position, known in listed.items()}
