"""Everything that a health verdict and its explanation need, from rollups."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from calibrant.domain.model import Policy
from calibrant.domain.reference import Reference
from calibrant.domain.tally import Feed, Series
from calibrant.domain.times import DAY, floor_to
from calibrant.stats.drift.arrival import LONGEST_DAYS
from calibrant.stats.drift.base_rate import BaseRateTest, Shift
from calibrant.stats.drift.calibration import ENOUGH_INFORMATION, CalibrationTest, Drift
from calibrant.stats.drift.counts import Counts
from calibrant.stats.drift.coverage import Coverage, measure_coverage
from calibrant.stats.drift.evidence import YEAR_DAYS, Schedule
from calibrant.stats.drift.flagged import judge_with_flagged, to_all_traffic
from calibrant.stats.drift.maturity import Maturity, find_maturity, outside
from calibrant.stats.drift.overdispersion import STORM_MEMORY
from calibrant.stats.drift.reference import ServingPeriod

Shortfall = Literal["few_labels", "labels_immature", "one_class_reported"]

# Days to read, back from the newest prediction before `as_of`. Add a stated maturity's excess over 180 days.
HISTORY_DAYS = YEAR_DAYS + LONGEST_DAYS
EARLIER_DAYS = STORM_MEMORY + 1  # before a replay; no factor remembers more


@dataclass(frozen=True)
class Assessment:
    """The status is `drift` if `drift.alarmed`; else a `warning` if the drift is suspected or there is a
    shift; else `insufficient_data` if there is a shortfall; else `ok`. For `stale`, see `feed.py`.
    """

    maturity: Maturity
    drift: Drift
    shortfall: Shortfall | None
    information: float  # sum of p (1 - p) over the labels that count; ENOUGH_INFORMATION ends the shortfall
    base_rate_shift: Shift | None
    score_shift: Shift | None
    coverage: Coverage
    labels: Sequence[Counts]  # each side's predictions, with the labels that count
    judged: Counts  # the buckets that were replayed


def assess(
    days: Series,
    hours: Series | None,
    reference: Reference,
    policy: Policy,
    as_of: int,
    *,
    segments: int | None = None,
    sharers: int = 1,
    feed: Feed | None = None,
    maturity: Maturity | None = None,
    pool: Sequence[ServingPeriod] = (),
    predecessors: Series | None = None,
    held_out: bool = False,
    as_fitted: Callable[[Counts], Counts] = lambda counts: counts,
    reweight: Callable[[list[Counts]], list[Counts]] | None = None,
) -> Assessment:
    """Judges `days`, the finished UTC days, and `hours`, those of the day of `as_of`, as they are stored.

    A segment has no hours: its unfinished day may end `days`, and is held to the line for hours.

    - `segments`: how many segments are monitored, when judging one. The alarm line is that many times 20.
      A segment has no fitted base rate to shift from.
    - `sharers`: for all traffic, how many times higher its line is because other streams share its risk.
    - `feed`: the model's outcomes, so that a dead feed under `missing_label=negative` is not read as a run of
      negatives. Leave it out only when the labels are known to be complete, as in a file.
    - `maturity`: one found before, such as the whole model's for a segment.
    - `pool`: when the series add up several versions, when each served. A day is then held to the widest
      band among the versions that served on it.
    - `predecessors`: the days of earlier versions. They are not judged, but overdispersion and overlap belong
      to the stream, or a team that retrains weekly would be in its first week for ever.
    - `held_out`: some cases were held out, though the policy may have no hold-out now.
    - `as_fitted`: takes tracking's corrections out again, for what is compared with the fit rows.
    - `reweight`: makes the labels a fair sample for a shadow version. Its sides are another model's, so
      neither is judged alone, and nor are early labels.
    """
    unflagged, flagged = (side.between(None, as_of) for side in Counts.by_side(days, hours))
    sides, counts = (unflagged, flagged), unflagged + flagged
    maturity = maturity or find_maturity(sides, days, reference, policy, as_of, feed)
    counted = labels_that_count(sides, maturity, policy)
    unweighted = (counted[0] + counted[1]).with_labels() if reweight else None
    counted = reweight(counted) if reweight else counted
    both_sides = counted[0] + counted[1]
    mature = both_sides.with_labels()
    since = _replay_start(mature if len(mature) else counts)
    judged, replayed = mature.between(since, None), slice(counts.starts.searchsorted(since or 0), None)

    schedule = Schedule(floor_to(as_of, DAY), segments=segments or sharers)
    earlier = both_sides.between(None, since or 0)
    if predecessors is not None and len(counts):
        days_before = predecessors.between(None, floor_to(int(counts.starts[0]), DAY))
        remembered = days_before.between(int(days_before.starts[-EARLIER_DAYS:].min(initial=as_of)), None)
        older = labels_that_count(Counts.by_side(remembered, None), maturity, policy)
        earlier = earlier.after(older[0] + older[1])
    earlier = earlier.take(slice(-EARLIER_DAYS, None))
    from_the_start = len(judged) == len(mature)
    calibration = CalibrationTest(
        schedule,
        reference,
        policy.tolerance,
        pool,
        from_the_start,
        earlier.with_labels(),
        unweighted=unweighted,
    )
    base_rate = BaseRateTest(schedule, reference, policy.tolerance, pool, as_fitted(earlier))
    immature = (
        counts.take(slice(0)) if reweight else _lower_bound(sides, maturity, counted).between(since, None)
    )
    if (held_out or policy.holdout) and not reweight:
        drift = judge_with_flagged(calibration, judged, immature, counted[1])
        weighted, noise = to_all_traffic(counted, since)
    else:
        drift, weighted, noise = calibration.judge(judged, immature), judged, np.ones(len(judged))
    coverage = measure_coverage(
        [side.take(replayed) for side in sides],
        [side.cutoff for side in maturity.sides],
        [side.take(replayed) for side in counted],
        days.between(since, None).delays.sum(axis=0) + (0 if hours is None else hours.delays.sum(axis=0)),
    )
    information = float(judged.variance.sum())
    return Assessment(
        maturity=maturity,
        drift=drift,
        shortfall=_shortfall(information, maturity, coverage),
        information=information,
        base_rate_shift=None if segments else base_rate.of_labels(as_fitted(weighted), drift.overlap * noise),
        score_shift=None
        if segments
        else base_rate.of_scores(as_fitted(counts.between(_replay_start(counts), None))),
        coverage=coverage,
        labels=counted,
        judged=judged,
    )


def labels_that_count(sides: Sequence[Counts], maturity: Maturity, policy: Policy) -> list[Counts]:
    is_whole = outside(sides[0].starts, maturity.incomplete)
    read = [side.missing_as_negative() if policy.missing_label == "negative" else side for side in sides]
    return [
        counts.labels_only_in(is_whole & (counts.starts < side.cutoff))
        for counts, side in zip(read, maturity.sides, strict=True)
    ]


def _lower_bound(sides: Sequence[Counts], maturity: Maturity, counted: Sequence[Counts]) -> Counts:
    """Returns the buckets from the first immature one on, with the missing labels as negatives.

    A side with no immature positive adds only its mature labels: its silence would drown the other's rise.
    """
    immature = [sides[0].starts >= side.cutoff for side in maturity.sides]
    early = [young & bool(side.positives[young].any()) for side, young in zip(sides, immature, strict=True)]
    if not np.any(early):
        return sides[0].take(slice(0))
    unflagged, flagged = (
        side.missing_as_negative().labels_only_in(young) + known
        for side, young, known in zip(sides, early, counted, strict=True)
    )
    return (unflagged + flagged).where(np.logical_or.accumulate(early[0] | early[1])).with_labels()


def _replay_start(counts: Counts) -> int | None:
    return floor_to(int(counts.starts[-1]), DAY) - (YEAR_DAYS - 1) * DAY if len(counts) else None


def _shortfall(information: float, maturity: Maturity, coverage: Coverage) -> Shortfall | None:
    if maturity.one_class:
        return "one_class_reported"
    if information >= ENOUGH_INFORMATION:
        return None
    waiting = coverage.immature_reported > coverage.reported or (coverage.immature and not coverage.mature)
    return "labels_immature" if waiting else "few_labels"
