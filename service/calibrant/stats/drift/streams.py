"""Several tests that share one risk of a false alarm, and give one verdict.

With many classes, the top class has half of the risk, since decisions rest on it. The classes share the rest.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from calibrant.stats.drift.calibration import WORST_FIRST, Drift
from calibrant.stats.drift.episodes import Episode

TOP_CLASS_SHARERS = 2  # as `Schedule.segments`: the top class's stream alarms at this many times 20


def class_sharers(classes: int) -> int:
    """Returns `Schedule.segments` for each class against the rest."""
    return TOP_CLASS_SHARERS * classes


def worst_first(drifts: Sequence[Drift]) -> list[int]:
    """Returns the places of `drifts`, by state and then by how clear the error is.

    When one class's odds rise, the others' fall. The likelihood of "this class moved, and the others only
    made room" is that of the class against the rest, so the clearest error marks the class that moved.
    """

    def rank(place: int) -> tuple[int, float]:
        return WORST_FIRST.index(drifts[place].state), -_clearness(drifts[place])

    return sorted(range(len(drifts)), key=rank)


def _clearness(found: Drift | Episode) -> float:
    return found.deviation.score_statistic if found.deviation else 0.0


def joined(worst: Drift, drifts: Sequence[Drift]) -> Drift:
    """Returns `worst` with the episodes of all `drifts`, and their highest evidence on the first's scale."""
    whole, days = drifts[0], np.unique(np.concatenate([each.days for each in drifts]))
    scaled = [(each, whole.alarm_at / each.alarm_at) for each in drifts]
    daily = np.zeros(len(days))
    for each, scale in scaled:
        np.maximum.at(daily, days.searchsorted(each.days), scale * each.daily_evidence)
    episodes = _merged(replace(e, peak=scale * e.peak) for each, scale in scaled for e in each.episodes)
    if worst.alarmed:  # the episode that lasts is the one that the verdict describes
        said = worst.episodes[-1]
        episodes = (*episodes[:-1], replace(episodes[-1], class_name=said.class_name).showing(said.deviation))
    return replace(
        worst,
        evidence=max(scale * each.evidence for each, scale in scaled),
        alarm_at=whole.alarm_at,
        episodes=episodes,
        days=days,
        daily_evidence=daily,
        overlap=whole.overlap,
    )


def _merged(episodes: Iterable[Episode]) -> tuple[Episode, ...]:
    """Episodes that overlap become one, with the class of the clearest."""
    merged: list[Episode] = []
    for each in sorted(episodes, key=lambda each: each.start):
        if not merged or ((end := merged[-1].end) is not None and end < each.start):
            merged.append(each)
        else:
            first, end = merged[-1], None if end is None or each.end is None else max(end, each.end)
            clearest, peak = max(first, each, key=_clearness), max(first.peak, each.peak)
            both = replace(clearest, start=first.start, since=first.since, end=end, peak=peak)
            merged[-1] = both.showing(clearest.deviation)
    return tuple(merged)
