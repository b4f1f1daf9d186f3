"""Adds rows up where they lie. Each function is one pass, and only its sums leave the engine.

Rows come in *parts*: Narwhals frames with the columns `score` and `label` (1, 0 or null), and perhaps `time`
(microseconds), `weight` and `group`. An engine's frame is one part, and a file is many.
`class_columns` says what the parts of many classes hold besides.
"""

from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from typing import Any, TypeAlias

import narwhals as nw
import numpy as np
import pyarrow as pa
from scipy.special import logit

from calibrant.analysis.check.sums import DailySums
from calibrant.datasets.labelled import NO_SCORE, NO_WEIGHT
from calibrant.domain.arrays import Floats
from calibrant.domain.cells import CELLS, INNER_EDGES
from calibrant.domain.features import LARGEST_NUMBER
from calibrant.domain.tally import LOG_LOSS_CLIP, State
from calibrant.domain.times import DAY
from calibrant.errors import InvalidInput
from calibrant.stats.design import Moment, cell_means, recalibrated
from calibrant.stats.ranking import Ranking, ranking_of

Part: TypeAlias = nw.LazyFrame[Any]

SLICES = 8000  # of the score's range, for the ranks of many rows
_SHORT_TOTAL = 50_000  # rows
_SMALLEST = 1e-300  # keeps the logit of 0 finite
_BELOW_ONE = 1e-17  # and that of 1
_SCORE_REMEDY = (
    "divide percentages by 100, and for margins or log-odds fit a calibrator with calibrant.calibrate"
)
_TIME_RULE = (
    "a time is required: a timestamp, a date, ISO 8601 text or a Unix time, from the year 1700 to 9000. "
    "A local time that a change of clocks skipped or repeated needs its offset"
)
_KEYS = ("day", "cell", "state")
_MOMENTS = [moment.name.lower() for moment in Moment]
# Without weights the engine is spared these sums. Only sampling weights have a use for the last.
_UNWEIGHTED = dict.fromkeys(("weight", "squared_weight", "squared_residual"), "rows")
_score, _label, _weight = nw.col("score"), nw.col("label"), nw.col("weight")


class _Unused(IntEnum):
    """The states, after a tally's, of rows that add to no figure."""

    NO_SCORE = 4
    NO_WEIGHT = 5
    BAD_SCORE = 6
    BAD_WEIGHT = 7
    BAD_TIME = 8


def as_part(native: Any) -> Part:
    part: Part = nw.from_native(native).lazy()
    return part


def collect(part: Part) -> pa.Table:
    # Polars would otherwise hold whole columns in memory.
    options: dict[str, Any] = {"engine": "streaming"} if part.implementation.is_polars() else {}
    return part.collect(**options).to_arrow()


def steps(value: nw.Expr, edges: Sequence[float], levels: Sequence[float]) -> nw.Expr:
    """A step function, closed on the right, as a binary search. There is one level more than edges."""
    if not edges:
        return nw.lit(levels[0], nw.Int64)
    half = len(edges) // 2
    below, above = (
        steps(value, edges[:half], levels[: half + 1]),
        steps(value, edges[half + 1 :], levels[half + 1 :]),
    )
    return nw.when(value <= edges[half]).then(below).otherwise(above)


def _cell(part: Part) -> nw.Expr:
    if part.implementation.is_polars() or part.implementation.is_pyarrow():
        # These two would work out every branch of a search for every row.
        return _score.bin_intervals(INNER_EDGES.tolist(), labels=False, right_closed=True)
    return steps(_score, INNER_EDGES.tolist(), range(CELLS))


def has(part: Part, column: str) -> bool:
    return column in part.collect_schema()


def is_used(part: Part) -> nw.Expr:
    """Whether a row adds to the figures."""
    # An engine moves a filter before the columns that it reads, and would work out the top class many times.
    score, label = (
        (nw.col("class_0"), nw.col("label_class")) if has(part, "label_class") else (_score, _label)
    )
    used = ~score.is_null() & ~label.is_null()
    return used & (_weight.fill_null(0.0) > 0) if has(part, "weight") else used


def _weights(part: Part) -> nw.Expr:
    return _weight if has(part, "weight") else nw.lit(1.0, nw.Float64)


def add_up(part: Part, keys: Sequence[str]) -> Part:
    """Groups by `keys`. Columns are summed, but `first_*` keeps its least value and `last_*` its greatest."""
    columns = [name for name in part.collect_schema().names() if name not in keys]
    ways = {"first": nw.Expr.min, "last": nw.Expr.max}
    return part.group_by(*keys).agg(
        *(ways.get(name.split("_")[0], nw.Expr.sum)(nw.col(name)) for name in columns)
    )


def _total(parts: Iterable[Part], keys: Sequence[str]) -> pa.Table:
    """Adds up all parts. The result is sorted, so that it does not depend on the engine's order."""

    def merged(tables: list[pa.Table]) -> pa.Table:
        whole = pa.concat_tables(tables, promote_options="permissive")
        return collect(add_up(as_part(whole), keys)) if len(tables) > 1 else whole

    held: list[pa.Table] = []
    for part in parts:
        held.append(collect(add_up(part, keys)))
        # Merging a long total with each short part would cost more than the parts do.
        if len(held[0]) <= max(_SHORT_TOTAL, sum(map(len, held[1:]))):
            held = [merged(held)]
    return merged(held).sort_by([(key, "ascending") for key in keys])


