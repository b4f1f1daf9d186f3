"""Turns rows back into the table that an estimator was fitted on: its columns, types and spellings."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from calibrant.domain.features import Feature, FeatureSchema, Row, Value, category_text
from calibrant.estimators.columns import ColumnUse, column_uses, input_names, takes_documents
from calibrant.estimators.formats.base import NativeModel

# A column of booleans that the estimator reads as numbers.
BOOLEANS = {"false": 0.0, "true": 1.0}


def is_gap(category: Any) -> bool:
    return bool(pd.isna(category)) or (isinstance(category, str) and not category.strip())


def known_categories(use: ColumnUse) -> dict[str, Any]:
    """Each category's text, with the value that the estimator has for it."""
    values = [value for known in use.vocabularies for value in known]
    if values:
        values += [marker for marker in use.gap_markers if isinstance(marker, str)]
    known = {category_text(value): value for value in values if not is_gap(value)}
    return known | {value: value for value in values if isinstance(value, str) and value in known}


class Column:
    """One feature, as the estimator takes it."""

    def __init__(self, feature: Feature, use: ColumnUse, position: int) -> None:
        self.feature = feature
        self.position = position
        self._pandas_categories = use.pandas_categories
        known = known_categories(use) or (BOOLEANS if feature.categories == tuple(BOOLEANS) else {})
        self.is_numeric = feature.kind == "number" or (
            bool(known) and all(isinstance(value, int | float) for value in known.values())
        )
        self.natives: dict[Value, Any] = {None: np.nan if self.is_numeric else _text_gap(use)}
        if feature.kind == "category":
            self.natives |= known.items()
        # An encoder of numbers takes no text, so any unseen category becomes a number that it does not know.
        self._unseen = 2.0 * max(map(abs, known.values()), default=0) + 1 if self.is_numeric else None

    def native(self, value: Value) -> Any:
        if self.feature.kind == "number":
            return np.nan if value is None else value
        return self.natives.get(value, self._unseen or value)

    def array(self, values: Sequence[Value]) -> Any:
        """The dtype never depends on the values, or a row could score differently in a batch."""
        if self.feature.kind == "number":
            array = np.array(values, dtype=np.float64)
        else:
            array = np.array([self.native(v) for v in values], np.float64 if self.is_numeric else object)
        if self._pandas_categories is None:
            return array
        categories = pd.Index(self._pandas_categories)
        codes = categories.astype(array.dtype).get_indexer(array)
        return pd.Categorical.from_codes(codes, categories)


def _text_gap(use: ColumnUse) -> Any:
    if use.as_free_text:
        return use.blank
    learnt = [value for known in use.vocabularies for value in known if is_gap(value)]
    # An encoder that met both blanks and true gaps lists the true gaps last.
    return next(iter(use.gap_markers + learnt[::-1]), np.nan)


def _codes(categorical: pd.Categorical) -> Any:
    return np.where(categorical.codes < 0, np.nan, categorical.codes)


class Layout:
    """The schema's features are the columns that the estimator reads, in the estimator's order."""

    def __init__(self, estimator: Any, schema: FeatureSchema) -> None:
        uses = column_uses(estimator)
        read = [(use, position) for position, use in enumerate(uses) if use.is_read]
        self.columns = [Column(f, *found) for f, found in zip(schema.features, read, strict=True)]
        self.width = len(uses)
        self._names = input_names(estimator)
        self._takes_documents = takes_documents(estimator)
        self._takes_arrays = isinstance(estimator, NativeModel)

    def table(self, rows: list[Row]) -> Any:
        arrays = [np.zeros(len(rows))] * self.width  # what the estimator drops can be anything
        for column, values in zip(self.columns, zip(*rows, strict=True), strict=True):
            arrays[column.position] = column.array(values)
        if self._takes_arrays:
            return [_codes(array) if isinstance(array, pd.Categorical) else array for array in arrays]
        if self._takes_documents:
            return arrays[0]
        if self._names is None and not any(isinstance(array, pd.Categorical) for array in arrays):
            return np.column_stack(arrays)
        # Without a dtype, pandas would turn text into its own string type and None into NaN.
        typed = [pd.Series(array, dtype=object) if array.dtype == object else array for array in arrays]
        return pd.DataFrame(dict(zip(self._names or range(self.width), typed, strict=True)), copy=False)
