"""What all charts share. A figure is Plotly's JSON, so Plotly's Python modules are never loaded.

Plotly reads tags and %{templates} in any string, so no user's text ever goes into a figure: only numbers,
dates and our own words. A colour is a CSS variable, which the page's script resolves for light or dark.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from calibrant.dashboard.formats import brief

Json = dict[str, Any]
Colour = Literal["observed", "predicted", "fitted", "alarm", "episode", "band", "bar", "ink", "muted", "rule"]
Mark = Literal["line", "dash", "dot", "point", "area"]

_DASHES = {"line": "solid", "dash": "6px,4px", "dot": "2px,3px"}
_MARKED_POINTS = 40  # a short series gets markers, since a line through one point is invisible
_LOPSIDED = 0.15  # below this mean, most cases share the first two of 15 equal bins
_FURTHEST = 9.5  # in log-odds, just past the outermost score cells; 0 and 1 themselves have none
_MOST_TICKS = 7  # what fits across a phone
_DECADES = (0.0001, 0.001, 0.01, 0.1)
_FINE_TICKS = (*(step * decade for decade in _DECADES[:-1] for step in (1, 2, 5)), 0.1, 0.25)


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


def is_lopsided(mean_probability: float | None) -> bool:
    return mean_probability is not None and not _LOPSIDED <= mean_probability <= 1 - _LOPSIDED


def _log_odds(probability: float) -> float:
    if not 0 < probability < 1:
        return math.copysign(_FURTHEST, probability - 0.5)
    return max(-_FURTHEST, min(_FURTHEST, math.log(probability / (1 - probability))))


@dataclass(frozen=True)
class Scale:
    """An axis of probabilities: linear, or in log-odds where a linear one would crush them into a corner."""

    in_log_odds: bool
    low: float = 0.0
    high: float = 1.0

    @classmethod
    def covering(cls, probabilities: Iterable[float], *, in_log_odds: bool, margin: float = 0.3) -> "Scale":
        if not in_log_odds:
            return cls(in_log_odds=False)
        places = [_log_odds(each) for each in probabilities]
        # Wide enough to hold two ticks, even when every score is the same.
        margin = max(margin, 1.2 - (max(places) - min(places)) / 2)
        return cls(True, min(places) - margin, max(places) + margin)

    def place(self, probability: float) -> float:
        """Returns a position on the axis. A value off the scale, as 0 is in log-odds, goes on its edge."""
        if not 0 < probability < 1:
            return self.low if probability <= 0 else self.high
        position = _log_odds(probability) if self.in_log_odds else probability
        return round(max(self.low, min(self.high, position)), 5)

    def is_off(self, probability: float) -> bool:
        return self.in_log_odds and not 0 < probability < 1

    def axis(self, title: str) -> Json:
        if not self.in_log_odds:
            return axis(title, range=[-0.02, 1.02], dtick=0.2, tickformat=".0%")
        ticks = self._ticks(_FINE_TICKS)
        if len(ticks) > _MOST_TICKS:
            ticks = self._ticks(_DECADES)
        return axis(
            f"{title} (log-odds scale)",
            range=[self.low, self.high],
            tickvals=[self.place(tick) for tick in ticks],
            ticktext=[f"{brief(100 * tick)}%" for tick in ticks],
        )

    def _ticks(self, lower_half: tuple[float, ...]) -> list[float]:
        mirrored = (*lower_half, 0.5, *(1 - tick for tick in reversed(lower_half)))
        return [tick for tick in mirrored if self.low <= _log_odds(tick) <= self.high]
