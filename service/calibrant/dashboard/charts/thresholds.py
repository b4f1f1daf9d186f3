"""The chart of what each threshold costs, above a panel of how many cases it flags."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from calibrant.dashboard import formats
from calibrant.dashboard.charts.figure import (
    Chart,
    Json,
    Key,
    Scale,
    axis,
    is_lopsided,
    series,
    vertical_line,
)
from calibrant.dashboard.charts.reliability import THRESHOLD
from calibrant.schemas.fitting import RunMetrics
from calibrant.schemas.thresholds import Thresholds

Values = Sequence[float | None]

_FLAGGED = Key("Flagged", "fitted")
# Past these shares flagged, every threshold does much the same, and the curves are flat.
_NEARLY_ALL, _NEARLY_NONE = 0.999, 0.0005


class Panel(NamedTuple):
    """Lines that share a vertical axis, with one value for each threshold."""

    title: str
    lines: Mapping[Key, Values]
    write: Callable[[float | None], str] = formats.number
    tick_format: str = ",~r"


def served_threshold_chart(report: Thresholds, mean_probability: float | None) -> Chart | None:
    if not report.counts.predictions:
        return None
    rows = report.thresholds
    if report.current.expected.cost_per_case is not None:
        realised = [row.realised.cost_per_case if row.realised else None for row in rows]
        lines: dict[Key, Values] = {
            Key("Realised cost", "observed"): realised,
            Key("Expected cost", "predicted", "dash"): [row.expected.cost_per_case for row in rows],
        }
        errors = Panel("Cost per case", lines)
    else:
        # One line never mixes the two kinds, so both are expected unless the labels give both.
        is_realised = report.reason is None
        found = [row.realised if is_realised else row.expected for row in rows]
        lines = {
            Key("Precision", "observed"): [each.precision if each else None for each in found],
            Key("Recall", "predicted", "dash"): [each.recall if each else None for each in found],
        }
        errors = Panel("Realised" if is_realised else "Expected", lines, formats.percent, "~%")
    return _chart(
        [row.threshold for row in rows],
        [row.flag_rate or 0 for row in rows],
        errors,
        Panel("Flagged a day", {_FLAGGED: [row.flagged_per_day for row in rows]}, tick_format="~s"),
        chosen=report.current.threshold,
        mean_probability=mean_probability,
    )


def fitted_threshold_chart(report: RunMetrics) -> Chart | None:
    points, rows = report.sweep, report.data.rows
    if not points:
        return None
    if points[0].expected_cost is not None:
        costs = [point.expected_cost and point.expected_cost / rows for point in points]
        errors = Panel("Cost per case", {Key("Cost", "observed"): costs})
    else:
        lines: dict[Key, Values] = {
            Key("False positives", "observed"): [point.false_positives for point in points],
            Key("False negatives", "predicted", "dash"): [point.false_negatives for point in points],
        }
        errors = Panel("Errors", lines, formats.count, "~s")
    flag_rates = [point.flag_rate for point in points]
    return _chart(
        [point.threshold for point in points],
        flag_rates,
        errors,
        Panel("Share flagged", {_FLAGGED: flag_rates}, formats.percent, "~%"),
        chosen=report.threshold.threshold,
        mean_probability=report.data.base_rate,
    )


def _chart(
    thresholds: Sequence[float],
    flag_rates: Sequence[float],
    upper: Panel,
    lower: Panel,
    *,
    chosen: float,
    mean_probability: float | None,
) -> Chart:
    pairs = list(zip(thresholds, flag_rates, strict=True))
    first = max((at for at, rate in pairs if rate >= _NEARLY_ALL and at <= chosen), default=thresholds[0])
    last = min((at for at, rate in pairs if rate <= _NEARLY_NONE and at >= chosen), default=thresholds[-1])
    kept = slice(thresholds.index(first), thresholds.index(last) + 1)
    x = Scale.covering([first, last, chosen], in_log_odds=is_lopsided(mean_probability), margin=0.1)
    places = [x.place(at) for at in thresholds[kept]]
    keys: list[Key] = []
    data: list[Json] = []
    for panel, y_axis in ((upper, "y"), (lower, "y2")):
        for key, values in panel.lines.items():
            if any(value is not None for value in values[kept]):
                hover = [
                    f"Threshold {formats.percent(at)}<br>{key.label} {panel.write(value)}"
                    for at, value in zip(thresholds[kept], values[kept], strict=True)
                ]
                keys.append(key)
                data.append(series(key, places, values[kept], hover, mode="lines", yaxis=y_axis))
    layout = {
        "xaxis": x.axis("Threshold") | {"anchor": "y2"},
        "yaxis": axis(upper.title, domain=[0.43, 1], rangemode="tozero", tickformat=upper.tick_format),
        "yaxis2": axis(lower.title, domain=[0, 0.35], rangemode="tozero", tickformat=lower.tick_format),
        "shapes": [vertical_line(x.place(chosen), THRESHOLD)],
    }
    return Chart([*keys, THRESHOLD._replace(label=f"Threshold, {formats.percent(chosen)}")], data, layout)
