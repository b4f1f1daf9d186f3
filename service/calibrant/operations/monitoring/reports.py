"""Reading the reports on a window: its reliability, thresholds, history and segments."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from calibrant.analysis.decisions import GRID, Pricing, threshold_row, threshold_rows
from calibrant.analysis.health.assessment import assess_model
from calibrant.analysis.health.report import report_segment
from calibrant.analysis.health.traffic_reasons import outcomes_stopped
from calibrant.analysis.history import assess_history, report_history
from calibrant.analysis.reliability import report_reliability
from calibrant.analysis.review import SAMPLE_ROWS, review_teams
from calibrant.analysis.windows import Part, Sums, Window, positive_duration
from calibrant.domain.arrays import Floats
from calibrant.domain.cells import BIN_OF_CELL, ECE_BINS
from calibrant.domain.tally import TALLY_SHAPE, State
from calibrant.domain.threshold import ThresholdRule
from calibrant.domain.times import DAY, HOUR, floor_to, period_of, to_datetime, to_micros
from calibrant.errors import refusal
from calibrant.operations.monitoring.capacity import days_covered
from calibrant.operations.monitoring.classes import judge_classes, read_class_metrics, refuse_long_scan
from calibrant.operations.monitoring.commands import with_commands
from calibrant.operations.monitoring.decisions import read_cut, read_decided, read_stakes, window_to_decide
from calibrant.operations.monitoring.snapshot import open_snapshot, read_segment
from calibrant.operations.monitoring.windows import find_window, labelled_in, read_sums
from calibrant.schemas.health import STATUSES, Segments
from calibrant.schemas.history import MAX_PERIODS, History, HistoryQuery, Period, StatusChange
from calibrant.schemas.reliability import MAX_RANKED_ROWS, Reliability, ReliabilityQuery
from calibrant.schemas.thresholds import Thresholds, ThresholdsQuery
from calibrant.schemas.windows import WindowQuery
from calibrant.stats.bins import Bins, quantile_bins, uniform_bins
from calibrant.stats.metrics import cell_bins
from calibrant.storage import labelled, score_range, status_changes, version_history, windows
from calibrant.storage.database import Connection, Database

_MAX_CHANGES = 1000


def read_reliability(database: Database, query: ReliabilityQuery) -> Reliability:
    with open_snapshot(database, query) as (connection, snapshot):
        versions = assess_model(snapshot).versions if query.pooled else snapshot.own
        window = find_window(connection, snapshot, versions, query)
        of_cells = query.strategy == "adaptive" or (
            query.strategy == "uniform" and ECE_BINS % query.bins == 0
        )
        window = window_to_decide(connection, snapshot, window, reads_cases=not of_cells)
        sums, rows = read_sums(connection, window), labelled_in(window)
        if (end := snapshot.lineage.served_until(versions)) + DAY <= window.until:
            # Or a retired version's rows would be sought among all the later ones.
            rows = labelled_in(replace(window, selection=replace(window.selection, until=end)))
        rows = replace(rows, shares=sums.side_weights)
        bins = _bins(connection, rows, sums, query)
        newest = labelled.read_newest(connection, rows, min(sums.counts().labelled, MAX_RANKED_ROWS))
        decided = read_decided(connection, snapshot, window, sums)
        stakes = read_stakes(connection, snapshot, window, sums)
        of_classes = read_class_metrics(connection, snapshot, window, sums)
    report = report_reliability(snapshot, window, sums, decided, stakes, bins, newest)
    return report.model_copy(update={"class_metrics": of_classes})


def _bins(connection: Connection, rows: labelled.Labelled, sums: Sums, query: ReliabilityQuery) -> Bins:
    cells = cell_bins(sums.judged)
    if query.strategy == "adaptive":
        return cells.balanced(query.bins)
    if query.strategy == "quantile":
        count = labelled.count(connection, rows) if min(rows.shares) < 1 else round(cells.count.sum())
        return quantile_bins(labelled.scan(connection, rows, ascending=True), count, query.bins)
    if ECE_BINS % query.bins == 0:
        return cells.merged(BIN_OF_CELL // (ECE_BINS // query.bins))
    return uniform_bins(labelled.scan(connection, rows), query.bins)


def read_thresholds(database: Database, query: ThresholdsQuery) -> Thresholds:
    costs = _named_costs(query)
    wanted = query.threshold
    if wanted is None and costs is not None:
        wanted = costs[0] / sum(costs)
    with open_snapshot(database, query) as (connection, snapshot):
        window = find_window(connection, snapshot, snapshot.own, query)
        is_new = wanted not in (None, snapshot.version.threshold, *GRID)
        window = window_to_decide(connection, snapshot, window, reads_cases=is_new)
        sums, version = read_sums(connection, window), snapshot.version
        rule, own = snapshot.rule, read_decided(connection, snapshot, window, sums)
        is_single = rule.has_one_threshold
        exact = {version.threshold: own} if is_single else {}
        if wanted is not None and wanted not in (*exact, *GRID):
            exact[wanted] = read_cut(connection, window, sums, wanted)
        days = days_covered(connection, window.selection)
        sample = None
        if rule.review_cost is not None:
            sample = score_range.read_newest_amounts(connection, window.selection, SAMPLE_ROWS)
    if costs is not None:
        rule = ThresholdRule(fp_cost=costs[0], fn_cost=costs[1], review_cost=rule.review_cost)
    pricing = Pricing(sums, rule)
    rows, current = threshold_rows(pricing, exact, days), threshold_row(pricing, version.threshold, own, days)
    teams = []
    if sample is not None and days:
        teams = review_teams(version, rule, sample, current, sums.counts().predictions, days)
    return Thresholds(
        model=snapshot.model.name,
        version=snapshot.version.number,
        versions=list(snapshot.own),
        segment=snapshot.tag,
        class_name=snapshot.class_name,
        **window.bounds(),
        days=days,
        counts=sums.counts(),
        fp_cost=rule.fp_cost,
        fn_cost=rule.fn_cost,
        fp_cost_per_amount=rule.fp_cost_per_amount,
        fn_cost_per_amount=rule.fn_cost_per_amount,
        review_cost=rule.review_cost,
        weighted=not sums.weights.is_fair,
        reason=pricing.reason,
        current=current,
        single_threshold=is_single,
        requested=None if wanted is None else rows[wanted],
        thresholds=list(rows.values()),
        review_teams=teams,
    )


def _named_costs(query: ThresholdsQuery) -> tuple[float, float] | None:
    if query.fp_cost is not None and query.fn_cost is not None:
        return query.fp_cost, query.fn_cost
    if query.fp_cost is None and query.fn_cost is None:
        return None
    raise refusal("fp_cost" if query.fp_cost is None else "fn_cost", "Give fp_cost and fn_cost together.")


def read_history(database: Database, query: HistoryQuery) -> History:
    length = _interval(query)
    with open_snapshot(database, query, retired=True) as (connection, snapshot):
        versions = snapshot.own if snapshot.is_pinned else tuple(sorted(snapshot.lineage.served))
        asked = find_window(connection, snapshot, versions, query)
        since, until = _extent(connection, asked, length, whole_periods=query.since is None)
        window, span = asked.during(since, until), HOUR if length % DAY else DAY
        # From one bucket earlier, to tell whether the first one brought a new version.
        buckets = window.selection.during(floor_to(since, span) - span, until)
        serving = version_history.versions_by_bucket(connection, buckets, span)
        serving = {start: set(map(abs, numbers)) for start, numbers in serving.items()}
        stored: dict[int, Floats] = defaultdict(lambda: np.zeros((len(Part), *TALLY_SHAPE)))
        for part, selection in window.parts():
            for start, sums in windows.read_periods(connection, selection, length).items():
                stored[start][part] += sums
        seen = status_changes.read_changes(connection, snapshot.model.id, since, asked.until, _MAX_CHANGES)
        changes = [
            StatusChange(
                at=to_datetime(each.at), version=each.version, status=each.status, summary=each.summary
            )
            for each in seen
            if snapshot.segment is None and (not snapshot.is_pinned or each.version in versions)
        ]
        bounds = asked.during(since, asked.selection.until).bounds()
        served = set().union(*(numbers for start, numbers in serving.items() if start + span > since))
        assessments = list(assess_history(snapshot, served))
        if snapshot.segment is None:
            assessments = judge_classes(connection, snapshot, assessments)
        history = report_history(snapshot, window, length, stored, serving, changes, bounds, assessments)
        for period in history.periods:
            if period.counts.labelled and stored[to_micros(period.since)][..., 1, State.TREATED, :].any():
                _weigh_holdout(connection, window, period)
    return history


def _weigh_holdout(connection: Connection, window: Window, period: Period) -> None:
    """The weights are read one period at a time, since those of all the periods would fill the memory."""
    since = max(to_micros(period.since), window.selection.since or 0)
    sums = read_sums(connection, window.during(since, min(to_micros(period.until), window.until)))
    if (sums := replace(sums, is_period=True)).has_holdout:
        period.base_rate = sums.base_rate(period.base_rate.fitted)


def _interval(query: HistoryQuery) -> int:
    length = positive_duration(query.interval, "interval")
    if (query.segment is not None or query.class_name is not None) and length % DAY:
        whose = "segment" if query.class_name is None else "class"
        raise refusal("interval", f"A {whose}'s interval must be whole days, such as 1d.")
    if length % HOUR:
        raise refusal("interval", "interval must be whole hours, days or weeks, such as 6h.")
    return length


def _extent(connection: Connection, window: Window, length: int, *, whole_periods: bool) -> tuple[int, int]:
    """Returns the window's two ends. Only the stretch that has predictions counts against the limit."""
    selection = window.selection
    oldest = windows.oldest_prediction(connection, selection)
    newest = windows.newest_prediction(connection, selection)
    if oldest is None or newest is None:
        return window.until if selection.since is None else selection.since, window.until
    if newest - oldest >= MAX_PERIODS * length:
        raise refusal(
            "interval",
            f"A history has at most {MAX_PERIODS:,} periods; lengthen interval or shorten the window.",
        )
    since = oldest if selection.since is None else selection.since
    until = period_of(newest, length) + length if selection.until is None else selection.until
    return period_of(since, length) if whole_periods else since, until


