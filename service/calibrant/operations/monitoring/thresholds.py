"""What each threshold would flag, get wrong and cost."""

import numpy as np

from calibrant.analysis.windows import Sums
from calibrant.domain.cells import INNER_EDGES
from calibrant.domain.tally import Sum
from calibrant.errors import refusal
from calibrant.operations.monitoring.capacity import days_covered
from calibrant.operations.monitoring.decisions import Pricing, from_cell, read_flagged
from calibrant.operations.monitoring.subject import open_subject
from calibrant.operations.monitoring.windows import find_window, read_sums
from calibrant.schemas.thresholds import ExpectedErrors, ThresholdRow, Thresholds, ThresholdsQuery
from calibrant.stats.metrics import ratio
from calibrant.storage.database import Database

# A cell holds its upper edge and a threshold flags its own value, so rollups are exact just above an edge.
_GRID: list[float] = [0.0, *np.nextafter(INNER_EDGES, 1).tolist()]


def read_thresholds(database: Database, query: ThresholdsQuery) -> Thresholds:
    costs = _named_costs(query)
    wanted = query.threshold
    if wanted is None and costs is not None:
        wanted = costs[0] / sum(costs)
    with open_subject(database, query) as subject:
        window = find_window(subject, subject.own, query)
        sums = read_sums(subject.connection, window)
        flagged = {threshold: from_cell(sums, cell) for cell, threshold in enumerate(_GRID)}
        current = subject.version.threshold
        for threshold in {current, current if wanted is None else wanted} - flagged.keys():
            flagged[threshold] = read_flagged(subject, window, sums, threshold)
        days = days_covered(subject.connection, window.selection)
    pricing = Pricing(sums, costs or subject.version.rule.costs)
    rows = {threshold: _row(pricing, threshold, flagged[threshold], days) for threshold in sorted(flagged)}
    fp_cost, fn_cost = pricing.costs or (None, None)
    return Thresholds(
        model=subject.model.name,
        version=subject.version.number,
        versions=list(subject.own),
        segment=subject.tag,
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


def _row(pricing: Pricing, threshold: float, flagged: Sums, days: float | None) -> ThresholdRow:
    count, cases = (each.values[..., Sum.COUNT].sum() for each in (flagged, pricing.sums))
    expected, daily_cases = pricing.expected(flagged), ratio(cases, days or 0)
    cost = expected.cost_per_case
    return ThresholdRow(
        threshold=threshold,
        flagged=round(count),
        flag_rate=ratio(count, cases),
        flagged_per_day=ratio(count, days or 0),
        expected=ExpectedErrors(
            **dict(expected), cost_per_day=None if cost is None or daily_cases is None else cost * daily_cases
        ),
        realised=pricing.realised(flagged),
    )
