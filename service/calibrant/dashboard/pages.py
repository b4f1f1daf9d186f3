"""The dashboard's pages, and reports as single HTML files, which need neither a server nor a network."""

from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from calibrant.dashboard.address import Address
from calibrant.dashboard.charts.backtest import rates_chart, savings_chart, strategy_table
from calibrant.dashboard.charts.reliability import Curve, reliability_chart
from calibrant.dashboard.charts.thresholds import (
    accuracy_chart,
    fitted_threshold_chart,
    served_threshold_chart,
)
from calibrant.dashboard.charts.timeline import Timeline
from calibrant.dashboard.judgement import judge_fit
from calibrant.dashboard.rendering import render_file, render_served
from calibrant.dashboard.withheld import WHY, withhold_health, withhold_page
from calibrant.errors import CalibrantError
from calibrant.schemas.check import CheckReport
from calibrant.schemas.dashboard import ModelPage, PageQuery
from calibrant.schemas.fitting import FitReport
from calibrant.schemas.gate import CHECK_TITLES
from calibrant.schemas.health import STATUSES, Health
from calibrant.schemas.tracking import BacktestSummary


def render_overview(health: Health, query: PageQuery) -> str:
    models = sorted(health.models, key=lambda model: (STATUSES.index(model.status), -model.drift.evidence))
    models = [withhold_health(model) for model in models]
    return render_served("overview.html", health=health, models=models, address=Address(query))


def render_model(page: ModelPage) -> str:
    return render_served("model.html", **_model_context(page))


def render_model_file(page: ModelPage) -> str:
    return render_file("model.html", **_model_context(page))


def render_problem(error: CalibrantError) -> str:
    return render_served("problem.html", title=HTTPStatus(error.status).phrase, error=error)


def render_api_reference() -> str:
    return render_served("docs.html")


def _model_context(page: ModelPage) -> dict[str, Any]:
    withheld = withhold_page(page)
    page = withheld or page
    reliability, history, fit = page.reliability, page.history, page.version.evaluation
    curve, rates = Curve(reliability.bins, reliability.cells), reliability.base_rate
    at_fit = (f"v{page.version.version} when fitted", Curve(fit.bins, fit.cells)) if fit else None
    return {
        **dict(page),
        "address": Address(page.query),
        "withheld": WHY if withheld else None,
        "diagram": reliability_chart(curve, other=at_fit, threshold=page.version.threshold),
        "timeline": Timeline(history.periods, history.episodes, history.version_changes),
        "sweep": served_threshold_chart(page.thresholds, rates.predicted or rates.fitted),
        # The trail is oldest first, so each version keeps its latest result.
        "gates": {event.version: event.gate for event in page.model.audit_trail if event.gate},
        "check_titles": CHECK_TITLES,
    }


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
        judgement=judge_fit(report),
        spell=spell,
    )
