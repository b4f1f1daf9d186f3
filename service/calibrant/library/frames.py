"""Takes a user's frame or arrays, and words errors as the library's user set things."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from calibrant.domain.arrays import Floats
from calibrant.errors import CalibrantError, InvalidInput, spell_fields
from calibrant.values.names import Columns

_SPELLINGS = {
    **{f"{role}_column": f"`{role}=`" for role in ("score", "time", "weight", "group")},
    **{field: f"`{field}=`" for field in ("target", "positive", "tolerance", "timezone", "true_base_rate")},
    "score_columns": "`score=`",
    "classes": "`classes=`",
    **dict.fromkeys(("calibration", "method"), "`method=`"),
}
NO_ROWS = "There are no rows."
_MOST_COLUMNS_LISTED = 40


@contextmanager
def in_library_words() -> Iterator[None]:
    """Spells an error's fields as keyword arguments, and adds the value at fault."""
    try:
        yield
    except CalibrantError as error:
        detail = re.sub(r"`(weight|group)_column` none", r'`\1="none"`', error.detail)
        detail = re.sub(r", or give `date_order`[^.(]*", "", detail)
        detail = detail.replace("as in p_spam.", "as in p_spam, or list the columns' classes in `classes`.")
        error.detail = spell_fields(detail, _SPELLINGS)
        error.args = (error.detail if error.value is None else f"{error.detail} Found: {error.value}",)
        raise


class FrameColumns(Columns):
    def find(self, name: str) -> str:
        if (found := self.find_optional(name)) is None:
            more = ", ..." if len(self.names) > _MOST_COLUMNS_LISTED else ""
            listed = ", ".join(map(repr, self.names[:_MOST_COLUMNS_LISTED]))
            raise InvalidInput(f"The frame has no column {name!r}. Its columns are: {listed}{more}.")
        return found


def as_frame(frame: object) -> nw.DataFrame[Any] | nw.LazyFrame[Any]:
    """Wraps a frame of one of the engines that are tested, and refuses anything else."""
    try:
        wrapped = nw.from_native(frame, pass_through=True)
    except nw.exceptions.DuplicateError:
        raise InvalidInput("Two columns of the frame have the same name; rename or remove one.") from None
    if isinstance(wrapped, nw.DataFrame | nw.LazyFrame):
        kind = wrapped.implementation
        is_spark = kind.is_pyspark() or kind.is_pyspark_connect()
        if kind.is_pandas() or kind.is_polars() or kind.is_pyarrow() or kind.is_duckdb() or is_spark:
            return wrapped
    raise InvalidInput(
        f"The frame must be from pandas, Polars, DuckDB, PySpark or PyArrow, and {type(frame).__name__!r} is "
        "none of those. Give arrays by keyword, with no frame."
    )


def as_array(values: object, name: str) -> pa.Array | pa.ChunkedArray:
    """Converts an array, a list or a Series, in which NaN is a gap. `name` is its argument, for errors."""
    series = nw.from_native(values, series_only=True, pass_through=True)
    if isinstance(series, nw.Series) and not isinstance(values, pd.Series):
        return series.to_arrow()
    if not isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray | pa.Array):
        is_typed = hasattr(values, "__array__") and not np.ma.isMaskedArray(values)
        values = (
            np.asarray(values) if is_typed else np.array(np.ma.asanyarray(values, object).tolist(), object)
        )
        if values.ndim != 1:
            raise InvalidInput(
                f"`{name}=` must hold one value for each row, but its shape is {values.shape}. "
                "Of predict_proba, take [:, 1]; a column's name needs a frame."
            )
    try:
        return values if isinstance(values, pa.Array) else pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        # Values of mixed types are read as a file's text would be.
        return pa.array(
            pd.Series(values, dtype=object).map(str, na_action="ignore"), pa.string(), from_pandas=True
        )


def as_columns(values: Any) -> dict[str, Any] | None:
    """Returns the columns of a frame or of a 2-D array by name or by number, and None for anything else."""
    if isinstance(frame := nw.from_native(values, pass_through=True), nw.DataFrame):
        return {str(name): frame.get_column(name).to_native() for name in frame.columns}
    if isinstance(values, list | tuple) and values and np.ndim(values[0]) == 1:
        values = np.array(values, object)
    if len(getattr(values, "shape", ())) != 2 or not hasattr(values, "__array__"):
        return None
    matrix = values if np.ma.isMaskedArray(values) else np.asarray(values)
    return {str(index): column for index, column in enumerate(matrix.T)}


def listed_names(values: object) -> tuple[str, ...] | None:
    """Returns the names in a list of columns or of classes, and None for anything else."""
    if isinstance(values, np.ndarray | pd.Index):
        values = values.tolist()
    if not isinstance(values, list | tuple | range) or not all(
        isinstance(each, str | int | np.integer) for each in values
    ):
        return None
    return tuple(map(str, values))


def table_of_arrays(arrays: Mapping[str, object]) -> pa.Table:
    columns = {name: as_array(values, name) for name, values in arrays.items()}
    if len({len(column) for column in columns.values()}) > 1:
        # The columns of a 2-D array have their argument's name before a space.
        sizes = {name.split()[0]: len(column) for name, column in columns.items()}
        lengths = ", ".join(f"`{name}=` has {size:,}" for name, size in sizes.items())
        raise InvalidInput(f"The arrays must be equally long, but {lengths}.")
    return pa.table(columns)


def as_floats(values: object, holder: str) -> Floats:
    """Returns NaN for each missing value."""
    cells = as_array(values, "scores")
    is_number = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_null)
    if not any(test(cells.type) for test in is_number):
        raise not_numbers(holder, cells.type)
    return np.asarray(cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def not_numbers(holder: str, kind: object) -> InvalidInput:
    return InvalidInput(f"{holder} must hold numbers, but holds {kind}; cast it first.")
