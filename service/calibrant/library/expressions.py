"""A calibrator's formula as an expression that a lazy engine runs itself."""

import sys
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, cast

import narwhals as nw

from calibrant.domain.calibrator import Calibrator as Curve
from calibrant.library.class_columns import total
from calibrant.library.reduction import Part

_LARGEST_LOG_ODDS = 700.0  # e to any more would overflow


class _Piece(NamedTuple):
    """A straight piece of an isotonic curve, which begins at the score `start`."""

    start: float
    width: float
    level: float
    rise: float


def with_copies(rows: Part, columns: Mapping[str, str]) -> Part:
    """Adds each column again as floats, named by its key. Spark would read a dot as a field of a struct."""
    if rows.implementation.is_spark_like():
        native = rows.to_native()
        quoted = {name: native["`" + column.replace("`", "``") + "`"] for name, column in columns.items()}
        rows = cast(Part, nw.from_native(native.withColumns(quoted)))
    else:
        rows = rows.with_columns(nw.col(column).alias(name) for name, column in columns.items())
    return rows.with_columns(nw.col(*columns).cast(nw.Float64).fill_nan(None))


def calibrated_classes(rows: Part, columns: Sequence[str], spare: str, curve: Curve) -> Part:
    """Follows `ClassMap.__call__`. The column `spare` ends as each row's highest probability."""
    classes, shared = curve.classes, nw.col(spare)
    assert classes is not None
    scores, own = [nw.col(column) for column in columns], nw.col(*columns)

    def normalised(rows: Part) -> Part:
        return rows.with_columns(total(scores).alias(spare)).with_columns(own / shared)

    def softmax(rows: Part) -> Part:
        rows = rows.with_columns(nw.max_horizontal(*scores).alias(spare))
        return normalised(rows.with_columns((own - shared).exp()))

    rows = normalised(rows) if curve.bounded else softmax(rows)
    scales, offsets = classes.scales or [1.0] * len(scores), classes.offsets or [0.0] * len(scores)
    terms = (
        (score + (classes.floor or sys.float_info.min)).log() * (scale / classes.temperature) + offset
        for score, scale, offset in zip(scores, scales, offsets, strict=True)
    )
    return softmax(rows.with_columns(terms)).with_columns(nw.max_horizontal(*scores).alias(spare))


def calibrated(rows: Part, column: str, curve: Curve) -> Part:
    """Replaces a column's scores by their probabilities. Each score must be in range, or null."""
    score = nw.col(column)
    if curve.method == "none":
        return rows
    if curve.method != "isotonic":
        return rows.with_columns(_logistic(curve, score).alias(column))
    if rows.implementation.is_spark_like():
        return cast(Part, nw.from_native(_searched_by_spark(_pieces(curve), rows.to_native(), column)))
    # Polars works out every branch of a condition for every row, so a search would save it no work.
    find = _looked_up if rows.implementation.is_polars() else _searched
    return rows.with_columns(nw.when(~score.is_null()).then(find(_pieces(curve), score)).alias(column))


def _logistic(curve: Curve, score: nw.Expr) -> nw.Expr:
    """Follows `Curve.__call__` step by step."""
    if curve.bounded:
        s = score.clip(*map(float, curve.clip))
        log_odds = (s + curve.offset).log() * curve.a - ((curve.offset - s) + 1.0).log() * curve.b + curve.c
    else:
        log_odds = score * curve.a + curve.c
    return 1.0 / ((log_odds * -1.0).clip(upper_bound=_LARGEST_LOG_ODDS).exp() + 1.0)


def _pieces(curve: Curve) -> list[_Piece]:
    """The first and the last are level, and stand for all scores beyond the knots."""
    knots = list(zip(curve.knot_scores, curve.knot_probabilities, strict=True))
    before, after = (_Piece(x, 1.0, y, 0.0) for x, y in (knots[0], knots[-1]))
    return [before, *(_Piece(x, x1 - x, y, y1 - y) for (x, y), (x1, y1) in pairwise(knots)), after]


def _searched(pieces: list[_Piece], score: nw.Expr) -> nw.Expr:
    """A binary search in nested conditions, so that a row takes ten steps among a thousand knots."""
    if len(pieces) == 1:
        start, width, level, rise = pieces[0]
        return (score - start) / width * rise + level if rise else nw.lit(level)
    lower, upper = pieces[: len(pieces) // 2], pieces[len(pieces) // 2 :]
    return nw.when(score < upper[0].start).then(_searched(lower, score)).otherwise(_searched(upper, score))


def _looked_up(pieces: list[_Piece], score: nw.Expr) -> nw.Expr:
    place = score.bin_intervals([piece.start for piece in pieces[1:]], labels=False)
    start, width, level, rise = (
        place.replace_strict(dict(enumerate(values)), return_dtype=nw.Float64)
        for values in zip(*pieces, strict=True)
    )
    return (score - start) / width * rise + level


def _searched_by_spark(pieces: list[_Piece], frame: Any, column: str) -> Any:
    """A binary search in arrays, as SQL. Spark takes too long to build and compile nested conditions."""
    from pyspark.sql.functions import expr

    steps = [2**level for level in reversed(range((len(pieces) - 1).bit_length()))]
    pieces = pieces + pieces[-1:] * (2 * steps[0] - len(pieces))
    start, width, level, rise = (
        f"array({', '.join(f'{float(value)!r}D' for value in values)})"
        for values in zip(*pieces, strict=True)
    )
    search = f"(i, step) -> IF({column} >= {start}[i + step], i + step, i)"
    line = f"i -> ({column} - {start}[i]) / {width}[i] * {rise}[i] + {level}[i]"
    return frame.withColumn(
        column, expr(f"aggregate(array({', '.join(map(str, steps))}), 0, {search}, {line})")
    )
