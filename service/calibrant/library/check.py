"""`calibrant.check`."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from calibrant.datafiles.memory import table_of
from calibrant.datafiles.options import ReadOptions
from calibrant.domain.model import Policy
from calibrant.errors import InvalidInput
from calibrant.library.audit import Request, Rows, audit
from calibrant.library.chunks import ChunkedRows
from calibrant.library.frames import (
    NO_ROWS,
    FrameColumns,
    as_array,
    as_columns,
    as_frame,
    in_library_words,
    listed_names,
    table_of_arrays,
)
from calibrant.library.lazy import EngineRows
from calibrant.library.report import Report
from calibrant.values.labels import label_text


def check(
    frame: object = None,
    *,
    score: object,
    target: object,
    time: object = None,
    weight: object = None,
    group: object = None,
    positive: str | float | bool | None = None,
    classes: Iterable[object] | None = None,
    tolerance: float = Policy().tolerance,
    timezone: str | None = None,
) -> Report:
    """Says whether probabilities are calibrated, as the command `calibrant check` does for a file.

    Args:
        frame: A pandas, Polars, DuckDB, PySpark or PyArrow frame, whose columns the next five arguments name.
            Without one, each of those is an array, a list or a Series.
        score: The probability of the positive class. A row without one is skipped. For many classes, a list
            of columns or a 2-D array, with a probability or a logit for each class.
        target: The outcome, as booleans, numbers or words. A row without one counts as not yet labelled.
        time: When each row was scored; the verdict then says when.
        weight: How many cases each row stands for. "none" says that no column holds weights.
        group: Whose rows belong together, such as a customer's id. By default repeated ids and repeated cases
            are looked for; "none" takes every row as independent.
        positive: The positive class, unless it is 1, true or yes. Any others are negatives.
        classes: The class of each score column, unless their names or their numbers from 0 tell.
        tolerance: The factor by which the true odds may differ from the stated ones.
        timezone: The IANA zone of times that have no offset; UTC by default. The report's days are UTC days.

    Raises:
        InvalidInput: The message names the column or the argument at fault.
    """
    given = {"score": score, "target": target, "time": time, "weight": weight, "group": group}
    with in_library_words():
        frame, request = frame_and_request(frame, given, positive, tolerance, classes)
        return Report.of(audit(open_rows(frame, request, ReadOptions(timezone)), request))


def frame_and_request(
    frame: object,
    given: dict[str, object],
    positive: object,
    tolerance: float = Policy().tolerance,
    classes: Iterable[object] | None = None,
) -> tuple[object, Request]:
    """`given` has a column's name or an array for each role. Arrays are made into a frame."""
    names = {
        role: None if value is None else str(value) if _is_name(value) else role
        for role, value in given.items()
    }
    arrays = {role: value for role, value in given.items() if value is not None and not _is_name(value)}
    if (many := class_scores(frame, given["score"], classes)) is not None:
        del arrays["score"]
        arrays = arrays if isinstance(many, tuple) else many | arrays
    if frame is not None and arrays:
        as_frame(frame)
        raise InvalidInput(f"With a frame, `{next(iter(arrays))}=` must be the name of one of its columns.")
    if frame is None:
        for role, value in given.items():
            if _is_name(value) and (role not in ("weight", "group") or value != "none"):
                raise InvalidInput(f"`{role}=` names a column, so give the frame too, or give an array.")
        frame = table_of_arrays(arrays)
    return frame, Request(
        str(names["score"]) if many is None else tuple(many),
        str(names["target"]),
        names["time"],
        names["weight"],
        names["group"],
        None if positive is None else _class_name(positive),
        tolerance,
        () if classes is None else tuple(map(_class_name, classes)),
    )


def class_scores(frame: object, score: object, classes: object) -> tuple[str, ...] | dict[str, Any] | None:
    """Returns the columns of many classes: a frame's by name, or else arrays. None means a single column."""
    if frame is not None:
        return listed_names(score)
    columns = as_columns(score)
    # Two bare columns are a two-class model's predict_proba, and `as_array` says what to do with them.
    if columns is None or (len(columns) <= 2 and classes is None):
        return None
    return {f"score {name}": column for name, column in columns.items()}


def open_rows(native: object, request: Request, options: ReadOptions) -> Rows:
    """A frame that Python holds is read by a file's rules. The other engines keep their rows."""
    frame = as_frame(native)
    labels = (
        {str(name): name for name in frame.to_native().columns}
        if frame.implementation.is_pandas()
        else {name: name for name in frame.collect_schema()}
    )
    header = FrameColumns(labels)
    if not (frame.implementation.is_pandas() or frame.implementation.is_pyarrow()):
        return EngineRows(frame, header, request, options.zone())
    wanted, held = [*request.columns(header).values(), *request.others(header)], frame.to_native()
    cells = pa.table({name: as_array(held[labels[name]], name) for name in wanted})
    if not len(cells):
        raise InvalidInput(NO_ROWS)
    table = table_of(dict(zip(cells.column_names, cells.columns, strict=True)), options)
    return ChunkedRows(lambda: table.chunks(request.part_rows), header, request)


def _is_name(value: object) -> bool:
    """pandas may name its columns with numbers."""
    return isinstance(value, str | int)


def _class_name(positive: object) -> str:
    value = positive.item() if isinstance(positive, np.generic) else positive
    return label_text(value) if isinstance(value, str | int | float) else str(value)