def read_segments(database: Database, query: WindowQuery) -> Segments:
    with open_snapshot(database, query) as (connection, snapshot):
        if snapshot.class_name is not None and snapshot.tag is None:
            refuse_long_scan(snapshot, len(snapshot.segments))
        versions, stale, reports = assess_model(snapshot).versions, outcomes_stopped(snapshot), []
        # Segments have daily rollups only, and a ragged edge would be read again for each of them.
        window = find_window(connection, snapshot, versions, query).in_whole_days()
        for tag in snapshot.segments if snapshot.tag is None else [snapshot.tag]:
            asked = snapshot.segment if snapshot.tag else None
            segment = asked or read_segment(connection, snapshot, tag, snapshot.class_name)
            selection = replace(window.selection, segment=segment.number)
            sums = read_sums(connection, replace(window, selection=selection))
            report = report_segment(snapshot, versions, segment, sums, stale)
            reports.append(with_commands(report, snapshot.model.name))
    return Segments(
        model=snapshot.model.name,
        version=snapshot.version.number,
        class_name=snapshot.class_name,
        judged_versions=list(versions),
        as_of=to_datetime(snapshot.now),
        **window.bounds(),
        segments=sorted(reports, key=lambda each: (STATUSES.index(each.status), each.segment)),
    )
