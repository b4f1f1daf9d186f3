"""The reliability diagram, over a histogram of the same cases."""

from collections.abc import Sequence
from typing import NamedTuple

from calibrant.dashboard.charts.figure import (
    Chart,
    Json,
    Key,
    Scale,
    axis,
    is_lopsided,
    paint,
    series,
    stroke,
    vertical_line,
)
from calibrant.dashboard.formats import count, percent
from calibrant.schemas.reliability import Bin

_OBSERVED = Key("Observed, with 95% interval", "observed", "point")
_PERFECT = Key("Perfect", "muted", "dot")
THRESHOLD = Key("Threshold", "ink", "dash")

_SLIVER = 0.02  # under 1/43, so the fullest of the score cells is always drawn


class Curve(NamedTuple):
    """The same cases in equal bins, and in the score cells, which resolve rates near 0 and 1."""

    bins: Sequence[Bin]
    cells: Sequence[Bin]

    @property
    def is_lopsided(self) -> bool:
        points = _points(self.bins)
        cases = sum(each.bin.count for each in points)
        return is_lopsided(sum(each.bin.count * each.predicted for each in points) / cases if cases else None)

    @property
    def shown(self) -> list[Bin]:
        return [each for each in (self.cells if self.is_lopsided else self.bins) if each.count]


class _Point(NamedTuple):
    predicted: float
    observed: float
    bin: Bin


def _points(bins: Sequence[Bin]) -> list[_Point]:
    return [
        _Point(each.mean_probability, each.observed_rate, each)
        for each in bins
        if each.mean_probability is not None and each.observed_rate is not None
    ]


def reliability_chart(
    curve: Curve, *, other: tuple[str, Curve] | None = None, threshold: float | None = None
) -> Chart | None:
    """Returns the diagram, or None if there is no label. `other` is a named curve to compare with."""
    points, in_log_odds = _points(curve.shown), curve.is_lopsided
    if not points:
        return None
    compared = _points(other[1].cells if in_log_odds else other[1].bins) if other else []
    compared = [each for each in compared if not in_log_odds or 0 < each.observed < 1]
    scores = [edge for each in points for edge in (each.bin.lower, each.bin.upper)]
    scores += [each.predicted for each in compared]
    rates = [each.observed for each in points + compared if 0 < each.observed < 1]
    x = Scale.covering(scores, in_log_odds=in_log_odds, margin=0.1)
    y = Scale.covering(scores + rates, in_log_odds=in_log_odds)

    keys, data = [_OBSERVED], [_histogram(points, x)]
    if other and compared:
        keys.append(Key(other[0], "fitted"))
        data.append(_line(keys[-1], compared, x, y))
    keys.append(_PERFECT)
    shapes = [_diagonal(x)]
    if threshold is not None and x.low < x.place(threshold) < x.high:
        keys.append(THRESHOLD)
        shapes.append(vertical_line(x.place(threshold), THRESHOLD))
    layout = {
        "xaxis": x.axis("Predicted probability") | {"anchor": "y2"},
        "yaxis": y.axis("Observed rate") | {"domain": [0.24, 1]},
        "yaxis2": axis("Cases", domain=[0, 0.17], nticks=3, tickformat="~s"),
        "shapes": shapes,
    }
    cases = sum(each.bin.count for each in points)
    telling = [each for each in points if not (y.is_off(each.observed) and _is_uninformative(each, cases))]
    return Chart(keys, [*data, _observed(telling, x, y)], layout)


def _is_uninformative(point: _Point, cases: int) -> bool:
    """Whether a bin is tiny and agrees with its prediction. Its interval would cross the whole diagram."""
    low, high = point.bin.interval or (0, 1)
    return point.bin.count < _SLIVER * cases and low <= point.predicted <= high


def _diagonal(x: Scale) -> Json:
    ends = {"x0": x.low, "y0": x.low, "x1": x.high, "y1": x.high}
    return {"type": "line", "layer": "below", "line": stroke(_PERFECT, 1.5), **ends}


def _describe(point: _Point) -> str:
    low, high = point.bin.interval or (None, None)
    return (
        f"Predicted {percent(point.predicted)}<br>"
        f"Observed {percent(point.observed)} ({percent(low)} to {percent(high)})<br>"
        f"{count(point.bin.count)} cases"
    )


def _line(key: Key, points: list[_Point], x: Scale, y: Scale) -> Json:
    return series(
        key,
        [x.place(each.predicted) for each in points],
        [y.place(each.observed) for each in points],
        [f"{key.label}<br>{_describe(each)}" for each in points],
    )


def _observed(points: list[_Point], x: Scale, y: Scale) -> Json:
    intervals = [each.bin.interval or (each.observed, each.observed) for each in points]
    heights = [y.place(each.observed) for each in points]
    # A rate of 0 or 1 has no place in log-odds: an arrow on the edge points to it.
    symbols = [
        ("triangle-up" if each.observed else "triangle-down") if y.is_off(each.observed) else "circle"
        for each in points
    ]
    # Larger with more cases, so that the eye does not go to the sparse tails.
    most = max(each.bin.count for each in points)
    sizes = [round(5 + 7 * (each.bin.count / most) ** 0.5, 1) for each in points]
    return series(
        _OBSERVED,
        [x.place(each.predicted) for each in points],
        heights,
        [_describe(each) for each in points],
        mode="markers",
        marker={
            "color": paint("observed"),
            "size": sizes,
            "symbol": symbols,
            "opacity": 1,
            "line": {"width": 0},
        },
        cliponaxis=False,
        error_y={
            "array": [y.place(high) - at for (_, high), at in zip(intervals, heights, strict=True)],
            "arrayminus": [at - y.place(low) for (low, _), at in zip(intervals, heights, strict=True)],
            "color": "var(--interval)",
            "thickness": 1.5,
            "width": 0,
        },
    )


def _histogram(points: list[_Point], x: Scale) -> Json:
    spans = [(x.place(each.bin.lower), x.place(each.bin.upper)) for each in points]
    return {
        "type": "bar",
        "name": "Cases",
        "yaxis": "y2",
        "x": [(left + right) / 2 for left, right in spans],
        "width": [0.92 * (right - left) for left, right in spans],
        "y": [each.bin.count for each in points],
        "marker": {"color": paint("bar"), "line": {"width": 0}},
        "hovertext": [
            f"{count(each.bin.count)} cases from {percent(each.bin.lower)} to {percent(each.bin.upper)}"
            for each in points
        ],
        "hoverinfo": "text",
    }
