"""A model's page, as it is served and as one file."""

from typing import Any

from calibrant.dashboard.address import Address
from calibrant.dashboard.charts.reliability import Curve, reliability_chart
from calibrant.dashboard.charts.thresholds import accuracy_chart, served_threshold_chart
from calibrant.dashboard.charts.timeline import Timeline
from calibrant.dashboard.rendering import render_file, render_served
from calibrant.dashboard.withheld import WHY, withhold_page
from calibrant.schemas.dashboard import ModelPage
from calibrant.schemas.gate import CHECK_TITLES
from calibrant.values.subject import Subject


def render_model(page: ModelPage, notes: tuple[str, ...] = (), *, signed_in: bool = False) -> str:
    address = Address(page.query, notes=notes)
    return render_served("model.html", **_context(page), address=address, signed_in=signed_in)


def render_model_file(page: ModelPage) -> str:
    return render_file("model.html", **_context(page), address=Address(page.query))


def _context(page: ModelPage) -> dict[str, Any]:
    withheld = withhold_page(page)
    page = withheld or page
    reliability, history, version = page.reliability, page.history, page.version
    curve, rates, classes = Curve(reliability.bins, reliability.cells), reliability.base_rate, None
    # The fit's curve and the threshold are those of the top class, so a class's diagram has neither.
    if page.health.class_name is not None:
        diagram = reliability_chart(curve)
    else:
        fit, classes = version.evaluation, reliability.class_metrics
        at_fit = (f"v{version.version} when fitted", Curve(fit.bins, fit.cells)) if fit else None
        diagram = reliability_chart(curve, other=at_fit, threshold=version.threshold)
    moved = None if withheld else page.moved_class
    threshold = version.threshold if page.thresholds.single_threshold else None
    return {
        **dict(page),
        "subject": Subject(page.health.many_classes, page.health.class_name),
        "withheld": WHY if withheld else None,
        "diagram": diagram,
        "moved_diagram": moved and reliability_chart(Curve(moved.bins, moved.cells)),
        "accuracy": classes and accuracy_chart(classes.by_coverage, threshold),
        "timeline": Timeline(history.periods, history.episodes, history.version_changes),
        "sweep": served_threshold_chart(
            page.thresholds, rates.predicted or rates.fitted, many_classes=page.health.many_classes
        ),
        # The trail is oldest first, so each version keeps the latest event that has a result.
        "gated": {event.version: event for event in page.model.audit_trail if event.gate},
        "check_titles": CHECK_TITLES,
    }
