"""A backtest's charts and its table."""

import math
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from itertools import accumulate

from calibrant.dashboard import formats
from calibrant.dashboard.charts.axes import linear_axis, plain, plain_percent, time_axis
from calibrant.dashboard.charts.figure import Chart, Key, Panel, Point, Series, Table, heights, table_of
from calibrant.schemas.tracking import BacktestDay, BacktestSummary

Periods = Sequence[Sequence[BacktestDay]]

_OBSERVED = Key("Observed", "muted", "dashdot")
_NEVER = Key("Never", "fitted", "dot")
_TRACKING = Key("Tracking", "observed")
_WEEKLY = Key("Weekly refit", "predicted", "dash")
_MOST_POINTS = 60  # single days are too noisy to read over a long history
_DAY = timedelta(days=1)


def strategy_table(report: BacktestSummary) -> Table:
    """Returns the header and a row for each strategy. Costs and flags appear only if there was a rule."""
    strategies = {_NEVER: report.never, _TRACKING: report.tracking, _WEEKLY: report.weekly_refit}
    rows = [
        [
            key.label,
            formats.number(each.log_loss, 4),
            "" if key is _NEVER else f"{each.log_loss_change:+.2%}",
            formats.number(each.brier, 4),
            formats.number(each.ece, 2),
            "" if each.cost_per_case is None else formats.number(each.cost_per_case, 4),
            "" if each.flags is None else formats.count(each.flags),
            formats.count(each.versions),
        ]
        for key, each in strategies.items()
    ]
    return table_of(
        ["Strategy", "Log loss", "Change", "Brier", "ECE", "Cost/case", "Flags", "Versions"], rows
    )


def rates_chart(days: Sequence[BacktestDay]) -> Chart:
    periods = _periods([day for day in days if day.labelled])
    fields = {_OBSERVED: "observed", _NEVER: "never", _WEEKLY: "weekly_refit", _TRACKING: "tracking"}
    rates = {
        key: [
            sum(getattr(day, name) * day.labelled for day in period) / sum(day.labelled for day in period)
            for period in periods
        ]
        for key, name in fields.items()
    }
    return _chart(periods, rates, formats.percent, plain_percent, height=300)


def savings_chart(days: Sequence[BacktestDay]) -> Chart:
    """Shows the log loss saved so far, so that a falling line marks a time when a strategy did harm."""
    periods = _periods(days)
    saved = {
        key: list(accumulate(sum(getattr(day, name) for day in period) for period in periods))
        for key, name in {_TRACKING: "tracking_saved", _WEEKLY: "weekly_refit_saved"}.items()
    }
    return _chart(periods, saved, "{:,.1f}".format, plain, height=190)


def _periods(days: Sequence[BacktestDay]) -> Periods:
    length = math.ceil(((days[-1].start - days[0].start).days + 1) / _MOST_POINTS)
    periods: dict[int, list[BacktestDay]] = {}
    for day in days:
        periods.setdefault((day.start - days[0].start).days // length, []).append(day)
    return list(periods.values())


def _chart(
    periods: Periods,
    values: Mapping[Key, Sequence[float]],
    write: Callable[[float], str],
    write_tick: Callable[[float], str],
    height: int,
) -> Chart:
    spans = [(period[0].start, period[-1].start + _DAY) for period in periods]
    names = [formats.span(*span) for span in spans]
    middles = [(since.timestamp() + until.timestamp()) / 2 for since, until in spans]
    lines = [
        Series(
            key,
            [
                Point(middle, value, f"{name}\n{key.label} {write(value)}")
                for middle, name, value in zip(middles, names, line, strict=True)
            ],
        )
        for key, line in values.items()
    ]
    rows = [[name, *(write(line[place]) for line in values.values())] for place, name in enumerate(names)]
    return Chart(
        time_axis(spans[0][0], spans[-1][1]),
        [Panel(linear_axis("", heights(lines), write_tick), lines, height=height)],
        table_of(["Period", *(key.label for key in values)], rows),
    )
