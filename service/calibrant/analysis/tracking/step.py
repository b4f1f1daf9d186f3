"""The tracker's decision at one look: to stand still, or to serve another correction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from calibrant.analysis.tracking.review import Review
from calibrant.domain.correction import Correction
from calibrant.domain.reference import Reference
from calibrant.domain.times import DAY, HOUR, floor_to
from calibrant.stats.tracking import LARGEST_STEP, Filters, Scale, limited_step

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
    target: Correction  # what the labels ask for

    @property
    def is_limited(self) -> bool:
        return self.scale.distance(self.correction, self.target) > _LATER_MOVE


def may_step(last_step_at: int | None, as_of: int) -> bool:
    """There is at most one step in a UTC day."""
    return last_step_at is None or as_of >= max(floor_to(last_step_at, DAY) + DAY, last_step_at + _REST)


def next_step(
    review: Review, current: Correction | None, as_of: int, filters: Filters, classes: int = 0
) -> Step | None:
    """Returns None to stand still: during a pause, or while no version would be worth making."""
    if review.pause or not len(review.labels.days):
        return None
    forecast = filters.forecast(review.labels, as_of // DAY)
    if current is None and forecast.belief_in_fit > _DOUBT / max(classes, 1):
        return None
    start, target, scale = current or Correction(), forecast.correction, forecast.scale
    least = _FIRST_MOVE if current is None else _LATER_MOVE if current == review.last_served else _IDLE_MOVE
    if scale.distance(start, target) <= least:
        return None
    # One class can rise while its rival falls, so each gets half of the limit.
    correction = limited_step(start, target, scale.centre, LARGEST_STEP / (2 if classes else 1))
    return Step(correction, scale, target)


def next_class_steps(
    reviews: Sequence[Review],
    references: Sequence[Reference],
    current: Sequence[Correction],
    as_of: int,
    filters: Sequence[Filters],
) -> list[Step]:
    """Tracks each class against the rest. Returns a step for every class, or none at all."""
    held, scales = current or [Correction()] * len(reviews), list(map(Scale.of, references))
    steps = [
        next_step(review, held[n] if current else None, as_of, filters[n], len(reviews))
        or Step(held[n], scales[n], held[n])
        for n, review in enumerate(reviews)
    ]
    weights = [each.weight + 1e-12 for each in references]

    def centred(corrections: list[Correction]) -> list[Correction]:
        """A level that all share changes no probability. Labels of a new class would keep asking for one."""
        shifts = [each.shift(step.scale.centre) for each, step in zip(corrections, steps, strict=True)]
        return [replace(c, level=c.level - float(np.average(shifts, weights=weights))) for c in corrections]

    corrections, targets = centred([s.correction for s in steps]), centred([s.target for s in steps])
    steps = list(map(Step, corrections, (step.scale for step in steps), targets))
    # Among many classes, noise moves some one by a little every day.
    moves = np.array([s.scale.distance(start, s.target) for start, s in zip(held, steps, strict=True)])
    is_worthwhile = np.average(moves**2, weights=weights) > _FIRST_MOVE**2 or moves.max() > _IDLE_MOVE
    return steps if is_worthwhile else []
