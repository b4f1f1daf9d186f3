"""Everything that a health verdict and its explanation need, from rollups."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from calibrant.domain.model import Policy
from calibrant.domain.reference import Reference
from calibrant.domain.tally import Feed, Series
from calibrant.domain.times import DAY, floor_to
from calibrant.stats.drift.arrival import LONGEST_DAYS
from calibrant.stats.drift.base_rate import BaseRateTest, Shift
from calibrant.stats.drift.calibration import ENOUGH_INFORMATION, CalibrationTest, Drift
from calibrant.stats.drift.counts import Counts
from calibrant.stats.drift.coverage import Coverage, measure_coverage
from calibrant.stats.drift.evidence import YEAR_DAYS, Clock
from calibrant.stats.drift.maturity import Maturity, maturity_of, outside
from calibrant.stats.drift.reference import Tenure

Shortfall = Literal["few_labels", "labels_immature", "one_class_reported"]

# Days to read, back from the newest prediction before `as_of`. Add a stated maturity's excess over 180 days.
HISTORY_DAYS = YEAR_DAYS + LONGEST_DAYS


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


def assess(
    days: Series,
    hours: Series | None,
    reference: Reference,
    policy: Policy,
    as_of: int,
    *,
    segments: int = 1,
    feed: Feed | None = None,
    maturity: Maturity | None = None,
    pool: Sequence[Tenure] = (),
) -> Assessment:
    """Judges `days`, the finished UTC days, and `hours`, those of the day of `as_of`, as they are stored.

    A segment has no hours: its unfinished day may end `days`, and is held to the line for hours.

    - `segments`: how many segments are monitored, when judging one. The alarm line is that many times 20.
    - `feed`: the model's outcomes, so that a dead feed under `missing_label=negative` is not read as a run of
      negatives. Leave it out only when the labels are known to be complete, as in a file.
    - `maturity`: one found before, such as the whole model's for a segment.
    - `pool`: when the series add up several versions, the tenure of each. A day is then held to the widest
      band among the versions that served on it.
    """
    counts = Counts.of(days, hours, policy).between(None, as_of)
    maturity = maturity or maturity_of(counts, days, reference, policy, as_of, feed)
    reported, immature = counts.between(None, maturity.cutoff), counts.between(maturity.cutoff, None)
    mature = reported.missing_as_negative() if policy.missing_label == "negative" else reported
    mature = mature.with_labels()
    mature = mature.where(outside(mature.starts, maturity.incomplete))

    clock = Clock(floor_to(as_of, DAY), segments=segments)
    since = _replay_start(mature if len(mature) else counts)
    judged, immature = mature.between(since, None), immature.between(since, None)

    calibration = CalibrationTest(clock, reference, policy.tolerance, pool, len(judged) == len(mature))
    base_rate = BaseRateTest(clock, reference, policy.tolerance, pool)
    delays = days.between(since, None).delays.sum(axis=0) + (0 if hours is None else hours.delays.sum(axis=0))
    coverage = measure_coverage(reported.between(since, None), immature, delays)
    information = float(judged.variance.sum())
    return Assessment(
        maturity=maturity,
        drift=calibration.judge(judged, immature),
        shortfall=_shortfall(information, maturity, coverage),
        information=information,
        base_rate_shift=base_rate.of_labels(judged),
        score_shift=base_rate.of_scores(counts.between(_replay_start(counts), None)),
        coverage=coverage,
    )


def _replay_start(counts: Counts) -> int | None:
    return floor_to(int(counts.starts[-1]), DAY) - (YEAR_DAYS - 1) * DAY if len(counts) else None


def _shortfall(information: float, maturity: Maturity, coverage: Coverage) -> Shortfall | None:
    if maturity.one_class:
        return "one_class_reported"
    if information >= ENOUGH_INFORMATION:
        return None
    waiting = coverage.immature_reported > coverage.reported or (coverage.immature and not coverage.mature)
    return "labels_immature" if waiting else "few_labels"
