"""Translates fitted preprocessing steps into the columns that they put out.

Arithmetic keeps scikit-learn's order of operations, since the last bit decides a value on a split point.
Classes are matched exactly: a subclass may do anything.
"""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils import check_array

from calibrant.estimators.columns import branches, is_passthrough, unwrap
from calibrant.estimators.compiled.plan import Choice, Formula, NotCompilable, Op, Step


class Table(NamedTuple):
    columns: list[Formula | Choice]
    is_sparse: bool = False

    def formulas(self) -> list[Formula]:
        return [column.as_formula() if isinstance(column, Choice) else column for column in self.columns]


def transformed(step: Any, table: Table) -> Table:
    step = unwrap(step)
    if is_passthrough(step) or _only_validates(step):
        return table
    if isinstance(step, SelectorMixin):
        return Table([table.columns[i] for i in step.get_support(indices=True)], table.is_sparse)
    if type(step) not in _TRANSLATIONS:
        raise NotCompilable(f"the step {type(step).__name__} has no compiled form")
    return _TRANSLATIONS[type(step)](step, table)


def _only_validates(step: Any) -> bool:
    """Histogram boosting passes its numeric columns through such a step."""
    function = getattr(step, "func", None)
    return isinstance(function, partial) and function.func is check_array


def _pipeline(pipeline: Pipeline, table: Table) -> Table:
    for _, step in pipeline.steps:
        table = transformed(step, table)
    return table


def _column_transformer(transformer: ColumnTransformer, table: Table) -> Table:
    weights = transformer.transformer_weights or {}
    columns: list[Formula | Choice] = []
    for name, step, read, _ in branches(transformer):
        branch = transformed(step, Table([table.columns[i] for i in read], table.is_sparse))
        columns += _weighted(branch, weights.get(name))
    return Table(columns, transformer.sparse_output_)


def _feature_union(union: FeatureUnion, table: Table) -> Table:
    weights = union.transformer_weights or {}
    parts = {name: transformed(step, table) for name, step in union.transformer_list if step != "drop"}
    columns = [column for name, part in parts.items() for column in _weighted(part, weights.get(name))]
    return Table(columns, any(part.is_sparse for part in parts.values()))


def _weighted(table: Table, weight: float | None) -> list[Formula | Choice]:
    return table.columns if weight is None else [f.then(Step(Op.MULTIPLY, weight)) for f in table.formulas()]


def _imputer(imputer: SimpleImputer, table: Table) -> Table:
    marker = imputer.missing_values
    number_marker = np.nan if pd.isna(marker) or isinstance(marker, str) else float(marker)
    filled: list[Formula | Choice] = []
    for column, statistic in zip(table.columns, imputer.statistics_, strict=True):
        if pd.isna(statistic) and not imputer.keep_empty_features:
            continue
        fill = np.array(statistic).astype(imputer._fill_dtype).item()
        if isinstance(column, Choice):
            filled.append(Choice(column.code, np.where(_is_marked(column, marker), fill, column.values)))
        else:
            filled.append(column.then(Step(Op.REPLACE, number_marker, float(fill))))
    for position in imputer.indicator_.features_ if imputer.add_indicator else ():
        column = table.columns[position]
        if isinstance(column, Choice):
            filled.append(Choice(column.code, _is_marked(column, marker).astype(np.float64).astype(object)))
        else:
            filled.append(column.then(Step(Op.EQUALS, number_marker)))
    return Table(filled, table.is_sparse)


def _is_marked(column: Choice, marker: Any) -> np.ndarray:
    marked: np.ndarray = pd.isna(column.values) if pd.isna(marker) else column.values == marker
    return marked


def _rescaled(table: Table, *arithmetic: tuple[Op, Any], clip: tuple[float, float] | None = None) -> Table:
    formulas = table.formulas()
    for op, operands in arithmetic:
        if op is Op.DIVIDE and table.is_sparse:
            op, operands = Op.MULTIPLY, 1 / operands
        formulas = [f.then(Step(op, float(a))) for f, a in zip(formulas, operands, strict=True)]
    return Table([f.then(Step(Op.CLIP, *clip)) if clip else f for f in formulas], table.is_sparse)


