"""A backtest's charts and its table."""

import math
from collections.abc import Sequence
from itertools import accumulate

from calibrant.dashboard import formats
from calibrant.dashboard.charts.figure import Chart, Json, Key, axis, series
from calibrant.schemas.tracking import BacktestDay, BacktestSummary

_OBSERVED = Key("Observed", "muted")
_NEVER = Key("Never", "fitted", "dot")
_TRACKING = Key("Tracking", "observed")
_WEEKLY = Key("Weekly refit", "predicted", "dash")
_MOST_POINTS = 60  # single days are too noisy to read over a long history


def strategy_table(report: BacktestSummary) -> list[list[str]]:
    """Returns the header and a row for each strategy. Costs and flags appear only if there was a rule."""
    rows = [["Strategy", "Log loss", "Change", "Brier", "ECE", "Cost/case", "Flags", "Versions"]]
    for key, each in ((_NEVER, report.never), (_TRACKING, report.tracking), (_WEEKLY, report.weekly_refit)):
        rows.append(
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
        )
    used = [place for place, cell in enumerate(rows[-1]) if cell]
    return [[row[place] for place in used] for row in rows]


def rates_chart(days: Sequence[BacktestDay]) -> Chart:
    labelled = [day for day in days if day.labelled]
    length = math.ceil(((labelled[-1].start - labelled[0].start).days + 1) / _MOST_POINTS)
    periods: dict[int, list[BacktestDay]] = {}
    for day in labelled:
        periods.setdefault((day.start - labelled[0].start).days // length, []).append(day)
    middles = [period[len(period) // 2] for period in periods.values()]
    lines = {_OBSERVED: "observed", _NEVER: "never", _WEEKLY: "weekly_refit", _TRACKING: "tracking"}
    data = []
    for key, name in lines.items():
        rates = [
            sum(getattr(day, name) * day.labelled for day in period) / sum(day.labelled for day in period)
            for period in periods.values()
        ]
        data.append(_line(key, middles, rates, [formats.percent(rate) for rate in rates]))
    return Chart(list(lines), data, _layout(axis(rangemode="tozero", tickformat="~%")))


def savings_chart(days: Sequence[BacktestDay]) -> Chart:
    """Shows the log loss saved so far, so that a falling line marks a time when a strategy did harm."""
    lines = {
        _WEEKLY: list(accumulate(day.weekly_refit_saved for day in days)),
        _TRACKING: list(accumulate(day.tracking_saved for day in days)),
    }
    data = [_line(key, days, saved, [f"{each:,.1f}" for each in saved]) for key, saved in lines.items()]
    return Chart(list(lines), data, _layout(axis(rangemode="tozero", tickformat=",~f")))


def _line(key: Key, days: Sequence[BacktestDay], values: Sequence[float], texts: Sequence[str]) -> Json:
    hover = [f"{formats.day(day.start)}<br>{key.label} {text}" for day, text in zip(days, texts, strict=True)]
    return series(key, [f"{day.start:%Y-%m-%d}" for day in days], values, hover)


def _layout(y_axis: Json) -> Json:
    x_axis = axis(type="date", showgrid=False, showline=True, tickangle=0)
    return {"xaxis": x_axis, "yaxis": y_axis | {"nticks": 6}}
