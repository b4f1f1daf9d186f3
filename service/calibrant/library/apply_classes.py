"""Applies a calibrator of many classes to an array or a frame."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import narwhals as nw
import numpy as np
import pyarrow as pa

from calibrant.datasets.class_scores import classes_of_columns
from calibrant.domain.arrays import Floats
from calibrant.domain.calibrator import Calibrator as Curve
from calibrant.errors import InvalidInput
from calibrant.library.class_columns import are_sound, class_roles, refuse_unsound, top_index
from calibrant.library.expressions import calibrated_classes, with_copies
from calibrant.library.frames import FrameColumns, as_columns, as_floats, listed_names, not_numbers
from calibrant.library.reduction import Part, as_part, collect


def predict_classes(curve: Curve, scores: object) -> Floats:
    """A frame's columns are matched to the classes by name, and an array's are in the classes' order."""
    columns = as_columns(scores) or {}
    names = _in_class_order(curve, [*columns], by_name=[*columns] != [*map(str, range(len(columns)))])
    return _predicted(curve, {name: columns[name] for name in names}, validate=True)


def apply_classes(
    curve: Curve,
    rows: nw.DataFrame[Any] | Part,
    score: object,
    name: str,
    class_column: str,
    *,
    validate: bool,
) -> nw.DataFrame[Any] | Part:
    assert curve.classes is not None
    classes, kinds = curve.classes.names, rows.collect_schema()
    labels = {str(label): label for label in kinds}
    header, listed = FrameColumns(labels), classes if isinstance(score, str) else listed_names(score) or ()
    if class_column in labels:
        raise InvalidInput(
            f"The frame already has a column {class_column!r}; name another with `class_column=`."
        )
    if isinstance(score, str) and (score != "score" or not all(map(header.find_optional, classes))):
        raise InvalidInput(f"`score=` must list a column for each of the classes {', '.join(classes)}.")
    columns = [labels[each] for each in _in_class_order(curve, [*map(header.find, listed)], by_name=True)]
    outputs = [f"{name}_{each}" for each in classes]
    if isinstance(rows, nw.DataFrame):
        given = {str(column): rows.get_column(column).to_native() for column in columns}
        probabilities = _predicted(curve, given, validate=validate)
        highest = probabilities.max(axis=1)
        top = pa.array(classes).take(pa.array(probabilities.argmax(axis=1), mask=np.isnan(highest)))
        numbers = zip([name, *outputs], [highest, *probabilities.T], strict=True)
        return rows.with_columns(
            nw.new_series(class_column, top.to_pylist(), nw.String, backend=rows.implementation),
            *(nw.new_series(*each, backend=rows.implementation).fill_nan(None) for each in numbers),
        )
    for column in columns:
        if not kinds[column].is_numeric():
            raise not_numbers(f"Column {column!r}", kinds[column])
    spare = nw.generate_temporary_column_name(8, [*labels])
    own = {f"{spare}_{index}": column for index, column in enumerate(columns)}
    rows = with_copies(rows, own)
    if validate:
        refuse_unsound(rows, own, bounded=curve.bounded)
    rows = rows.with_columns(are_sound([*own], bounded=curve.bounded).alias(spare))
    rows = rows.with_columns(nw.when(nw.col(spare)).then(nw.col(each)).alias(each) for each in own)
    rows = calibrated_classes(rows, [*own], spare, curve)
    top_class = top_index([*own], nw.col(spare)).replace_strict(
        dict(enumerate(classes)), default=nw.lit(None, nw.String), return_dtype=nw.String
    )
    renamed = (
        nw.col(each).alias(output) for each, output in zip([spare, *own], [name, *outputs], strict=True)
    )
    return rows.with_columns(top_class.alias(class_column), *renamed).drop(spare, *own)


def _in_class_order(curve: Curve, columns: Sequence[str], *, by_name: bool) -> list[str]:
    """Columns that are named for none of the classes are taken to be in their order."""
    assert curve.classes is not None
    classes = found = curve.classes.names
    if len(columns) != len(classes):
        raise InvalidInput(
            f"The scores must have a column for each of the {len(classes)} classes, and a row for each case."
        )
    with suppress(InvalidInput):
        found = classes_of_columns(columns, classes) if by_name else classes
    if missing := [name for name in classes if name not in found]:
        raise InvalidInput(f"No column of scores is named for the class {missing[0]!r}.")
    if len(set(columns)) < len(columns):
        raise InvalidInput("`score=` names a column twice.")
    return [columns[found.index(name)] for name in classes]


def _predicted(curve: Curve, columns: dict[str, Any], *, validate: bool) -> Floats:
    """Returns NaN throughout a row whose scores are missing or out of range."""
    values = [as_floats(cells, f"Column {name!r}") for name, cells in columns.items()]
    roles = class_roles(len(columns))
    part = as_part(pa.table([pa.array(each, from_pandas=True) for each in values], roles))
    if validate:
        refuse_unsound(part, dict(zip(roles, columns, strict=True)), bounded=curve.bounded)
    sound = collect(part.select(are_sound(roles, bounded=curve.bounded)))[0].to_numpy()
    probabilities = np.full((len(sound), len(roles)), np.nan)
    if sound.any():
        probabilities[sound] = curve(np.column_stack(values)[sound])
    return probabilities
