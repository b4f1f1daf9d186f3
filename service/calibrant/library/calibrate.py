"""`calibrant.calibrate`."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC
from typing import Any, get_args

import narwhals as nw
import numpy as np
import pyarrow as pa

from calibrant.analysis.fit.calibration import calibrator_for, class_calibrator_for
from calibrant.datafiles.memory import table_of
from calibrant.datafiles.options import ReadOptions
from calibrant.datasets.labelled import NO_SCORE, Labelled, find_classes, none_left
from calibrant.domain.calibrator import Calibrator as Curve
from calibrant.errors import InvalidInput
from calibrant.library.audit import MOST_ROWS, Request, share_to_draw
from calibrant.library.binned_fit import Bins, fit_to_bins, read_bins, summarise
from calibrant.library.calibrator import Calibrator
from calibrant.library.check import class_scores, frame_and_request, open_rows
from calibrant.library.class_columns import ClassColumns
from calibrant.library.frames import (
    NO_ROWS,
    FrameColumns,
    as_array,
    as_frame,
    in_library_words,
    table_of_arrays,
)
from calibrant.library.lazy import EngineRows
from calibrant.library.reduction import collect, daily_sums, is_used
from calibrant.schemas.fitting import Method
from calibrant.stats.design import Moment
from calibrant.values.labels import label_text

_USAGE = (
    "Give arrays, as in calibrate(scores, labels), or a frame and the names of its columns, as in "
    'calibrate(frame, score="p", target="y").'
)


def calibrate(
    scores: object = None,
    labels: object = None,
    *,
    score: object = None,
    target: object = None,
    weight: object = None,
    positive: str | float | bool | None = None,
    classes: Iterable[object] | None = None,
    method: Method | None = None,
    true_base_rate: float | None = None,
) -> Calibrator:
    """Fits the calibrator that `calibrant register` would store. Rows with no score or label are skipped.

    Call it as `calibrate(scores, labels)` or as `calibrate(frame, score="p", target="y")`.

    Args:
        scores: An array, a list or a Series of probabilities or margins. Or a pandas, Polars, DuckDB,
            PySpark or PyArrow frame. Past 50,000 rows, a lazy frame is added up in fine bins by its engine.
            For many classes, a 2-D array of probabilities or logits; a lazy frame is then sampled.
        labels: The outcomes, as booleans, numbers or words.
        score: The name of a frame's column of scores, or a list with one for each of many classes.
        target: The name of a frame's column of outcomes.
        weight: How many cases each row stands for: an array, or the name of a frame's column.
        positive: The positive class, unless it is 1, true or yes. Any others are negatives.
        classes: The class of each score column, unless their names or their numbers from 0 tell.
        method: The default is beta, or sigmoid for scores that are unbounded or lower for positives.
            For many classes it is temperature, or vector where that does better out of sample.
        true_base_rate: The share of positives among all cases, if these rows were under- or oversampled.

    Raises:
        InvalidInput: The message names the column or the argument at fault.
    """
    with in_library_words():
        if method is not None and method not in get_args(Method):
            raise InvalidInput(f"`method` must be one of {', '.join(get_args(Method))}.", value=method)
        if true_base_rate is not None and not 1e-9 <= true_base_rate <= 1 - 1e-9:
            raise InvalidInput("`true_base_rate` is a share, such as 0.02 for 2%.", value=true_base_rate)
        if true_base_rate is not None and method == "none":
            raise InvalidInput("The method none changes no score, so it cannot use `true_base_rate`.")
        native, given = (scores, (score, target)) if labels is None else (None, (scores, labels))
        if classes is not None or class_scores(native, given[0], classes) is not None:
            if true_base_rate is not None:
                raise InvalidInput("`true_base_rate` is for two classes; give the rows weights instead.")
            if given[1] is None:
                raise InvalidInput(_USAGE)
            roles = {"score": given[0], "target": given[1], "time": None, "group": "none"}
            roles["weight"] = "none" if weight is None else weight
            return Calibrator(_fit_classes(*frame_and_request(native, roles, positive, 1, classes), method))
        native, names = _frame_and_names(scores, labels, score, target, weight)
        wanted = None if positive is None else label_text(np.asarray(positive).item())
        request = Request(names[0], names[1], None, names[2], "none", wanted, tolerance=1)
        frame = as_frame(native)
        fit = _fit_in_memory if isinstance(frame, nw.DataFrame) else _fit_in_engine
        return Calibrator(fit(frame, request, method, true_base_rate))


def _frame_and_names(
    first: object, labels: object, score: object, target: object, weight: object
) -> tuple[object, tuple[str, str, str]]:
    """Returns a frame and the names of its score, target and weight, however the call gave them."""
    are_names = [isinstance(each, str | int) for each in (score, target, weight) if each is not None]
    if first is not None and labels is None and score is not None and target is not None and all(are_names):
        return first, (str(score), str(target), "none" if weight is None else str(weight))
    # Like `check`, it also takes arrays by keyword.
    arrays = {"scores": first, "labels": labels, "score": score, "target": target, "weight": weight}
    arrays = {name: values for name, values in arrays.items() if values is not None}
    names = [name for name in arrays if name != "weight"]
    if any(are_names) or names not in (["scores", "labels"], ["score", "target"]):
        raise InvalidInput(_USAGE)
    return table_of_arrays(arrays), (names[0], names[1], "none" if weight is None else "weight")


def _fit_in_memory(frame: Any, request: Request, method: Method | None, base_rate: float | None) -> Curve:
    """Reads the columns by the rules of a file, and fits to every row."""
    labels, held = {str(name): name for name in frame.columns}, frame.to_native()
    columns = request.columns(FrameColumns(labels))
    if not len(frame):
        raise InvalidInput(NO_ROWS)
    table = table_of({name: as_array(held[labels[name]], name) for name in columns.values()})
    target = columns["target"]
    rows = Labelled.of(table, target, find_classes(table, target, request.positive)).scored(columns["score"])
    if "weight" in columns:
        rows = rows.weighted(columns["weight"], (), [columns["score"]])
    assert rows.scores is not None
    if rows.labels.all() or not rows.labels.any():
        raise _one_class(target)
    if rows.counted and rows.weights is not None:
        return fit_to_bins(Bins.of_counts(rows.scores, rows.labels, rows.weights), method, base_rate)
    return calibrator_for(rows.scores, rows.labels, rows.weights, method=method, true_base_rate=base_rate)


def _fit_in_engine(frame: Any, request: Request, method: Method | None, base_rate: float | None) -> Curve:
    rows = EngineRows(frame, FrameColumns(frame.collect_schema().names()), request, UTC)
    (part,) = rows.parts()
    summary = summarise(part, rows.columns)
    if summary.positives in (0, summary.rows):
        raise _one_class(rows.columns["target"])
    used = part.filter(is_used(part))
    if summary.rows > MOST_ROWS:
        return fit_to_bins(read_bins(used, summary), method, base_rate)
    # Sorted, because the last digits of a fit depend on the order, and an engine's order varies.
    few = collect(used.sort(used.columns))
    names = rows.columns | {"label": rows.columns["target"]}
    table = pa.table({names[role]: few[role] for role in few.column_names})
    return _fit_in_memory(nw.from_native(table), replace(request, positive=None), method, base_rate)


def _fit_classes(native: object, request: Request, method: Method | None) -> Curve:
    rows = open_rows(native, request, ReadOptions())
    assert isinstance(rows.classes, ClassColumns)
    sums = daily_sums(rows.parts(), rows.columns)
    if not (labels := round(sums.by_class()[..., Moment.ROWS].sum())):
        raise none_left(" or ".join(sums.skipped) or NO_SCORE)
    if isinstance(as_frame(native), nw.DataFrame):
        table = pa.concat_tables(collect(part.filter(is_used(part))) for part in rows.parts())
    else:
        # Sorted, because the folds depend on the order, and an engine's order varies.
        table, _ = rows.sample(share_to_draw(labels))
        table = table.sort_by([(name, "ascending") for name in (*request.class_roles, "label_class")])
    indexes = table["label_class"].to_numpy().astype(np.int64)
    if len(np.unique(indexes[indexes >= 0])) < 2:
        raise InvalidInput(
            f"Column {rows.columns['target']!r} must hold two or more of the classes among the rows that "
            "have scores."
        )
    scores = np.column_stack([table[role].to_numpy() for role in request.class_roles])
    weights = table["weight"].to_numpy() if "weight" in rows.columns else None
    return class_calibrator_for(rows.classes.names, scores, indexes, weights, method=method)


def _one_class(target: str) -> InvalidInput:
    return InvalidInput(f"Column {target!r} must hold both classes among the rows that have a score.")
