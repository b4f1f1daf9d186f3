"""How the K + 1 streams of a model of K classes share one risk of a false alarm, and which is named first.

The top class's stream has half of the risk, since the decisions rest on it, and the classes share the rest.
"""

from collections.abc import Sequence

from calibrant.stats.drift.calibration import WORST_FIRST, Drift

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
        drift = drifts[place]
        return WORST_FIRST.index(drift.state), -drift.deviation.score_statistic if drift.deviation else 0.0

    return sorted(range(len(drifts)), key=rank)
