"""An axis of probabilities: linear, or in log-odds where a linear one would crush them into a corner."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from calibrant.dashboard.charts.figure import Json, axis
from calibrant.dashboard.formats import brief

_LOPSIDED = 0.15  # below this mean, most cases share the first two of 15 equal bins
_FURTHEST = 9.5  # in log-odds, just past the outermost score cells; 0 and 1 themselves have none
_MOST_TICKS = 7  # what fits across a phone
_DECADES = (0.0001, 0.001, 0.01, 0.1)
_FINE_TICKS = (*(step * decade for decade in _DECADES[:-1] for step in (1, 2, 5)), 0.1, 0.25)


def is_lopsided(mean_probability: float | None) -> bool:
    return mean_probability is not None and not _LOPSIDED <= mean_probability <= 1 - _LOPSIDED


def _log_odds(probability: float) -> float:
    if not 0 < probability < 1:
        return math.copysign(_FURTHEST, probability - 0.5)
    return max(-_FURTHEST, min(_FURTHEST, math.log(probability / (1 - probability))))


@dataclass(frozen=True)
class Scale:
    in_log_odds: bool
    low: float = 0.0
    high: float = 1.0

    @classmethod
    def covering(cls, probabilities: Iterable[float], *, in_log_odds: bool, margin: float = 0.3) -> "Scale":
        if not in_log_odds:
            return cls(in_log_odds=False)
        places = [_log_odds(each) for each in probabilities]
        # Wide enough to hold two ticks, even when every score is the same.
        margin = max(margin, 1.2 - (max(places) - min(places)) / 2)
        return cls(True, min(places) - margin, max(places) + margin)

    def place(self, probability: float) -> float:
        """Returns a position on the axis. A value off the scale, as 0 is in log-odds, goes on its edge."""
        if not 0 < probability < 1:
            return self.low if probability <= 0 else self.high
        position = _log_odds(probability) if self.in_log_odds else probability
        return round(max(self.low, min(self.high, position)), 5)

    def is_off(self, probability: float) -> bool:
        return self.in_log_odds and not 0 < probability < 1

    def axis(self, title: str) -> Json:
        if not self.in_log_odds:
            return axis(title, range=[-0.02, 1.02], dtick=0.2, tickformat=".0%")
        ticks = self._ticks(_FINE_TICKS)
        if len(ticks) > _MOST_TICKS:
            ticks = self._ticks(_DECADES)
        return axis(
            f"{title} (log-odds scale)",
            range=[self.low, self.high],
            tickvals=[self.place(tick) for tick in ticks],
            ticktext=[f"{brief(100 * tick)}%" for tick in ticks],
        )

    def _ticks(self, lower_half: tuple[float, ...]) -> list[float]:
        mirrored = (*lower_half, 0.5, *(1 - tick for tick in reversed(lower_half)))
        return [tick for tick in mirrored if self.low <= _log_odds(tick) <= self.high]
