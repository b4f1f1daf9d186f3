"""What each threshold would flag, get wrong and cost."""

from calibrant.analysis.decisions import GRID, Pricing, threshold_rows
from calibrant.errors import refusal
from calibrant.operations.monitoring.capacity import days_covered
from calibrant.operations.monitoring.snapshot import open_snapshot
from calibrant.operations.monitoring.windows import find_window, read_flagged, read_sums
from calibrant.schemas.thresholds import Thresholds, ThresholdsQuery
from calibrant.storage.database import Database


def read_thresholds(database: Database, query: ThresholdsQuery) -> Thresholds:
    costs = _named_costs(query)
    wanted = query.threshold
    if wanted is None and costs is not None:
        wanted = costs[0] / sum(costs)
    with open_snapshot(database, query) as (connection, snapshot):
        window = find_window(connection, snapshot, snapshot.own, query)
        sums, current = read_sums(connection, window), snapshot.version.threshold
        off_grid = {current, current if wanted is None else wanted} - set(GRID)
        exact = {each: read_flagged(connection, snapshot, window, sums, each) for each in off_grid}
        days = days_covered(connection, window.selection)
    pricing = Pricing(sums, costs or snapshot.version.rule.costs)
    rows = threshold_rows(pricing, exact, days)
    fp_cost, fn_cost = pricing.costs or (None, None)
    return Thresholds(
        model=snapshot.model.name,
        version=snapshot.version.number,
        versions=list(snapshot.own),
        segment=snapshot.tag,
        **window.bounds(),
        days=days,
        counts=sums.counts(),
        fp_cost=fp_cost,
        fn_cost=fn_cost,
        weighted=not sums.weights.is_fair,
        reason=pricing.reason,
        current=rows[current],
        requested=None if wanted is None else rows[wanted],
        thresholds=list(rows.values()),
    )


def _named_costs(query: ThresholdsQuery) -> tuple[float, float] | None:
    if query.fp_cost is not None and query.fn_cost is not None:
        return query.fp_cost, query.fn_cost
    if query.fp_cost is None and query.fn_cost is None:
        return None
    raise refusal("fp_cost" if query.fp_cost is None else "fn_cost", "Give fp_cost and fn_cost together.")
