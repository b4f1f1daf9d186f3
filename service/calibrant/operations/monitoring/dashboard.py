"""Gathering the reports behind a page of the dashboard."""

from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import NamedTuple

from calibrant.analysis.windows import check_window
from calibrant.domain import times
from calibrant.domain.estimator import Unloadable
from calibrant.errors import NotFound
from calibrant.operations.monitoring.explain import read_explanation
from calibrant.operations.monitoring.health import health_of_all, judge_model, read_health
from calibrant.operations.monitoring.inputs import Backlog
from calibrant.operations.monitoring.reports import (
    read_history,
    read_reliability,
    read_segments,
    read_thresholds,
)
from calibrant.operations.monitoring.results import budget_after_showing, read_results, work_of
from calibrant.operations.monitoring.shadow import comparison_for_page
from calibrant.operations.monitoring.snapshot import open_snapshot
from calibrant.operations.monitoring.stored_result import Result
from calibrant.operations.registry.describe import describe_model, describe_version
from calibrant.schemas.dashboard import DEFAULT_WINDOW, ModelPage, Overview, PageQuery
from calibrant.schemas.health import HealthQuery, ModelHealth
from calibrant.schemas.history import HistoryQuery
from calibrant.schemas.reliability import Reliability, ReliabilityQuery
from calibrant.schemas.thresholds import ThresholdsQuery
from calibrant.schemas.windows import WindowQuery
from calibrant.storage.database import Database

_MOST_POINTS = 125  # a chart on a phone has about two pixels for each


class _Judged(NamedTuple):
    at: int
    health: ModelHealth | None  # None if the active version cannot be read


def read_overview(
    database: Database, query: PageQuery, first_to_last: Callable[[Overview], list[str]] | None = None
) -> Overview:
    """Shows the stored results. For another window or time, it judges models as far as a fixed budget goes.

    `first_to_last` names the models in the order in which the reader wants them.
    """
    check_window(query)
    is_default = query == PageQuery()
    results = read_results(database, refresh=is_default)
    known = {name: _Judged(each.judged_at, each.health) if each else None for name, each in results.items()}
    stored = _overview_of(known)
    if is_default:
        return stored
    names = first_to_last(stored) if first_to_last else list(results)
    judged = _judge_first(database, query, {name: results[name] for name in names})
    if query.as_of is not None:  # today's status says nothing of that time
        return _overview_of(dict.fromkeys(results) | judged)
    overview = _overview_of(known | judged)
    overview.without_figures = [each.model for each in overview.models if each.model not in judged]
    return overview


def _overview_of(results: Mapping[str, _Judged | None]) -> Overview:
    found = {name: each for name, each in results.items() if each}
    judged_at = {name: times.to_datetime(each.at) for name, each in found.items()}
    health = health_of_all(
        [each.health for each in found.values() if each.health],
        [name for name, each in found.items() if each.health is None],
        min(judged_at.values(), default=times.to_datetime(times.now())),
    )
    return Overview(**dict(health), judged_at=judged_at, unjudged=[n for n in results if n not in found])


def _judge_first(
    database: Database, query: PageQuery, results: Mapping[str, Result | None]
) -> dict[str, _Judged]:
    """Nothing is stored, since these are not the default window's results."""
    # A row without figures takes about half the work to show.
    budget, backlog, judged = budget_after_showing(len(results) // 2), Backlog(), {}
    at = times.to_micros(query.as_of) if query.as_of else times.now()
    for name, stored in results.items():
        if budget <= 0:
            break
        asked, health = HealthQuery(**dict(query) | {"model": name}), None
        try:
            with open_snapshot(database, asked) as (connection, snapshot):
                budget -= work_of(snapshot)
                alarms = dict(stored.segments) if stored else {}
                health = judge_model(connection, snapshot, asked, alarms, backlog)
        except Unloadable:
            pass  # the row says so
        except NotFound:
            continue  # deleted a moment ago
        judged[name] = _Judged(at, health)
    backlog.store(database)
    return judged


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
