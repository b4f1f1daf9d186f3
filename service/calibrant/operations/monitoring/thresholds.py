"""What each threshold would flag, get wrong and cost."""

from calibrant.analysis.decisions import (
    GRID,
    Pricing,
    threshold_row,
    threshold_rows,
)
from calibrant.analysis.review import SAMPLE_ROWS, review_teams
from calibrant.domain.threshold import ThresholdRule
from calibrant.errors import refusal
from calibrant.operations.monitoring.capacity import days_covered
from calibrant.operations.monitoring.decisions import read_cut, read_decided
from calibrant.operations.monitoring.snapshot import open_snapshot
from calibrant.operations.monitoring.windows import find_window, read_sums
from calibrant.schemas.thresholds import Thresholds, ThresholdsQuery
from calibrant.storage import score_range
from calibrant.storage.database import Database


def read_thresholds(database: Database, query: ThresholdsQuery) -> Thresholds:
    costs = _named_costs(query)
    wanted = query.threshold
    if wanted is None and costs is not None:
        wanted = costs[0] / sum(costs)
    with open_snapshot(database, query) as (connection, snapshot):
        window = find_window(connection, snapshot, snapshot.own, query)
        sums, version = read_sums(connection, window), snapshot.version
        own, is_single = read_decided(connection, snapshot, window, sums), version.rule.has_one_threshold
        exact = {version.threshold: own} if is_single else {}
        if wanted is not None and wanted not in (*exact, *GRID):
            exact[wanted] = read_cut(connection, window, sums, wanted)
        days = days_covered(connection, window.selection)
        sample = None
        if version.rule.review_cost is not None:
            sample = score_range.read_newest_amounts(connection, window.selection, SAMPLE_ROWS)
    rule = version.rule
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
