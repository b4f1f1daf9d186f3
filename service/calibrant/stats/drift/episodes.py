"""When an alarm starts and when it ends."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from calibrant.domain.times import DAY
from calibrant.stats.drift.bets import GENTLEST
from calibrant.stats.drift.deviation import Deviation
from calibrant.stats.drift.evidence import ALARM, Replay

_CALM = 1.0  # evidence below this is no gain at all
_CALM_DAYS = 7  # every weekday once
_SPARSE_SPAN = 30 * DAY  # batches this far apart need only two calm days
_STRONG_OVERDISPERSION = 4.0
_REFUTED = -np.log(100)  # a loss that a lasting drift of the size bet on hardly ever causes
_NEAR_PEAK = 0.999  # evidence at the cap differs from day to day by rounding

# Given a replay, an episode's earliest bucket, its peak and a later one: whether the error has shrunk since.
HasReceded = Callable[[Replay, int, int, int], bool]


@dataclass(frozen=True)
class Episode:
    """Prediction times, each the start of a day, or of an hour of the unfinished day."""

    start: int  # the bucket that raised the alarm
    since: int  # the likeliest beginning of the drift
    end: int | None  # the day that cleared it; None while it lasts
    peak: float
    deviation: Deviation | None = field(default=None, compare=False)  # at its height
    class_name: str | None = None  # of many classes, the one that moved

    def showing(self, deviation: Deviation | None) -> "Episode":
        """Takes the deviation's start, which the verdict quotes and which rests on more labels.

        A start after the alarm is that of a later error, which took over from the one that raised it.
        """
        since = deviation.since if deviation and deviation.since <= self.start else self.since
        return replace(self, since=since, deviation=deviation)


@dataclass(frozen=True)
class EpisodeSpan:
    """An episode, as positions among a replay's buckets."""

    earliest: int  # the first bucket after the previous episode
    onset: int
    raised: int
    last_high: int  # the last bucket at or above the alarm line
    cleared: int | None
    recovering: bool = False  # under the alarm line, and the labels show that the error has shrunk

    def episode(self, replay: Replay) -> Episode:
        end = None if self.cleared is None else int(replay.starts[self.cleared])
        peak = float(replay.evidence[self.raised : self.last_high + 1].max())
        return Episode(int(replay.starts[self.raised]), int(replay.starts[self.onset]), end, peak)


def find_episodes(
    replay: Replay, has_receded: HasReceded = lambda *_: True
) -> tuple[Replay, list[EpisodeSpan]]:
    """Returns the episodes, and the replay with the evidence that a cleared one left behind written off."""
    lines = replay.schedule.lines(replay.starts)
    spans: list[EpisodeSpan] = []
    earliest, last = 0, len(lines) - 1
    while len(raising := np.flatnonzero(replay.evidence[earliest:] >= lines[earliest:])):
        raised = earliest + int(raising[0])
        peak, cleared = _clearing(replay, earliest, raised, has_receded)
        last_high = int(np.flatnonzero(replay.evidence[:cleared] >= ALARM * replay.schedule.segments)[-1])
        recovering = cleared is None and last_high < last and has_receded(replay, earliest, peak, last)
        spans.append(
            EpisodeSpan(earliest, replay.onset(raised, earliest), raised, last_high, cleared, recovering)
        )
        if cleared is None:
            break
        replay, earliest = replay.written_down(cleared, _CALM), cleared + 1
    return replay, spans


def _clearing(replay: Replay, earliest: int, raised: int, has_receded: HasReceded) -> tuple[int, int | None]:
    """Returns the bucket of the episode's latest peak, and the one that cleared it."""
    evidence, starts = replay.evidence.tolist(), replay.starts.tolist()

    def lasted(since: int, day: int) -> bool:
        sparse = day - since >= 2 and starts[day] - starts[since] >= _SPARSE_SPAN
        return bool(sparse or day - since >= _CALM_DAYS)

    peak = uneasy = raised
    for day in range(raised + 1, int(replay.starts.searchsorted(replay.schedule.today))):
        if evidence[day] >= _CALM:
            uneasy = day
        if evidence[day] >= _NEAR_PEAK * evidence[peak]:
            peak = day
        if lasted(uneasy, day) and has_receded(replay, earliest, peak, day):
            return peak, day
        if lasted(peak, day) and _is_refuted(replay, peak, day):
            return peak, day
    return peak, None


def _is_refuted(replay: Replay, peak: int, day: int) -> bool:
    """Returns whether the drift seen at `peak` is over, although overdispersion keeps the evidence high.

    Without it the evidence falls fast enough, and this would end alarms on slight drifts too soon.
    """
    if replay.overdispersion[day] < _STRONG_OVERDISPERSION:
        return False
    leader, *gentlest = replay.gains[peak + 1 : day + 1, [replay.leader(peak), *GENTLEST]].sum(axis=0)
    return bool(leader <= _REFUTED and max(gentlest) <= 0)
