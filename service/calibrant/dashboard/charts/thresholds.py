"""What each threshold would cost, catch and flag, and how accuracy falls as more cases are flagged."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from calibrant.dashboard.charts.axes import (
    is_lopsided,
    linear_axis,
    log_axis,
    plain,
    plain_percent,
    probability_axis,
)
from calibrant.dashboard.charts.figure import Chart, Key, Panel, Point, Rule, Series, heights, table_of
from calibrant.dashboard.charts.reliability import THRESHOLD
from calibrant.dashboard.formats import count, number, percent
from calibrant.schemas.classes import CoveragePoint
from calibrant.schemas.fitting import RunMetrics
from calibrant.schemas.reliability import Errors
from calibrant.schemas.thresholds import Thresholds

Values = Sequence[float | None]

_PRECISION, _RECALL = Key("Precision", "observed"), Key("Recall", "predicted", "dash")
_FLAGGED = Key("Flagged", "fitted", "dashdot")
_CHEAPEST = Key("Cheapest", "ink", "diamond")
# Past these, every threshold does much the same: the share flagged, and that share over the base rate.
_NEARLY_ALL, _NEARLY_NONE = 0.999, 0.005
_DEAREST = 2  # times the cost of flagging all or none, whichever is less: dearer ones would flatten the dip
_WIDE = 200  # flags that vary more than this many times over are drawn on a log scale


class _Column(NamedTuple):
    """A figure for each threshold. With a key, it is a line as well as a column of the table."""

    title: str
    values: Values
    write: Callable[[float | None], str]
    key: Key | None = None


class _Sweep(NamedTuple):
    thresholds: Sequence[float]
    flag_rates: Sequence[float]
    chosen: float
    is_rule: bool  # whether `chosen` is the whole rule, with no review and no thresholds by amount
    base_rate: float | None
    costs: Sequence[_Column]  # the first one decides which threshold is the cheapest
    errors: Sequence[_Column]
    flags: Sequence[_Column]  # the last one is drawn
    verb: str = "flags"

    @property
    def cheapest(self) -> int | None:
        """Returns its place. Of those that cost the same, it is the nearest to the chosen one."""
        costs = self.costs[0].values if self.costs else []
        priced = [
            (float(f"{cost:.10g}"), abs(self.thresholds[place] - self.chosen), place)
            for place, cost in enumerate(costs)
            if cost is not None
        ]
        return min(priced)[2] if priced else None

    @property
    def useful(self) -> range:
        """Returns the places of the thresholds worth considering, with the chosen and the cheapest."""
        few = _NEARLY_NONE * min(self.base_rate or 1, 0.1)
        places = list(enumerate(self.flag_rates))
        first = max((place for place, rate in places if rate >= _NEARLY_ALL), default=0)
        last = min((place for place, rate in places if rate <= few), default=len(places) - 1)
        kept = list(range(first, last + 1))
        nearest = min(range(len(places)), key=lambda place: abs(self.thresholds[place] - self.chosen))
        if self.cheapest is None:
            return range(min([nearest, *kept]), max([nearest, *kept]) + 1)
        costs = {place: cost for place, cost in enumerate(self.costs[0].values) if cost is not None}
        dearest = _DEAREST * min(costs[min(costs)], costs[max(costs)])
        kept = [place for place in kept if costs.get(place, 0) <= dearest]
        kept += [nearest, max(self.cheapest - 1, 0), min(self.cheapest + 1, len(places) - 1)]
        return range(min(kept), max(kept) + 1)


def served_threshold_chart(
    report: Thresholds, mean_probability: float | None, *, many_classes: bool = False
) -> Chart | None:
    if not report.counts.predictions:
        return None
    # The version's own threshold may be one of the grid's, but for rounding.
    chosen = report.current.threshold
    twins = [row for row in report.thresholds if math.isclose(row.threshold, chosen)]
    twins.sort(key=lambda row: row.threshold != chosen)
    rows = [row for row in report.thresholds if row not in twins[1:]]
    realised, expected = [row.realised or Errors() for row in rows], [row.expected for row in rows]
    costs = [
        _Column(key.label, [each.cost_per_case for each in errors], number, key)
        for key, errors in (
            (Key("Realised cost", "observed"), realised),
            (Key("Expected cost", "predicted", "dash"), expected),
        )
        if any(each.cost_per_case is not None for each in errors)
    ]
    # One line never mixes the two kinds, so both are expected unless the labels give both.
    kind, found = ("Realised", realised) if report.reason is None else ("Expected", expected)
    flag_rates = [row.flag_rate or 0 for row in rows]
    done, verb = ("acted on", "acts on") if many_classes else ("flagged", "flags")
    sweep = _Sweep(
        [row.threshold for row in rows],
        flag_rates,
        chosen,
        report.single_threshold,
        mean_probability,
        costs,
        [
            _Column(f"{kind} precision", [each.precision for each in found], percent, _PRECISION),
            _Column(f"{kind} recall", [each.recall for each in found], percent, _RECALL),
        ],
        [
            _Column(f"Share {done}", flag_rates, percent),
            _Column(
                f"{done.capitalize()} a day",
                [row.flagged_per_day for row in rows],
                number,
                _FLAGGED._replace(label=done.capitalize()),
            ),
        ],
        verb,
    )
    own = report.current.realised
    if own is None or own.cost_per_case is None or report.provisional:
        # Labels that are not yet mature lean towards the class that is reported sooner.
        sweep = sweep._replace(costs=costs[::-1])
        return _chart(sweep, kind, "If the probabilities are true", report.current.expected.cost_per_case)
    return _chart(sweep, kind, "On this window's labels", own.cost_per_case, own.cost_interval)


def fitted_threshold_chart(report: RunMetrics) -> Chart | None:
    points, rows, chosen = report.sweep, report.data.rows, report.threshold
    if not points:
        return None
    costs = [point.expected_cost and point.expected_cost / rows for point in points]
    flag_rates = [point.flag_rate for point in points]
    hits = [(max(point.flag_rate * rows - point.false_positives, 0), point) for point in points]
    precision = [_share(hit, point.false_positives) for hit, point in hits]
    recall = [_share(hit, point.false_negatives) for hit, point in hits]
    sweep = _Sweep(
        [point.threshold for point in points],
        flag_rates,
        chosen.threshold,
        chosen.is_single,
        report.data.base_rate,
        [] if costs[0] is None else [_Column("Cost per case", costs, number, Key("Cost", "observed"))],
        [
            _Column("False positives", [point.false_positives for point in points], count),
            _Column("False negatives", [point.false_negatives for point in points], count),
            _Column("Precision", precision, percent, _PRECISION),
            _Column("Recall", recall, percent, _RECALL),
        ],
        [_Column("Share flagged", flag_rates, percent, _FLAGGED)],
    )
    own = dict(zip(sweep.thresholds, costs, strict=True)).get(chosen.threshold) if chosen.is_single else None
    if chosen.cost_on_fit_rows is not None:
        own = chosen.cost_on_fit_rows / rows
    return _chart(sweep, "On the fit rows", "On the fit rows", own)


def _share(hits: float, errors: float) -> float | None:
    return hits / (hits + errors) if hits + errors else None


def _chart(
    sweep: _Sweep, title: str, basis: str, own_cost: float | None, interval: tuple[float, float] | None = None
) -> Chart:
    places, cheapest, thresholds = sweep.useful, sweep.cheapest, sweep.thresholds
    rules = [Rule(THRESHOLD._replace(label=f"Threshold, {percent(sweep.chosen)}"), x=sweep.chosen)]
    if cheapest is None:
        lines, finding = _lines(sweep, sweep.errors), ""
        upper = Panel(probability_axis(title), lines, rules)
    else:
        lines, least = _lines(sweep, sweep.costs), sweep.costs[0].values[cheapest] or 0
        marker = Series(_CHEAPEST, [Point(thresholds[cheapest], least)])
        upper = Panel(linear_axis("Cost per case", heights(lines), from_zero=False), [marker, *lines], rules)
        finding = (
            f"{basis}, the cheapest of these thresholds is {percent(thresholds[cheapest])}: it costs "
            f"{number(least)} a case and {sweep.verb} {percent(sweep.flag_rates[cheapest])} of cases."
        )
        if sweep.is_rule and thresholds[cheapest] == sweep.chosen:
            finding += " That is the version's own."
        elif own_cost is not None:
            own = percent(sweep.chosen) if sweep.is_rule else "rule"
            finding += f" The version's own {own} costs {number(own_cost)} a case"
            is_noise = interval is not None and interval[0] <= least <= interval[1]
            finding += ", and the gap is within that figure's 95% interval." if is_noise else "."

    columns = [*sweep.costs, *sweep.flags, *sweep.errors]
    marks = {"chosen": sweep.chosen, "cheapest": None if cheapest is None else thresholds[cheapest]}
    rows = [
        [
            percent(thresholds[place]),
            ", ".join(word for word, marked in marks.items() if marked == thresholds[place]),
            *("" if each.values[place] is None else each.write(each.values[place]) for each in columns),
        ]
        for place in places
    ]
    ends = [thresholds[places[0]], thresholds[places[-1]], sweep.chosen]
    x = probability_axis("Threshold", ends, in_log_odds=is_lopsided(sweep.base_rate), margin=0.1)
    table = table_of(["Threshold", "Note", *(each.title for each in columns)], rows)
    return Chart(x, [upper, _flags_panel(sweep, rules)], table, finding)


def _flags_panel(sweep: _Sweep, rules: Sequence[Rule]) -> Panel:
    flags, lines = sweep.flags[-1], _lines(sweep, sweep.flags)
    write = plain_percent if flags.write is percent else plain
    some = [value for value in heights(lines) if value > 0]
    if some and is_lopsided(sweep.base_rate) and max(some) > _WIDE * min(some):
        lines = [Series(key, [point for point in points if point.y > 0]) for key, points in lines]
        return Panel(log_axis(flags.title, some, write, steps=4), lines, rules, height=100)
    return Panel(linear_axis(flags.title, some, write, steps=3), lines, rules, height=100)


def _lines(sweep: _Sweep, columns: Sequence[_Column]) -> list[Series]:
    places = sweep.useful
    return [
        Series(
            key,
            [
                Point(at, value, f"Threshold {percent(at)}\n{title} {write(value)}")
                for at, value in ((sweep.thresholds[place], values[place]) for place in places)
                if value is not None
            ],
        )
        for title, values, write, key in columns
        if key
    ]


def accuracy_chart(points: Sequence[CoveragePoint], threshold: float | None = None) -> Chart | None:
    """For many classes: how often the top class is right, against the share of cases that are acted on."""
    if not points:
        return None
    accuracies = {
        Key("Realised accuracy", "observed"): [each.accuracy for each in points],
        Key("Expected accuracy", "predicted", "dash"): [each.expected_accuracy for each in points],
    }
    notes = [f"Threshold {percent(each.threshold)}\nCoverage {percent(each.coverage)}" for each in points]
    lines = [
        Series(
            key,
            [
                Point(each.coverage, value, f"{note}\n{key.label} {percent(value)}")
                for each, value, note in zip(points, values, notes, strict=True)
                if value is not None
            ],
        )
        for key, values in accuracies.items()
    ]
    rows = [
        [percent(each.threshold), percent(each.coverage), *("" if v is None else percent(v) for v in values)]
        for each, *values in zip(points, *accuracies.values(), strict=True)
    ]
    rules, finding = [], ""
    if threshold is not None:
        # The points are on a fixed grid, so the text names the point's threshold and not the one asked for.
        near = min(points, key=lambda each: abs(each.threshold - threshold))
        rules = [Rule(THRESHOLD._replace(label=f"Threshold, {percent(near.threshold)}"), x=near.coverage)]
        right = f"{percent(near.accuracy)} of those were"
        if near.accuracy is None:
            right = f"{percent(near.expected_accuracy)} of those are expected to be"
        covered = f"A threshold of {percent(near.threshold)} covers {percent(near.coverage)} of cases"
        finding = f"{covered}, and {right} right."
    y = linear_axis("Accuracy", [*heights(lines), 1], plain_percent, from_zero=False)
    return Chart(
        probability_axis("Coverage: the share of cases acted on"),
        [Panel(y, lines, rules, height=250)],
        table_of(["Threshold", "Coverage", *(key.label for key in accuracies)], rows),
        finding,
    )
