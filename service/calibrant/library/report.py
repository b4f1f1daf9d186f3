"""The report that `calibrant.check` returns."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from calibrant.dashboard import formats
from calibrant.dashboard.charts.figure import Chart
from calibrant.dashboard.charts.reliability import Curve, reliability_chart
from calibrant.dashboard.charts.timeline import Timeline
from calibrant.dashboard.pages import render_check
from calibrant.errors import InvalidInput
from calibrant.library.notebook import render_cell
from calibrant.library.plots import plotly_figure
from calibrant.schemas.check import CheckReport

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

ChartName = Literal["reliability", "evidence", "rates", "ece"]


def html_file(path: str | PathLike[str], field: str) -> Path:
    """The ending that it asks for also keeps a slip from overwriting the data."""
    file = Path(path).expanduser()
    if file.suffix.lower() not in (".html", ".htm") or not file.parent.is_dir():
        raise InvalidInput(f"`{field}` must name a .html file in a folder that exists.", value=str(path))
    return file


class Report(CheckReport):
    """Has the fields of `calibrant check --json`, with None for those that only a file has."""

    @classmethod
    def of(cls, report: CheckReport) -> "Report":
        return cls(**dict(report))

    def plot(self, chart: ChartName = "reliability") -> "Figure":
        """Returns one of the report's charts as a Plotly figure. All but the first need times."""
        timeline = Timeline(self.periods, self.episodes)
        charts = {
            "reliability": self._diagram(),
            "evidence": timeline.evidence(self.drift.alarm_at),
            "rates": timeline.rates(),
            "ece": timeline.ece(),
        }
        if chart not in charts:
            raise InvalidInput(f"`chart` must be one of {', '.join(charts)}.", value=chart)
        if (drawn := charts[chart]) is None:
            raise InvalidInput(f"The {chart} chart needs labelled rows with times; check again with `time`.")
        return plotly_figure(drawn)

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the HTML file that `calibrant check --out` writes, which opens with no network."""
        html_file(path, "path").write_text(render_check(self), encoding="utf-8")

    def _diagram(self) -> Chart | None:
        return reliability_chart(Curve(self.bins, self.cells))

    def _repr_html_(self) -> str:
        return render_cell(self, self._diagram())

    def __repr__(self) -> str:
        ece, auc = formats.number(self.metrics.ece), formats.number(self.metrics.roc_auc)
        return f"<Report {self.status}: {self.counts.labelled:,} labelled cases, ECE {ece}, ROC AUC {auc}>"

    def __str__(self) -> str:
        return f"{self!r}\n{self.summary}"
