"""Which labels tracking may learn from, and whether it has to stand still."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from calibrant.analysis.health import wording
from calibrant.analysis.tracking.history import ServedDays, by_day
from calibrant.domain.arrays import Floats
from calibrant.domain.correction import Correction
from calibrant.domain.model import Policy
from calibrant.domain.reference import FittedRanking, Reference
from calibrant.domain.times import DAY, floor_to
from calibrant.schemas.tracking import PauseCause
from calibrant.stats.drift.assessment import labels_that_count
from calibrant.stats.drift.counts import Counts
from calibrant.stats.drift.coverage import delay_quantile
from calibrant.stats.drift.label_faults import LabelFault, find_flips, find_label_faults
from calibrant.stats.drift.maturity import Maturity
from calibrant.stats.drift.overlap import measure_overlap
from calibrant.stats.drift.separation import find_ranking_fall
from calibrant.stats.tracking import DailyLabels

_LONGEST_MARGIN = 14  # days; a history that was loaded afterwards has delays as long as itself
_UNLIKE_ARRIVAL = 0.1  # the largest gap between the classes' shares that have come by some age
_FAULTS = {
    "flipped": "look flipped: they fit the probabilities only with the classes swapped",
    "only_positives": "are one-sided: hardly any is negative",
    "only_negatives": "are one-sided: hardly any is positive",
}


class Pause(NamedTuple):
    cause: PauseCause
    why: str  # a clause that follows "because"


@dataclass(frozen=True)
class Situation:
    """All that is known at one look. A server reads it from its rollups, and a backtest builds it."""

    as_of: int
    policy: Policy
    served: ServedDays
    maturity: Maturity
    reference: Reference
    ranking: FittedRanking | None
    is_stale: bool
    broken_inputs: Sequence[str] = ()
    # Predictions from these times, each [since, until), were scored on a broken input.
    broken_spans: Sequence[tuple[int, int]] = ()


@dataclass(frozen=True)
class Review:
    labels: DailyLabels
    pause: Pause | None
    last_served: Correction | None  # on the newest finished day with predictions


def review_labels(situation: Situation) -> Review:
    maturity, policy = situation.maturity.in_whole_days(situation.as_of), situation.policy
    rows = Counts.by_side(situation.served.days, None)
    served, sides = [by_day(side) for side in rows], labels_that_count(rows, maturity, policy)
    # The sides are added up first, so that what is learnt does not depend on the threshold.
    mature = situation.served.as_fitted(sides[0] + sides[1]).with_labels()

    delays = situation.served.days.delays.sum(axis=0)
    due = _labels_due(served, maturity, delays, situation)
    faults = find_label_faults(due)
    # A fault seldom starts or ends at midnight, and it reaches every day whose labels came while it lasted.
    delay_range = np.ptp([delay_quantile(delays.sum(axis=0), share) for share in (0.1, 0.9)])
    margin = (1 + min(delay_range, _LONGEST_MARGIN)) * DAY
    sound = np.ones(len(mature), np.bool_)
    for first, last in (due.starts[each.days][[0, -1]] for each in faults):
        sound &= (mature.starts < first - margin) | (mature.starts > last + margin)
    for since, until in situation.broken_spans:
        sound &= (mature.starts + DAY <= since) | (mature.starts >= until)
    mature = mature.where(sound)

    overlap = float(measure_overlap(mature, np.array([len(mature)])).possible[0])
    # In half octaves, since a change in it makes the filters start again.
    repeats = 2 ** (round(2 * math.log2(overlap)) / 2)
    sums = (each / repeats for each in (mature.labelled, mature.positives, mature.labelled_sum))
    young = (served[0] + served[1]).between(int(due.starts.max(initial=0)) + 1, None).with_labels()
    pause = (
        _feed_pause(situation)
        or _fault_pause(due, faults)
        or _fault_pause(young, find_label_faults(young) if _arrive_alike(delays) else find_flips(young))
        or _ranking_pause(situation, sides, overlap)
    )
    return Review(
        DailyLabels(mature.starts // DAY, *sums), pause, next(reversed(situation.served.corrections), None)
    )


def _labels_due(sides: Sequence[Counts], maturity: Maturity, delays: Floats, situation: Situation) -> Counts:
    """Returns the mature labels, and those of days by which both classes have usually come.

    An automatic maturity waits for as long as a class stays away, and so would hide a one-sided feed.
    """
    if not maturity.stated and delays.any(axis=1).all():
        usual = max(delay_quantile(histogram, 0.9) for histogram in delays) + 1
        overdue = floor_to(situation.as_of, DAY) - usual * DAY
        unflagged, flagged = (
            replace(side, cutoff=max(side.cutoff, overdue)) if side.state == "fair" else side
            for side in maturity.sides
        )
        maturity = replace(maturity, sides=(unflagged, flagged))
    due = labels_that_count(sides, maturity, situation.policy)
    return (due[0] + due[1]).with_labels()


def _arrive_alike(delays: Floats) -> bool:
    """Whether both classes come soon and equally quickly, so that even the first labels should look right."""
    if not delays.any(axis=1).all() or delay_quantile(delays.sum(axis=0), 0.9) > _LONGEST_MARGIN:
        return False
    negative, positive = delays.cumsum(axis=1) / delays.sum(axis=1, keepdims=True)
    return bool(np.abs(positive - negative).max() < _UNLIKE_ARRIVAL)


def _feed_pause(situation: Situation) -> Pause | None:
    if situation.broken_inputs:
        return Pause("input_broken", f"an input is broken: {', '.join(situation.broken_inputs)}")
    if situation.is_stale:
        return Pause("outcomes_stopped", "outcomes have stopped arriving")
    if situation.maturity.one_class:
        return Pause("labels_one_sided", "the labels are one-sided: one class is hardly ever reported")
    return None


def _fault_pause(days: Counts, faults: Sequence[LabelFault]) -> Pause | None:
    """A fault that is over only costs its days."""
    for fault in faults:
        if fault.days.stop == len(days):
            since = wording.date(int(days.starts[fault.days.start]))
            cause: PauseCause = "labels_flipped" if fault.kind == "flipped" else "labels_one_sided"
            return Pause(cause, f"the labels of predictions since {since} {_FAULTS[fault.kind]}")
    return None


def _ranking_pause(situation: Situation, sides: Sequence[Counts], overlap: float) -> Pause | None:
    if situation.ranking is None:
        return None
    fitted = [situation.served.as_fitted(side) for side in sides]
    if (fall := find_ranking_fall(fitted, overlap, situation.reference, situation.ranking)) is None:
        return None
    return Pause("ranking_fell", f"the ranking has fallen, from AUC {fall.fitted_auc:.2f} to {fall.auc:.2f}")
