"""When an alarm starts and when it ends."""

from dataclasses import dataclass

import numpy as np

from calibrant.domain.times import DAY
from calibrant.stats.drift.evidence import ALARM, Replay

_CALM = 1.0  # evidence below this is no gain at all
_CALM_DAYS = 7  # every weekday once
_SPARSE_SPAN = 30 * DAY  # batches this far apart need only two calm days


@dataclass(frozen=True)
class Episode:
    """Prediction times, each the start of a day, or of an hour of the unfinished day."""

    start: int  # the bucket that raised the alarm
    since: int  # the likeliest beginning of the drift
    end: int | None  # the day that cleared it; None while it lasts
    peak: float


@dataclass(frozen=True)
class Spell:
    """An episode, as positions among a replay's buckets."""

    onset: int
    raised: int
    last_high: int  # the last bucket at or above the alarm line
    cleared: int | None

    def episode(self, replay: Replay) -> Episode:
        end = None if self.cleared is None else int(replay.starts[self.cleared])
        peak = float(replay.evidence[self.raised : self.last_high + 1].max())
        return Episode(int(replay.starts[self.raised]), int(replay.starts[self.onset]), end, peak)


def find_spells(replay: Replay) -> list[Spell]:
    raising = np.flatnonzero(replay.evidence >= replay.clock.lines(replay.starts))
    high = np.flatnonzero(replay.evidence >= ALARM * replay.clock.segments)
    spells: list[Spell] = []
    earliest = 0
    while len(raising := raising[raising >= earliest]):
        raised = int(raising[0])
        cleared = _clearing(replay, raised)
        last_high = int(high[-1] if cleared is None else high[high < cleared][-1])
        spells.append(Spell(replay.onset(last_high, earliest), raised, last_high, cleared))
        if cleared is None:
            break
        earliest = cleared
    return spells


def _clearing(replay: Replay, raised: int) -> int | None:
    starts = replay.starts
    calm_from = None
    for day in range(raised + 1, int(starts.searchsorted(replay.clock.today))):
        if replay.evidence[day] >= _CALM:
            calm_from = None
        elif calm_from is None:
            calm_from = day
        elif day - calm_from + 1 >= _CALM_DAYS or starts[day] - starts[calm_from - 1] >= _SPARSE_SPAN:
            return day
    return None
