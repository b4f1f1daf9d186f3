"""What all charts share. A figure is Plotly's JSON, so Plotly's Python modules are never loaded.

Plotly reads tags and %{templates} in any string, so no user's text ever goes into a figure: only numbers,
dates and our own words. A colour is a CSS variable, which the page's script resolves for light or dark.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

Json = dict[str, Any]
Colour = Literal["observed", "predicted", "fitted", "alarm", "episode", "band", "bar", "ink", "muted", "rule"]
Mark = Literal["line", "dash", "dot", "point", "area"]

_DASHES = {"line": "solid", "dash": "6px,4px", "dot": "2px,3px"}
_MARKED_POINTS = 40  # a short series gets markers, since a line through one point is invisible


class Key(NamedTuple):
    """A legend's entry. Legends are HTML, which wraps on a phone where Plotly's would cover the plot."""

    label: str
    colour: Colour
    mark: Mark = "line"


@dataclass(frozen=True)
class Chart:
    keys: Sequence[Key]
    data: list[Json]
    layout: Json


def paint(colour: Colour) -> str:
    return f"var(--{colour})"


def stroke(key: Key, width: float = 2) -> Json:
    return {"color": paint(key.colour), "width": width, "dash": _DASHES.get(key.mark, "solid")}


def series(key: Key, x: Sequence[Any], y: Sequence[float | None], hover: Sequence[str], **more: Any) -> Json:
    drawn = sum(value is not None for value in y)
    marked = drawn == 1 or (drawn <= _MARKED_POINTS and key.mark == "line")
    return {
        "type": "scatter",
        "name": key.label,
        "x": list(x),
        "y": list(y),
        "mode": "lines+markers" if marked else "lines",
        "line": stroke(key),
        "marker": {"color": paint(key.colour), "size": 5},
        "hovertext": list(hover),
        "hoverinfo": "text",
        **more,
    }


def axis(title: str | None = None, **more: Any) -> Json:
    return {
        "title": {"text": title, "standoff": 10, "font": {"size": 12}},
        "gridcolor": "var(--grid)",
        "linecolor": paint("rule"),
        "zeroline": False,
        "fixedrange": True,  # or a finger on a chart would zoom it instead of scrolling the page
        "automargin": True,
        "ticklabelstandoff": 5,
        **more,
    }


def vertical_line(x: Any, key: Key) -> Json:
    return {"type": "line", "x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1, "line": stroke(key, 1.25)}