def _floats(table: pa.Table, name: str) -> Floats:
    return np.asarray(table[name].to_numpy(), np.float64)


def daily_sums(parts: Iterable[Part], names: dict[str, str]) -> DailySums:
    """Returns the sums by UTC day, score cell and state. Errors call each column by its entry in `names`."""
    return _daily(_total(map(_summands, parts), _KEYS), names)


def daily_sums_by_stream(parts: Iterable[Part]) -> Iterator[DailySums]:
    """Returns the sums for each value of the column `stream`, in order. The rows have been checked."""
    total = _total(map(_summands, parts), ["stream", *_KEYS])
    streams = total["stream"].to_numpy()
    return (_daily(total.filter(streams == each), {}) for each in np.unique(streams))


def _daily(total: pa.Table, names: dict[str, str]) -> DailySums:
    states, rows = total["state"].to_numpy().astype(np.int64), _floats(total, "rows")
    count = np.bincount(states, rows, max(_Unused) + 1).astype(np.int64)
    for state, column, rule in (
        (_Unused.BAD_SCORE, "score", f"a probability lies from 0 to 1; {_SCORE_REMEDY}"),
        (_Unused.BAD_WEIGHT, "weight", "a weight must be a finite number, and not missing or negative"),
        (_Unused.BAD_TIME, "time", _TIME_RULE),
    ):
        if count[state]:
            raise InvalidInput(f"Column {names[column]!r}, in {count[state]:,} of its rows: {rule}.")
    skipped = {NO_SCORE: int(count[_Unused.NO_SCORE]), NO_WEIGHT: int(count[_Unused.NO_WEIGHT])}
    kept = states <= State.POSITIVE
    total = total.filter(kept)
    moments = [_floats(total, name if name in total.column_names else _UNWEIGHTED[name]) for name in _MOMENTS]
    span = None
    if len(total) and "first_time" in total.column_names:
        span = int(total["first_time"].to_numpy().min()), int(total["last_time"].to_numpy().max())
    return DailySums(
        days=total["day"].to_numpy().astype(np.int64) * DAY,
        cells=total["cell"].to_numpy().astype(np.int64),
        states=states[kept],
        moments=np.stack(moments, axis=-1),
        span=span,
        skipped={reason: rows for reason, rows in skipped.items() if rows},
    )


def _summands(part: Part) -> Part:
    timed, weighted = has(part, "time"), has(part, "weight")
    rules = [(_score.is_null(), _Unused.NO_SCORE), ((_score < 0) | (_score > 1), _Unused.BAD_SCORE)]
    if weighted:
        is_bad = _weight.is_null() | (_weight < 0) | (_weight > LARGEST_NUMBER)
        rules += [
            (~_label.is_null() & is_bad, _Unused.BAD_WEIGHT),
            (~_label.is_null() & (_weight == 0), _Unused.NO_WEIGHT),
        ]
    if timed:
        rules.append((nw.col("time").is_null(), _Unused.BAD_TIME))
    state = (_label + int(State.NEGATIVE)).fill_null(int(State.UNLABELLED)).cast(nw.Int8)
    for broken, unused in reversed(rules):
        state = nw.when(broken).then(nw.lit(int(unused), nw.Int8)).otherwise(state)

    # As a column, since an SQL engine would work an expression out again wherever it is used.
    likelihood = nw.when(_label == 1).then(_score).otherwise(1 - _score)
    part = part.with_columns(clipped=likelihood.clip(LOG_LOSS_CLIP, 1 - LOG_LOSS_CLIP))
    loss = nw.col("clipped").log() * -1.0
    sums = {"probability": _score, "square": _score * _score, "log_loss": loss}
    if weighted:
        weight = nw.when(_label.is_null()).then(nw.lit(1.0, nw.Float64)).otherwise(_weight)
        residual = weight * (1 - likelihood)
        sums = {name: weight * each for name, each in sums.items()}
        sums |= {"weight": weight, "squared_weight": weight * weight, "squared_residual": residual * residual}
    if timed:
        sums |= {"first_time": nw.col("time"), "last_time": nw.col("time")}
    day = (
        (nw.col("time").cast(nw.Float64) / float(DAY)).floor().cast(nw.Int32)
        if timed
        else nw.lit(0, nw.Int32)
    )
    if has(part, "stream"):
        sums["stream"] = nw.col("stream")
    return part.select(day=day, cell=_cell(part).cast(nw.Int8), state=state, rows=nw.lit(1, nw.Int64), **sums)


