"""The reliability diagram, over a histogram of the same cases."""

from collections.abc import Sequence
from typing import NamedTuple

from calibrant.dashboard.charts.axes import is_lopsided, linear_axis, probability_axis
from calibrant.dashboard.charts.figure import Chart, Key, Panel, Point, Rule, Series, Table, heights, table_of
from calibrant.dashboard.formats import between, count, percent, remark
from calibrant.schemas.reliability import Bin

_OBSERVED = Key("Observed, with 95% interval", "observed", "point")
_PERFECT = Key("Perfect", "muted", "dot")
_CASES = Key("Cases", "bar", "bar")
THRESHOLD = Key("Threshold", "ink", "dash")

_SLIVER = 0.02  # under 1/43, so the fullest of the score cells is always drawn
_FEW = 10


class Curve(NamedTuple):
    """The same cases in equal bins, and in the score cells, which resolve rates near 0 and 1."""

    bins: Sequence[Bin]
    cells: Sequence[Bin]

    @property
    def is_lopsided(self) -> bool:
        rates = _rates(self.bins)
        cases = sum(each.bin.count for each in rates)
        return is_lopsided(sum(each.bin.count * each.predicted for each in rates) / cases if cases else None)


class _Rates(NamedTuple):
    predicted: float
    observed: float
    bin: Bin


def _rates(bins: Sequence[Bin]) -> list[_Rates]:
    return [
        _Rates(each.mean_probability, each.observed_rate, each)
        for each in bins
        if each.count and each.mean_probability is not None and each.observed_rate is not None
    ]


def reliability_chart(
    curve: Curve, *, other: tuple[str, Curve] | None = None, threshold: float | None = None
) -> Chart | None:
    """Returns the diagram, or None if there is no label. `other` is a named curve to compare with."""
    in_log_odds = curve.is_lopsided
    own = _rates(curve.cells if in_log_odds else curve.bins)
    if not own:
        return None
    name, other_curve = other or ("", Curve([], []))
    compared = _rates(other_curve.cells if in_log_odds else other_curve.bins)
    # This line has no intervals, so a bin of a few cases, all of one class, would pass for a large error.
    drawn = [
        each for each in compared if 0 < each.observed < 1 or (not in_log_odds and each.bin.count >= _FEW)
    ]
    scores = [edge for each in own for edge in (each.bin.lower, each.bin.upper)]
    scores += [each.predicted for each in drawn]
    observed = [each.observed for each in own + drawn if 0 < each.observed < 1]
    x = probability_axis("Predicted probability", scores, in_log_odds=in_log_odds, margin=0.1)
    y = probability_axis("Observed rate", scores + observed, in_log_odds=in_log_odds)

    cases = sum(each.bin.count for each in own)
    telling = [each for each in own if y.holds(each.observed) or not _is_uninformative(each, cases)]
    ends = [each for each in (0, 1, *scores, *x.ticks) if x.holds(each) and y.holds(each)]
    lines = [
        Series(_OBSERVED, _observed(telling)),
        Series(Key(name, "fitted"), [Point(*each[:2], _describe(each, name)) for each in drawn]),
        Series(_PERFECT, [Point(end, end) for end in (min(ends), max(ends))]),
    ]
    rules = [Rule(THRESHOLD, x=threshold)] if threshold is not None and x.holds(threshold) else []
    bars = Series(_CASES, [_bar(each) for each in own])
    histogram = Panel(linear_axis("Cases", [*heights([bars]), 2], steps=2), [bars], height=48)
    return Chart(x, [Panel(y, lines, rules, height=250), histogram], _table(own, name, compared))


def _is_uninformative(rates: _Rates, cases: int) -> bool:
    """Whether a bin is tiny and agrees with its prediction. Its interval would cross the whole diagram."""
    return rates.bin.count < _SLIVER * cases and not remark(rates.bin)


def _range(each: Bin) -> str:
    return f"{percent(each.lower)} to {percent(each.upper)}"


def _describe(rates: _Rates, name: str = "") -> str:
    return (
        f"{name}\nPredicted {percent(rates.predicted)}\n"
        f"Observed {percent(rates.observed)}{between(rates.bin.interval, shares=True)}\n"
        f"{count(rates.bin.count)} cases from {_range(rates.bin)}"
    ).lstrip()


def _observed(bins: list[_Rates]) -> list[Point]:
    # Larger with more cases, so that the eye does not go to the sparse tails.
    most = max(each.bin.count for each in bins)
    radii = [round(2.5 + 3.5 * (each.bin.count / most) ** 0.5, 1) for each in bins]
    return [
        Point(each.predicted, each.observed, _describe(each), each.bin.interval, radius=radius)
        for each, radius in zip(bins, radii, strict=True)
    ]


def _bar(rates: _Rates) -> Point:
    return Point(rates.predicted, rates.bin.count, _describe(rates), span=(rates.bin.lower, rates.bin.upper))


def _table(own: list[_Rates], name: str, compared: list[_Rates]) -> Table:
    rows = [
        [
            _range(each.bin),
            count(each.bin.count),
            percent(each.predicted),
            percent(each.observed),
            " to ".join(map(percent, each.bin.interval or ())),
            remark(each.bin),
        ]
        for each in own + compared
    ]
    for row in rows[len(own) :]:
        row[0] = f"{name}: {row[0]}"
    return table_of(["Probability", "Cases", "Predicted", "Observed", "95% interval", "Note"], rows)
