"""The reports of a check, a backtest and a fit, as single HTML files that need no server or network."""

from collections.abc import Callable

from calibrant.dashboard.charts.backtest import rates_chart, savings_chart, strategy_table
from calibrant.dashboard.charts.reliability import Curve, reliability_chart
from calibrant.dashboard.charts.thresholds import accuracy_chart, fitted_threshold_chart
from calibrant.dashboard.charts.timeline import Timeline
from calibrant.dashboard.judgement import judge_fit
from calibrant.dashboard.rendering import render_file
from calibrant.schemas.check import CheckReport
from calibrant.schemas.fitting import FitReport
from calibrant.schemas.tracking import BacktestSummary


def render_check(report: CheckReport) -> str:
    metrics = report.class_metrics
    classes = [
        (each, row, reliability_chart(Curve(each.bins, each.cells)))
        for each, row in report.classes_worst_first()
    ]
    return render_file(
        "check.html",
        classes=classes,
        coverage=metrics and accuracy_chart(metrics.by_coverage),
        report=report,
        diagram=reliability_chart(Curve(report.bins, report.cells)),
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


def render_fit(report: FitReport, spell: Callable[[str], str] = str) -> str:
    """`spell` writes the fields that a message names as the reader would set them."""
    curve, before = Curve(report.bins, report.cells), Curve(report.bins_before, report.cells_before)
    return render_file(
        "fit.html",
        report=report,
        diagram=reliability_chart(curve, other=("Before", before), threshold=report.threshold.threshold),
        sweep=fitted_threshold_chart(report),
        coverage=report.class_metrics
        and accuracy_chart(report.class_metrics.by_coverage, report.threshold.threshold),
        judgement=judge_fit(report),
        spell=spell,
    )
