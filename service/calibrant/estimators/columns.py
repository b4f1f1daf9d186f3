"""What a fitted estimator does with each of its input columns, found by following them through its steps."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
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


@dataclass
class ColumnUse:
    """The steps that read one input column. Folds and ensembles read it more than once."""

    vocabularies: list[list[Any]] = field(default_factory=list)  # each encoder's categories, as it has them
    gap_markers: list[Any] = field(default_factory=list)  # what each imputer takes for a gap
    as_number: bool = False
    as_free_text: bool = False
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
    return type(estimator).__module__.partition(".")[0]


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
    if library_of(step) == "lightgbm" and all(re.fullmatch(r"Column_\d+", name) for name in names):
        return None
    return names or None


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
    vocabularies = _vocabularies(step)
    for position, source in enumerate(sources):
        if source is None:
            continue
        if position not in vocabularies:
            source.as_number = True
            source.readers.append((step, position))
            continue
        source.vocabularies.append(vocabularies[position])
        if library_of(step) != "sklearn":
            source.pandas_categories = vocabularies[position]


def _vocabularies(step: Any) -> dict[int, list[Any]]:
    """Returns the categories that the step was fitted with, by column position."""
    if isinstance(step, OneHotEncoder | OrdinalEncoder | TargetEncoder):
        return {position: known.tolist() for position, known in enumerate(step.categories_)}
    if isinstance(step, HistGradientBoostingClassifier) and step.is_categorical_ is not None:
        known = _vocabularies(step._preprocessor.named_transformers_["encoder"])
        return dict(zip(np.flatnonzero(step.is_categorical_).tolist(), known.values(), strict=True))
    if library_of(step) == "lightgbm":
        return _lightgbm_categories(step)
    return _xgboost_categories(step) if library_of(step) == "xgboost" else {}


def _xgboost_categories(model: Any) -> dict[int, list[Any]]:
    booster = model.get_booster()
    if "c" not in (booster.feature_types or ()):
        return {}
    stored = booster.get_categories(export_to_arrow=True)
    columns = [] if stored.empty() else stored.to_arrow()
    return {i: known.to_pylist() for i, (_, known) in enumerate(columns) if known is not None}


def _lightgbm_categories(model: Any) -> dict[int, list[Any]]:
    """LightGBM keeps the lists in column order, but not whose they are, so the codes must tell."""
    booster = model.booster_
    vocabularies = booster.pandas_categorical
    if not vocabularies:
        return {}
    summaries = booster.dump_model(num_iteration=1)["feature_infos"]
    columns = [summaries.get(name) for name in booster.feature_name()]
    fits = [{i for i, column in enumerate(columns) if _could_encode(column, len(v))} for v in vocabularies]
    declared = sorted(booster.params.get("categorical_column", ()))
    positions = _match(fits, declared) if len(declared) == len(fits) else None
    if positions is None:
        positions = _match(fits, range(len(columns)))
        from_the_end = _match(fits[::-1], reversed(range(len(columns))))
        if positions is None or positions[::-1] != from_the_end:
            raise InvalidInput(
                "The LightGBM model does not show which of its columns were pandas categories. Fit it with "
                "unordered categories and categorical_feature='auto', or register its scores with "
                "`score_column`."
            )
    return dict(zip(positions, vocabularies, strict=True))


def _could_encode(summary: dict[str, Any] | None, categories: int) -> bool:
    if summary is None:  # a column that LightGBM found no use for
        return True
    return all(summary[end] in range(-1, categories) for end in ("min_value", "max_value"))


def _match(fits: list[set[int]], columns: Iterable[int]) -> list[int] | None:
    """Gives each list of categories the next column that fits it. Returns None if the columns run out."""
    remaining = iter(columns)
    found = [next((column for column in remaining if column in fit), -1) for fit in fits]
    return None if -1 in found else found
