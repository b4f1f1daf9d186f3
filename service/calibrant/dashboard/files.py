"""Reports as single HTML files, which need neither a server nor a network."""

from calibrant.dashboard.charts.backtest import rates_chart, savings_chart, strategy_table
from calibrant.dashboard.charts.reliability import Curve, reliability_chart
from calibrant.dashboard.charts.thresholds import fitted_threshold_chart
from calibrant.dashboard.charts.timeline import Timeline
from calibrant.dashboard.rendering import render_file
from calibrant.schemas.check import CheckReport
from calibrant.schemas.fitting import FitReport
from calibrant.schemas.tracking import BacktestSummary


def render_check(report: CheckReport) -> str:
    curve = Curve(report.bins, report.cells)
    return render_file(
        "check.html",
        report=report,
        curve=curve,
        diagram=reliability_chart(curve),
        timeline=Timeline(report.periods, report.episodes),
    )


def render_backtest(report: BacktestSummary) -> str:
    return render_file(
        "backtest.html",
        report=report,
        rows=strategy_table(report),
        rates=rates_chart(report.days),
        savings=savings_chart(report.days),
    )


def render_fit(report: FitReport) -> str:
    curve, before = Curve(report.bins, report.cells), Curve(report.bins_before, report.cells_before)
    return render_file(
        "fit.html",
        report=report,
        curve=curve,
        diagram=reliability_chart(curve, other=("Before", before), threshold=report.threshold.threshold),
        sweep=fitted_threshold_chart(report),
    )
