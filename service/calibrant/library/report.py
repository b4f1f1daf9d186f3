"""The report that `calibrant.check` returns."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from calibrant.dashboard import formats
from calibrant.dashboard.charts.figure import Chart
from calibrant.dashboard.charts.reliability import Curve, reliability_chart
from calibrant.dashboard.charts.thresholds import accuracy_chart
from calibrant.dashboard.charts.timeline import Timeline
from calibrant.dashboard.pages import render_check
from calibrant.errors import InvalidInput
from calibrant.library.notebook import render_cell
from calibrant.library.plots import plotly_figure
from calibrant.schemas.check import CheckReport

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

ChartName = Literal["reliability", "evidence", "rates", "ece", "coverage"]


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

    def plot(self, chart: ChartName = "reliability", *, class_name: str | int | None = None) -> "Figure":
        """Returns one of the report's charts as a Plotly figure. Evidence, rates and ECE need times.

        Coverage is for many classes, and so is `class_name`, which picks a class's reliability diagram.
        """
        if class_name is not None:
            if chart != "reliability":
                raise InvalidInput("`class_name` goes only with the reliability chart.")
            one = self.of_class(class_name)
            return self.model_copy(update={"bins": one.bins, "cells": one.cells}).plot()
        timeline = Timeline(self.periods, self.episodes)
        charts = {
            "reliability": self._diagram(),
            "evidence": timeline.evidence(self.drift.alarm_at),
            "rates": timeline.rates(),
            "ece": timeline.ece(),
        }
        if self.class_metrics:
            charts["coverage"] = accuracy_chart(self.class_metrics.by_coverage)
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
        figures = f"ECE {ece}, ROC AUC {auc}"
        if self.class_metrics:
            figures = f"top-label ECE {ece}, accuracy {formats.percent(self.class_metrics.accuracy)}"
        return f"<Report {self.status}: {self.counts.labelled:,} labelled cases, {figures}>"

    def __str__(self) -> str:
        return f"{self!r}\n{self.summary}"
