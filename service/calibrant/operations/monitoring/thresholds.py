"""What each threshold would flag, get wrong and cost."""

from dataclasses import dataclass

import numpy as np

from calibrant.domain.arrays import Floats
from calibrant.domain.cells import INNER_EDGES
from calibrant.domain.tally import TALLY_SHAPE, State, Sum
from calibrant.errors import refusal
from calibrant.operations.monitoring.figures import LABELLED
from calibrant.operations.monitoring.pace import days_covered
from calibrant.operations.monitoring.subject import Subject, open_subject
from calibrant.operations.monitoring.windows import Part, Window, find_window, read_sums
from calibrant.schemas.thresholds import Errors, ExpectedErrors, ThresholdRow, Thresholds, ThresholdsQuery
from calibrant.stats.metrics import ratio
from calibrant.storage.database import Database
from calibrant.storage.labelled import sum_from

# A cell holds its upper edge and a threshold flags its own value, so rollups are exact just above an edge.
_GRID: list[float] = [0.0, *np.nextafter(INNER_EDGES, 1).tolist()]


@dataclass(frozen=True)
class _Pricing:
    everything: Floats  # the window's sums, by state
    costs: tuple[float, float] | None
    days: float | None

    def row(self, threshold: float, flagged: Floats) -> ThresholdRow:
        """`flagged` has the sums by state of the cases at or above the threshold."""
        count, hits = flagged.sum(axis=0)[[Sum.COUNT, Sum.PROBABILITY]]
        cases, positives = self.everything.sum(axis=0)[[Sum.COUNT, Sum.PROBABILITY]]
        expected = self._errors(count, hits, cases, positives)
        daily_cases = ratio(cases, self.days or 0)
        cost = expected.cost_per_case
        above, among = flagged[:, Sum.COUNT], self.everything[:, Sum.COUNT]
        realised = self._errors(
            above[LABELLED].sum(), above[State.POSITIVE], among[LABELLED].sum(), among[State.POSITIVE]
        )
        return ThresholdRow(
            threshold=threshold,
            flagged=round(count),
            flag_rate=ratio(count, cases),
            flagged_per_day=ratio(count, self.days or 0),
            expected=ExpectedErrors(
                **dict(expected),
                cost_per_day=None if cost is None or daily_cases is None else cost * daily_cases,
            ),
            realised=realised if among[LABELLED].any() else None,
        )

    def _errors(self, flagged: float, hits: float, cases: float, positives: float) -> Errors:
        false_positives, false_negatives = max(flagged - hits, 0.0), max(positives - hits, 0.0)
        cost = None
        if self.costs is not None:
            cost = ratio(self.costs[0] * false_positives + self.costs[1] * false_negatives, cases)
        return Errors(
            false_positives=false_positives,
            false_negatives=false_negatives,
            precision=ratio(hits, flagged),
            recall=ratio(hits, hits + false_negatives),
            cost_per_case=cost,
        )


def read_thresholds(database: Database, query: ThresholdsQuery) -> Thresholds:
    costs = _named_costs(query)
    wanted = query.threshold
    if wanted is None and costs is not None:
        wanted = costs[0] / sum(costs)
    with open_subject(database, query) as subject:
        window = find_window(subject, subject.own, query)
        sums = read_sums(subject, window)
        cells = sums.values.sum(axis=1)
        flagged = dict(zip(_GRID, cells[::-1].cumsum(axis=0)[::-1], strict=True))
        current = subject.version.threshold
        if _only_threshold_served(subject, window):
            flagged[current] = sums.values[:, 1].sum(axis=0)
        for threshold in {current, current if wanted is None else wanted} - flagged.keys():
            flagged[threshold] = _scan(subject, window, threshold)
        days = days_covered(subject.connection, window.selection)
    pricing = _Pricing(cells.sum(axis=0), costs or subject.version.rule.costs, days)
    rows = {threshold: pricing.row(threshold, flagged[threshold]) for threshold in sorted(flagged)}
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


def _only_threshold_served(subject: Subject, window: Window) -> bool:
    """If so, the stored decisions tell what it flags."""
    since = window.selection.since
    return all(
        subject.lineage.summaries[number].threshold == subject.version.threshold
        for number in subject.served.keys() & subject.own
        if since is None or subject.served[number][1] > since
    )


def _scan(subject: Subject, window: Window, threshold: float) -> Floats:
    stored = np.zeros((len(Part), *TALLY_SHAPE[1:]))
    for part, selection in window.parts():
        stored[part] += sum_from(subject.connection, selection, threshold, window.first)
    by_state: Floats = window.read_as(stored).values.sum(axis=0)
    return by_state