def _standard_scaler(scaler: Any, table: Table) -> Table:
    centre = [(Op.ADD, -scaler.mean_)] if scaler.with_mean else []
    return _rescaled(table, *centre, *([(Op.DIVIDE, scaler.scale_)] if scaler.with_std else []))


def _robust_scaler(scaler: Any, table: Table) -> Table:
    centre = [(Op.ADD, -scaler.center_)] if scaler.with_centering else []
    return _rescaled(table, *centre, *([(Op.DIVIDE, scaler.scale_)] if scaler.with_scaling else []))


def _min_max_scaler(scaler: Any, table: Table) -> Table:
    clip = scaler.feature_range if scaler.clip else None
    return _rescaled(table, (Op.MULTIPLY, scaler.scale_), (Op.ADD, scaler.min_), clip=clip)


def _max_abs_scaler(scaler: Any, table: Table) -> Table:
    return _rescaled(table, (Op.DIVIDE, scaler.scale_), clip=(-1.0, 1.0) if scaler.clip else None)


def _code_encoder(encoder: Any, table: Table) -> Table:
    choices, encoded = _encode_every_value(encoder, table)
    # A target encoder of many classes writes a column for each class of each feature.
    choices = [choice for choice in choices for _ in range(encoded.shape[1] // len(choices))]
    return Table([Choice(c.code, encoded[: len(c.values), i].astype(object)) for i, c in enumerate(choices)])


def _one_hot_encoder(encoder: Any, table: Table) -> Table:
    sparse = copy.copy(encoder)
    sparse.sparse_output = True
    choices, encoded = _encode_every_value(sparse, table)
    columns: list[Formula | Choice] = []
    for choice, width in zip(choices, encoder._n_features_outs, strict=True):
        # Which of the feature's columns is hot for each value, counted from 1; 0 if none is.
        hot = encoded[: len(choice.values), len(columns) : len(columns) + width] @ np.arange(1.0, width + 1)
        place = Choice(choice.code, hot).as_formula()
        columns += [place.then(Step(Op.EQUALS, i + 1.0)) for i in range(width)]
    return Table(columns, encoder.sparse_output)


def _encode_every_value(encoder: Any, table: Table) -> tuple[list[Choice], Any]:
    """Asks the encoder itself, so that infrequent, dropped and unknown categories need no rules here."""
    choices = [as_choice(c, known) for c, known in zip(table.columns, encoder.categories_, strict=True)]
    height = max(len(choice.values) for choice in choices)
    inputs = pd.DataFrame(
        {
            i: pd.Series(
                np.resize(choice.values, height), dtype=float if known.dtype.kind in "biuf" else object
            )
            for i, (choice, known) in enumerate(zip(choices, encoder.categories_, strict=True))
        }
    )
    inputs.columns = getattr(encoder, "feature_names_in_", inputs.columns)
    plain = copy.copy(encoder)
    plain._sklearn_output_config = {"transform": "default"}
    return choices, plain.transform(inputs)


def as_choice(column: Formula | Choice, categories: np.ndarray) -> Choice:
    if isinstance(column, Choice):
        return column
    known = np.sort(categories[~pd.isna(categories)].astype(np.float64))
    values = np.append(known, [np.nan, 2 * np.abs(known).max(initial=0) + 1])
    return Choice(column.then(Step(Op.FIND, table=known)), values)


_TRANSLATIONS: dict[type, Callable[[Any, Table], Table]] = {
    Pipeline: _pipeline,
    ColumnTransformer: _column_transformer,
    FeatureUnion: _feature_union,
    SimpleImputer: _imputer,
    preprocessing.StandardScaler: _standard_scaler,
    preprocessing.RobustScaler: _robust_scaler,
    preprocessing.MinMaxScaler: _min_max_scaler,
    preprocessing.MaxAbsScaler: _max_abs_scaler,
    preprocessing.OrdinalEncoder: _code_encoder,
    preprocessing.TargetEncoder: _code_encoder,
    preprocessing.OneHotEncoder: _one_hot_encoder,
}
