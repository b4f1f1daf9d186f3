"""A report and its charts as a notebook shows them.

A cell has no script and no style sheet, and its diagram is an image. So it takes a few kilobytes, changes
nothing around it, and still shows in a notebook that is not trusted.
"""

import re
from base64 import b64encode
from functools import cache

from jinja2 import ChoiceLoader, PackageLoader

from calibrant.dashboard.assets import find_asset
from calibrant.dashboard.charts.backtest import strategy_table
from calibrant.dashboard.charts.figure import Chart
from calibrant.dashboard.rendering import LOADER, templates
from calibrant.schemas.check import CheckReport
from calibrant.schemas.tracking import BacktestSummary

_templates = templates.overlay(loader=ChoiceLoader([PackageLoader("calibrant.library"), LOADER]))


@cache
def colours() -> dict[str, str]:
    """Returns the dashboard's light colours, which come first in its style sheet."""
    light = find_asset("dashboard.css").text().partition("}")[0]
    return dict(re.findall(r"--([a-z-]+): ([^;]+);", light))


def render_cell(report: CheckReport, diagram: Chart | None) -> str:
    svg = diagram and _templates.get_template("chart.svg").render(chart=diagram, colours=colours())
    image = svg and b64encode(svg.encode()).decode()
    return _templates.get_template("cell.html").render(report=report, image=image, colours=colours())


def render_backtest_cell(report: BacktestSummary) -> str:
    cell = _templates.get_template("backtest_cell.html")
    return cell.render(report=report, rows=strategy_table(report), colours=colours())