def ranking(parts: Iterable[Part], sample: Floats | None) -> Ranking:
    """With no `sample` of the scores, the ranks are exact, and a row comes back for each distinct score.

    With one, all rows are added up in `SLICES` slices of the log-odds, which are narrowest where the sample's
    scores lie thickest. The only error is that scores in one slice count as tied.
    """
    place = _score
    if sample is not None:
        low, middle, high = np.quantile(
            logit(np.unique(sample).clip(_SMALLEST, 1 - 1e-16)), [0.25, 0.5, 0.75]
        )
        log_odds = ((_score + _SMALLEST) / (1 - _score + _BELOW_ONE)).log()
        place = (log_odds - float(middle)) / (float(high - low) or 1.0)

    def summands(part: Part) -> Part:
        part = part.filter(is_used(part)).with_columns(place=place, weight=_weights(part))
        key = nw.col("place")
        return part.select(
            place=key if sample is None else (key / (key.abs() + 1) * (SLICES / 2)).floor().cast(nw.Int32),
            positives=_weight * _label,
            negatives=_weight * (1 - _label),
            expected=_weight * _score,
        )

    total = _total(map(summands, parts), ["place"])
    sides = _floats(total, "negatives"), _floats(total, "positives")
    scores = _floats(total, "place") if sample is None else _floats(total, "expected") / np.add(*sides)
    weights, labels = np.concatenate(sides), np.repeat([False, True], len(total))
    return ranking_of(np.tile(scores, 2)[weights > 0], labels[weights > 0], weights[weights > 0])


def group_sums(part: Part, moments: Floats) -> Part:
    """Returns a row for each group of the part: its residuals' sums, and the range of its rows' values.

    The residuals are those left after recalibrating by the `moments` of all rows, as in `design_effect`.
    """
    values = _values(part)
    part = part.filter(is_used(part)).with_columns(cell=_cell(part).cast(nw.Int32), weight=_weights(part))
    residual = _weight * _residual(moments)
    ranges = {f"{end}_{name}": nw.col(name) for name in values for end in ("first", "last")}
    part = part.with_columns(residual=residual)
    square = nw.col("residual") * nw.col("residual")
    return add_up(
        part.select("group", "residual", square=square, rows=nw.lit(1, nw.Int64), **ranges), ["group"]
    )


def _values(part: Part) -> list[str]:
    """Returns the columns in which a copy equals its row."""
    return [*(name for name in part.collect_schema() if name not in ("time", "weight", "group")), "weight"]


def _ranged(groups: Part) -> list[str]:
    return [name.removeprefix("first_") for name in groups.collect_schema() if name.startswith("first_")]


def _residual(moments: Floats) -> nw.Expr:
    """A label less its recalibrated score, which is a straight line within each cell."""
    cells = np.nonzero(moments[..., Moment.WEIGHT])[0]
    scores, labels, weights = cell_means(moments)
    rates = recalibrated(cells.astype(np.float64), labels, weights)
    # One class, or a perfect split, shows nothing of how rows go together.
    if np.abs(labels - rates).max() < 1e-9:
        return nw.lit(1.0, nw.Float64)
    used, first, place = np.unique(cells, return_index=True, return_inverse=True)
    means, rates = np.bincount(place, weights * scores) / np.bincount(place, weights), rates[first]
    slopes = np.gradient(rates) / np.gradient(means) if len(used) > 1 else np.zeros(1)
    level, slope = (
        nw.col("cell").replace_strict(used.tolist(), each.tolist(), default=0.0, return_dtype=nw.Float64)
        for each in (rates - slopes * means, slopes)
    )
    return _label - level - slope * _score


def compare_groups(groups: Iterable[Part]) -> tuple[float, int]:
    """Returns the design effect (Kish 1965), and the number of copies if each group only repeats one row.

    Each group's sums must lie in one part. A row whose `group` is null is a group of its own.
    """
    alone, residual = nw.col("group").is_null(), nw.col("residual")

    def totals(part: Part) -> list[float]:
        differs = nw.any_horizontal(
            *(nw.col(f"first_{name}") != nw.col(f"last_{name}") for name in _ranged(part)), ignore_nulls=True
        )
        terms = part.select(
            together=nw.when(alone).then(nw.col("square")).otherwise(residual * residual),
            apart=nw.col("square"),
            copies=nw.when(alone).then(0).otherwise(nw.col("rows") - 1),
            differing=(~alone & differs).cast(nw.Int64),
        )
        sums = collect(terms.select(nw.all().sum().cast(nw.Float64)))
        return [_floats(sums, name)[0] for name in sums.column_names]

    together, apart, copies, differing = np.sum([totals(part) for part in groups], axis=0)
    return max(float(together / apart), 1.0), 0 if differing else round(copies)


def without_copies(parts: Iterable[Part], groups: Iterable[Part]) -> Iterable[Part]:
    """Returns a row for each of the `groups`, and the rows of `parts` that are in none."""
    for part in parts:
        ungrouped = part.filter(nw.col("group").is_null() | ~is_used(part))
        yield ungrouped.with_columns(weight=_weights(part)).select(_values(part))
    for part in groups:
        firsts = {name: nw.col(f"first_{name}") for name in _ranged(part)}
        yield part.filter(~nw.col("group").is_null()).select(**firsts)
