"""Summarising a day's inputs: what is usual for each feature, its breaks, and how much they matter."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from calibrant.domain.arrays import Bools, Ints
from calibrant.domain.estimator import EstimatorSpec
from calibrant.domain.features import Row
from calibrant.domain.inputs import FeatureProfile, FeatureSummary, Sighting
from calibrant.domain.monitoring import Rollups
from calibrant.domain.tally import TALLY_SLOTS, Sum
from calibrant.domain.times import MINUTE
from calibrant.stats.inputs.impact import share_moved
from calibrant.stats.inputs.profile import as_watched, profile_of_probes
from calibrant.stats.inputs.watch import watch_day

ROWS_TO_RESCORE = 600
_GROWN = 1.25
_LONGEST_REACH = 5 * MINUTE

Summaries = tuple[FeatureSummary, ...]  # in the order of the schema


@dataclass(frozen=True)
class DaySample:
    """At least one of a day's cases, oldest first."""

    times: Ints
    rows: list[Row]
    is_whole: bool = True

    def reach(self) -> tuple[Ints, Ints]:
        """The start and end of the time that each row stands for, with the unread cases beside it."""
        gaps = np.minimum(np.diff(self.times), 0 if self.is_whole else _LONGEST_REACH)
        between = np.maximum(gaps - 1, 0)
        return self.times - np.append(0, between), self.times + 1 + np.append(between, 0)


@dataclass(frozen=True)
class Rescoring:
    """Both functions are called only for a feature that looks broken."""

    decide: Callable[[list[Row]], Bools | Ints]
    # Up to ROWS_TO_RESCORE rows from a given time to the start of the day, since a quiet day has too few.
    earlier_rows: Callable[[int], list[Row]]
    known: Sequence[Sighting] = ()  # from an earlier summary of the same day

    def already_counted(self, sighting: Sighting) -> Sighting | None:
        """Loading the estimator can take seconds, so a break is scored again only once it has grown."""
        for each in self.known:
            is_same = (each.feature, each.symptom, each.since) == (
                sighting.feature,
                sighting.symptom,
                sighting.since,
            )
            if is_same and sighting.rows < _GROWN * each.rows:
                return replace(sighting, moved=each.moved)
        return None


def count_cases(rollups: Rollups, versions: Sequence[int]) -> dict[int, int]:
    """Returns the versions' predictions in each bucket that has any, by its start."""
    is_count = (rollups.slots < TALLY_SLOTS) & (rollups.slots % len(Sum) == Sum.COUNT)
    ends = np.append(0, np.cumsum(rollups.values * is_count))[np.append(0, np.cumsum(rollups.sizes))]
    starts, bucket = np.unique(rollups.starts, return_inverse=True)
    counts = np.bincount(bucket, np.diff(ends) * np.isin(rollups.versions, versions), len(starts))
    return {int(start): int(count) for start, count in zip(starts, counts, strict=True) if count > 0}


def profiles_of(spec: EstimatorSpec) -> tuple[FeatureProfile, ...]:
    """An estimator that was stored without a profile gets one from its probe rows."""
    if not spec.profiles:
        return profile_of_probes(spec.schema, spec.probe_rows)
    return spec.profiles


def summarise_day(
    spec: EstimatorSpec,
    profiles: Sequence[FeatureProfile],
    before: Summaries | None,
    sample: DaySample,
    rescoring: Rescoring,
) -> tuple[Summaries, tuple[Sighting, ...]]:
    """`before` is the summary of the latest earlier day that has one."""
    summaries, sightings, times = [], [], sample.reach()
    for position, column in enumerate(zip(*sample.rows, strict=True)):
        profile = profiles[position]
        feature = as_watched(spec.schema.features[position], profile.categories)
        summary, found = watch_day(feature, profile, before[position] if before else None, column, times)
        summaries.append(summary)
        # Free text has no values in its profile.
        draws = profile.draws or [row[position] for row in spec.probe_rows]
        for sighting, within in found:
            if counted := rescoring.already_counted(sighting):
                sightings.append(counted)
                continue
            rows = sample.rows[within]
            if rows and len(rows) < ROWS_TO_RESCORE and sighting.since < times[0][0]:
                rows = rescoring.earlier_rows(sighting.since) + rows
            rows = rows[:: -(-len(rows) // ROWS_TO_RESCORE) or 1]
            moved = share_moved(rows, position, feature, sighting.symptom, draws, rescoring.decide)
            sightings.append(replace(sighting, moved=round(moved, 4)))
    return tuple(summaries), tuple(sightings)
