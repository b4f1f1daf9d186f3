"""An axis: which values it covers, where each of them falls, and which of them are named."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise
from typing import Literal

Scale = Literal["linear", "log", "log-odds", "time"]

CHARACTER_WIDTH = 7  # in pixels, of a digit in the widest of the usual fonts
_LOPSIDED = 0.15  # below this mean, most cases share the first two of 15 equal bins
_FURTHEST = 9.5  # in log-odds, just past the outermost score cells; 0 and 1 themselves have none
_MOST_TICKS = 9
_NEGLIGIBLE = 1e-12  # rounding error, which must not be stretched to fill an axis
_DECADES = (0.0001, 0.001, 0.01, 0.1)
_FINE_TICKS = (*(step * decade for decade in _DECADES[:-1] for step in (1, 2, 5)), 0.1, 0.25)
_HOUR, _DAY = 3600, 86_400
_MONDAY = 4 * _DAY  # the first one after the epoch


def _log_odds(probability: float) -> float:
    if not 0 < probability < 1:
        return math.copysign(math.inf, probability - 0.5)
    return max(-_FURTHEST, min(_FURTHEST, math.log(probability / (1 - probability))))


_TRANSFORMS: dict[Scale, Callable[[float], float]] = {
    "linear": float,
    "time": float,
    "log": lambda value: math.log10(value) if value > 0 else -math.inf,
    "log-odds": _log_odds,
}


@dataclass(frozen=True)
class Axis:
    """`low` and `high` are in the scale's own units, such as log-odds. Times are Unix times."""

    title: str
    low: float
    high: float
    ticks: Mapping[float, str]
    scale: Scale = "linear"

    def place(self, value: float) -> float:
        """Returns a value in the scale's units. One that is off the axis, as 0 in log-odds, is on its end."""
        return max(self.low, min(self.high, _TRANSFORMS[self.scale](value)))

    def share(self, value: float) -> float:
        """Returns how far along the axis a value is, from 0 to 1."""
        return (self.place(value) - self.low) / (self.high - self.low)

    def holds(self, value: float) -> bool:
        return self.low <= _TRANSFORMS[self.scale](value) <= self.high

    def ticks_within(self, width: int) -> list[tuple[float, str]]:
        """Returns as many evenly chosen ticks as can be read side by side in `width` pixels."""
        ticks = list(self.ticks.items())
        for stride in range(1, len(ticks)):
            if all(
                (self.share(right) - self.share(left)) * width >= CHARACTER_WIDTH * (len(a + b) / 2 + 1)
                for (left, a), (right, b) in pairwise(ticks[::stride])
            ):
                return ticks[::stride]
        return ticks[:1]


def plain(value: float) -> str:
    """Writes a tick with no prefix such as m or k, and no exponent unless it would be very long."""
    if value and not 1e-9 <= abs(value) < 1e10:
        return f"{value:g}"
    return f"{round(value, 12) + 0:,.12f}".rstrip("0").rstrip(".") if abs(value) < 1000 else f"{value:,.10g}"


def plain_percent(share: float) -> str:
    return f"{plain(100 * share)}%"


def linear_axis(
    title: str,
    values: Iterable[float],
    write: Callable[[float], str] = plain,
    *,
    from_zero: bool = True,
    steps: int = 5,
) -> Axis:
    """Covers `values` in at most about `steps` round steps."""
    covered = [*values, *[0.0] * from_zero]
    low, high = min(covered), max(covered)
    if math.isclose(low, high, rel_tol=1e-4, abs_tol=_NEGLIGIBLE):
        low, high = min(low, 0), max(high, 0) if abs(low) > _NEGLIGIBLE else 1
    decade = 10.0 ** math.floor(math.log10((high - low) / steps))
    step = next(
        decade * each for each in (1, 2, 5, 10) if decade * each * steps >= high - low - 1e-9 * decade
    )
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    ticks = {each * step: write(each * step) for each in range(first, last + 1)}
    return Axis(title, first * step, last * step, ticks)


def log_axis(
    title: str, values: Sequence[float], write: Callable[[float], str] = plain, *, steps: int = 6
) -> Axis:
    """Covers positive `values` in whole powers of ten."""
    low = math.floor(math.log10(min(values)) + 1e-9)
    high = max(math.ceil(math.log10(max(values)) - 1e-9), low + 1)
    powers = range(low, high + 1, math.ceil((high - low) / steps))
    return Axis(f"{title} (log scale)", low, high, {10.0**each: write(10.0**each) for each in powers}, "log")


def is_lopsided(mean_probability: float | None) -> bool:
    return mean_probability is not None and not _LOPSIDED <= mean_probability <= 1 - _LOPSIDED


def probability_axis(
    title: str, probabilities: Iterable[float] = (), *, in_log_odds: bool = False, margin: float = 0.3
) -> Axis:
    """Runs from 0 to 1, or covers `probabilities` in log-odds where they would be crushed into a corner."""
    if not in_log_odds:
        return linear_axis(title, [1], plain_percent)
    places = [max(-_FURTHEST, min(_FURTHEST, _log_odds(each))) for each in probabilities]
    # Wide enough to hold two ticks, even when every score is the same.
    margin = max(margin, 1.2 - (max(places) - min(places)) / 2)
    low, high = min(places) - margin, max(places) + margin
    for lower_half in (_FINE_TICKS, _DECADES):
        mirrored = (*lower_half, 0.5, *(1 - tick for tick in reversed(lower_half)))
        ticks = {tick: plain_percent(tick) for tick in mirrored if low <= _log_odds(tick) <= high}
        if len(ticks) <= _MOST_TICKS:
            break
    return Axis(f"{title} (log-odds scale)", low, high, ticks, "log-odds")


def time_axis(since: datetime, until: datetime) -> Axis:
    """Names whole hours, days, Mondays, months or years, in UTC."""
    low, high = since.timestamp(), until.timestamp()
    for step in (_HOUR, 3 * _HOUR, 6 * _HOUR, _DAY, 2 * _DAY, 7 * _DAY, 14 * _DAY):
        if high - low <= _MOST_TICKS * step:
            first = math.ceil((low - _MONDAY) / step) * step + _MONDAY
            moments = [datetime.fromtimestamp(at, UTC) for at in range(first, int(high) + 1, step)]
            ticks = {at.timestamp(): f"{at:%H:%M}" if at.hour else f"{at.day} {at:%b}" for at in moments}
            return Axis("", low, high, ticks, "time")
    start, end = (12 * at.year + at.month - 1 for at in (since.astimezone(UTC), until.astimezone(UTC)))
    least = math.ceil((end - start) / _MOST_TICKS)
    step = next((each for each in (1, 2, 3, 6) if each >= least), 12 * math.ceil(least / 12))
    months = [
        datetime(at // 12, at % 12 + 1, 1, tzinfo=UTC) for at in range(start, end + 1) if at % step == 0
    ]
    ticks = {at.timestamp(): f"{at:%b %Y}" if step < 12 else f"{at:%Y}" for at in months if at >= since}
    return Axis("", low, high, ticks, "time")
