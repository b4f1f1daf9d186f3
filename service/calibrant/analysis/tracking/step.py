"""The tracker's decision at one look: to stand still, or to serve another correction."""

from dataclasses import dataclass

from calibrant.analysis.tracking.review import Review
from calibrant.domain.correction import Correction
from calibrant.domain.times import DAY, HOUR, floor_to
from calibrant.stats.tracking import Filters, Scale, limited_step

_REST = 12 * HOUR  # or a step late in one day would be followed by another minutes later
_DOUBT = 0.05  # the fitted model is left only once it is this unlikely to be right
# A version has to move the typical log-odds by so much. At 10% positives that gains about 0.13% of the log
# loss for the first, and 0.03% for a later one.
_FIRST_MOVE, _LATER_MOVE = 0.1, 0.05
_IDLE_MOVE = 0.2  # to replace a version that has served nothing, as between two batches


@dataclass(frozen=True)
class Step:
    correction: Correction
    scale: Scale
    is_limited: bool  # the labels ask for more than one step allows


def may_step(last_step_at: int | None, as_of: int) -> bool:
    """There is at most one step in a UTC day."""
    return last_step_at is None or as_of >= max(floor_to(last_step_at, DAY) + DAY, last_step_at + _REST)


def next_step(review: Review, current: Correction | None, as_of: int, filters: Filters) -> Step | None:
    """Returns None to stand still: during a pause, or while no version would be worth making."""
    if review.pause or not len(review.labels.days):
        return None
    forecast = filters.forecast(review.labels, as_of // DAY)
    if current is None and forecast.belief_in_fit > _DOUBT:
        return None
    start, target, scale = current or Correction(), forecast.correction, forecast.scale
    least = _FIRST_MOVE if current is None else _LATER_MOVE if current == review.last_served else _IDLE_MOVE
    if scale.distance(start, target) <= least:
        return None
    correction = limited_step(start, target, scale.centre)
    return Step(correction, scale, scale.distance(correction, target) > _LATER_MOVE)
