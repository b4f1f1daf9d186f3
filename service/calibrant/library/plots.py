"""A chart as a Plotly figure, which the user of a notebook can zoom, restyle and export."""

import html
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from calibrant.dashboard.charts.axes import Axis
from calibrant.dashboard.charts.figure import Chart, Key, Panel, Series
from calibrant.library.notebook import colours

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

Json = dict[str, Any]

_DASHES = {"dash": "dash", "dot": "dot", "dashdot": "dashdot"}
_SYMBOLS = {"point": "circle", "diamond": "diamond"}


def plotly_figure(chart: Chart) -> "Figure":
    from plotly.graph_objects import Figure

    frames, data, shapes = chart.frames, [], []
    layout: Json = {"template": "plotly_white", "xaxis": _axis(chart.x) | {"anchor": _name(len(frames))}}
    for number, (panel, top, bottom) in reversed(list(enumerate(frames, 1))):
        domain = [1 - edge / frames[-1].bottom for edge in (bottom, top)]
        layout[_name(number).replace("y", "yaxis")] = _axis(panel.y) | {"domain": domain}
        drawn = [each for each in reversed(panel.series) if each.points]
        data += [_trace(each, chart.x, panel.y) | {"yaxis": _name(number)} for each in drawn]
        shapes += _shapes(panel, chart.x, _name(number))
    return Figure({"data": data, "layout": layout | {"shapes": shapes}})


def _name(panel: int) -> str:
    return "y" if panel == 1 else f"y{panel}"


def _value(axis: Axis, value: float) -> Any:
    """Plotly has no scale of log-odds, so such values go in as log-odds."""
    if axis.scale == "time":
        return datetime.fromtimestamp(axis.place(value), UTC)
    return axis.place(value) if axis.scale == "log-odds" else value


def _axis(axis: Axis) -> Json:
    if axis.scale == "time":
        return {"type": "date", "range": [_value(axis, axis.low), _value(axis, axis.high)]}
    return {
        "title": axis.title,
        "type": "log" if axis.scale == "log" else "linear",
        "range": [axis.low, axis.high],
        "tickvals": [_value(axis, tick) for tick in axis.ticks],
        "ticktext": list(axis.ticks.values()),
        "zeroline": False,
    }


def _pen(key: Key) -> Json:
    return {"color": colours()[key.colour], "dash": _DASHES.get(key.mark, "solid")}


def _trace(series: Series, x: Axis, y: Axis) -> Json:
    key, points = series
    trace: Json = {
        "name": key.label,
        "x": [_value(x, point.x) for point in points],
        "y": [_value(y, point.y) for point in points],
        "hovertext": [html.escape(point.note).replace("\n", "<br>") for point in points],
        "hoverinfo": "text",
        "marker": {"color": colours()[key.colour]},
    }
    if key.mark == "bar":
        spans = [[x.place(edge) for edge in point.span or ()] for point in points]
        widths = [0.92 * (right - left) for left, right in spans]
        return trace | {"type": "bar", "x": [sum(span) / 2 for span in spans], "width": widths}
    trace["cliponaxis"] = False
    if key.mark not in _SYMBOLS:
        mode = "lines" if len(points) > 1 else "markers"
        return trace | {"mode": mode, "line": _pen(key), "fill": "tozeroy" if key.mark == "area" else None}
    gaps = [[abs(y.place(end) - y.place(each.y)) for end in each.interval or [each.y] * 2] for each in points]
    trace["marker"] |= {
        "size": [2 * point.radius for point in points],
        "symbol": [_SYMBOLS[key.mark] + "-open" * (not y.holds(point.y)) for point in points],
    }
    error = {"arrayminus": [gap[0] for gap in gaps], "array": [gap[1] for gap in gaps], "width": 0}
    return trace | {"mode": "markers", "error_y": error}


def _shapes(panel: Panel, x: Axis, name: str) -> list[Json]:
    upright = {"yref": f"{name} domain", "y0": 0, "y1": 1}
    shapes: list[Json] = [
        {"type": "rect", "x0": _value(x, start), "x1": _value(x, end), **upright, "name": key.label}
        | {"fillcolor": colours()[key.colour], "opacity": 0.18, "line": {"width": 0}}
        for key, start, end in panel.bands
    ]
    for rule in panel.rules:
        ends: Json = {"xref": "paper", "x0": 0, "x1": 1, "yref": name, "y0": rule.y, "y1": rule.y}
        if rule.x is not None:
            ends = {"x0": _value(x, rule.x), "x1": _value(x, rule.x), **upright}
        shapes.append({"type": "line", "line": _pen(rule.key), "name": rule.key.label, **ends})
    return [
        shape | {"showlegend": shape["name"] not in [each["name"] for each in shapes[:place]]}
        for place, shape in enumerate(shapes)
    ]
