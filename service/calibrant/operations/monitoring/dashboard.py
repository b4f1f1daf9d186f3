"""Gathering the reports behind a page of the dashboard."""

from datetime import timedelta

from calibrant.domain import times
from calibrant.operations.monitoring.explain import read_explanation
from calibrant.operations.monitoring.health import health_of_all, read_health
from calibrant.operations.monitoring.reports import (
    read_history,
    read_reliability,
    read_segments,
    read_thresholds,
)
from calibrant.operations.monitoring.results import read_results
from calibrant.operations.monitoring.shadow import comparison_for_page
from calibrant.operations.registry.describe import describe_model, describe_version
from calibrant.schemas.dashboard import DEFAULT_WINDOW, ModelPage, Overview, PageQuery
from calibrant.schemas.health import HealthQuery
from calibrant.schemas.history import HistoryQuery
from calibrant.schemas.reliability import Reliability, ReliabilityQuery
from calibrant.schemas.thresholds import ThresholdsQuery
from calibrant.schemas.windows import WindowQuery
from calibrant.storage.database import Database

_MOST_POINTS = 125  # a chart on a phone has about two pixels for each


def read_overview(database: Database, query: PageQuery) -> Overview:
    """Shows the stored results, unless the address asks for another window or time."""
    if query != PageQuery():
        return Overview(**dict(read_health(database, HealthQuery(**dict(query)))))
    results = read_results(database)
    judged_at = {name: times.to_datetime(each.judged_at) for name, each in results.items()}
    health = health_of_all(
        [each.health for each in results.values() if each.health],
        [name for name, each in results.items() if each.health is None],
        min(judged_at.values(), default=times.to_datetime(times.now())),
    )
    return Overview(**dict(health), judged_at=judged_at)


def read_model_page(database: Database, query: PageQuery) -> ModelPage:
    health = read_health(database, HealthQuery(**dict(query))).models[0]
    segment_drift = any(reason.code == "segment_drift" for reason in health.reasons)
    fields = dict(query)
    # Pooled, so that the diagram shows what the verdict speaks of, even just after a promotion.
    reliability = read_reliability(database, ReliabilityQuery(**fields, pooled=True))
    # The page's own default reaches back before a drift, and those cases would hide its slices.
    chosen = {"window": None} if query.window == DEFAULT_WINDOW else {}
    moved = None
    if health.classes and health.classes[0].status in ("drift", "warning"):
        of_class = fields | {"class_name": health.classes[0].name}
        moved = read_reliability(database, ReliabilityQuery(**of_class, pooled=True))
    return ModelPage(
        query=query,
        model=describe_model(database, health.model),
        version=describe_version(database, health.model, reliability.version),
        health=health,
        explanation=read_explanation(database, WindowQuery(**fields | chosen), segment_drift=segment_drift),
        reliability=reliability,
        history=read_history(database, HistoryQuery(**fields, interval=_interval(reliability))),
        thresholds=read_thresholds(database, ThresholdsQuery(**fields)),
        segments=read_segments(database, WindowQuery(**fields | {"segment": None, "class_name": None})),
        shadow=comparison_for_page(database, WindowQuery(**fields)),
        moved_class=moved,
    )


def _interval(window: Reliability) -> str:
    if window.since is None or window.until is None:
        return "1d"
    finest = (window.until - window.since) / _MOST_POINTS
    has_hours = window.segment is None and window.class_name is None  # those are summed only by day
    if finest <= timedelta(hours=1) and has_hours:
        return "1h"
    return "1d" if finest <= timedelta(days=1) else f"{-(-finest // timedelta(weeks=1))}w"
