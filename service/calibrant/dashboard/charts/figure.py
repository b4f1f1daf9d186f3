"""What a chart is made of, in the data's own values. `templates/parts/svg.html` draws it.

Heights are pixels and widths are percentages. So a chart fills a phone, a screen or a sheet of paper with
no script, and its text keeps its size.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

from calibrant.dashboard.charts.axes import CHARACTER_WIDTH, Axis

Colour = Literal["observed", "predicted", "fitted", "alarm", "bar", "ink", "muted"]
Mark = Literal["line", "dash", "dot", "dashdot", "point", "diamond", "bar", "area"]
Table = list[list[str]]  # the first row is the header

_ABOVE_PANEL = 28  # room for a panel's title and the labels of its rules
_BETWEEN_PANELS = 10
_BELOW_PANELS = 24
_TITLE_HEIGHT = 18


class Key(NamedTuple):
    """A legend's entry. The keys of a panel have different marks, so that none is told by colour alone."""

    label: str
    colour: Colour
    mark: Mark = "line"


class Point(NamedTuple):
    x: float
    y: float
    note: str = ""  # the lines that hovering shows
    interval: tuple[float, float] | None = None  # of y
    span: tuple[float, float] | None = None  # of x, which a bar needs
    radius: float = 4


class Series(NamedTuple):
    """Drawn as its key's mark says: as a line, as points, as bars, or as the area under a line."""

    key: Key
    points: Sequence[Point]


class Rule(NamedTuple):
    """A line across a panel: upright at `x`, or level at `y`."""

    key: Key
    x: float | None = None
    y: float | None = None
    label: str = ""


class Band(NamedTuple):
    """A shaded stretch of the horizontal axis."""

    key: Key
    start: float
    end: float


class Panel(NamedTuple):
    y: Axis
    series: Sequence[Series]
    rules: Sequence[Rule] = ()
    bands: Sequence[Band] = ()
    height: int = 190


class Frame(NamedTuple):
    """A panel in its place, in pixels from the chart's top."""

    panel: Panel
    top: int
    bottom: int

    def at(self, y: float) -> float:
        return round(self.bottom - self.panel.y.share(y) * self.panel.height, 1)


@dataclass(frozen=True)
class Chart:
    """Panels, one above another, on one horizontal axis."""

    x: Axis
    panels: Sequence[Panel]
    table: Table | None = None  # the same figures, for a keyboard, a finger and a screen reader
    finding: str = ""  # what the chart shows, in a sentence or two

    @property
    def keys(self) -> list[Key]:
        keys = [each.key for panel in self.panels for each in panel.series if each.points]
        keys += [each.key for panel in self.panels for each in panel.rules]
        keys += [each.key for panel in self.panels for each in panel.bands]
        return list(dict.fromkeys(keys))

    @property
    def frames(self) -> list[Frame]:
        frames, top = [], _ABOVE_PANEL
        for panel in self.panels:
            frames.append(Frame(panel, top, top + panel.height))
            top += panel.height + _BETWEEN_PANELS + _ABOVE_PANEL
        return frames

    @property
    def height(self) -> int:
        return self.frames[-1].bottom + _BELOW_PANELS + _TITLE_HEIGHT * bool(self.x.title)

    @property
    def margin(self) -> int:
        """Returns the pixels that the vertical axes' labels need."""
        longest = max(len(text) for panel in self.panels for text in panel.y.ticks.values())
        return CHARACTER_WIDTH * max(longest, 4) + 12

    def across(self, x: float) -> float:
        """Returns a position as a percentage of the width."""
        return round(100 * self.x.share(x), 2)

    @property
    def notes(self) -> list[tuple[float, float, str]]:
        """Returns the left edge, width and text of upright strips, each with its points' notes."""
        lines: dict[float, list[str]] = {}
        for point in (point for panel in self.panels for each in panel.series for point in each.points):
            if point.note:
                lines.setdefault(self.across(point.x), []).extend(point.note.splitlines())
        places = sorted(lines)
        edges = [0, *(round((left + right) / 2, 2) for left, right in pairwise(places)), 100]
        return [
            (left, round(right - left, 2), "\n".join(dict.fromkeys(lines[place])))
            for place, (left, right) in zip(places, pairwise(edges), strict=False)
        ]


def table_of(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    """Leaves out the columns that are blank in every row."""
    body = list(rows)
    used = [place for place in range(len(header)) if any(row[place] for row in body)]
    return [[row[place] for place in used] for row in (header, *body)]


def heights(lines: Iterable[Series]) -> list[float]:
    return [point.y for line in lines for point in line.points]
