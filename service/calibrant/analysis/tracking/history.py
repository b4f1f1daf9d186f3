"""The sums that tracking learns from, and how they read with the corrections taken out again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields

import numpy as np

from calibrant.analysis.health.snapshot import Snapshot
from calibrant.domain.arrays import Floats, Ints
from calibrant.domain.cells import CELLS, cell_of
from calibrant.domain.correction import Correction, uncorrected
from calibrant.domain.monitoring import Rollups
from calibrant.domain.tally import TALLY_SLOTS, Series, Sum
from calibrant.domain.times import DAY, floor_to
from calibrant.stats.drift.counts import Counts

_MEMORY, _MEMORY_STEP = 365 * DAY, 180 * DAY
_COUNT_OF_SUM = {"labelled_sum": "labelled", "untreated_sum": "untreated", "predictions_sum": "predictions"}


def first_day_read(newest_day: int) -> int:
    """Returns a day at least a year back. It moves only twice a year, so the filters can keep their work."""
    return floor_to(newest_day - _MEMORY, _MEMORY_STEP)


@dataclass(frozen=True)
class ServedDays:
    """The finished days of the versions that share one fitted calibrator.

    `days` has a row for each day and version that made predictions, and `corrections` has that version's.
    """

    days: Series
    corrections: Sequence[Correction]

    def as_fitted(self, rows: Counts) -> Counts:
        """Takes counts with the rows of `days`, and returns them by day with the corrections taken out."""
        level, tilt = _coefficients(self.corrections)
        return _restated(rows, level, tilt) if level.any() or tilt.any() else by_day(rows)


def without_corrections(snapshot: Snapshot, versions: Sequence[int]) -> Callable[[Counts], Counts]:
    """Returns a function that takes each day's or hour's mean correction out of these versions' counts."""
    tracked = {
        n: each for n in versions if n in snapshot.fits and (each := snapshot.fits[n].calibrator.correction)
    }
    if not tracked:
        return lambda counts: counts
    parts = (snapshot.days, snapshot.hours)
    starts, bucket = np.unique(np.concatenate([part.starts for part in parts]), return_inverse=True)
    stored = snapshot.lineage.stored_as(tuple(versions))
    cases = np.concatenate([_cases_in(part) * np.isin(part.versions, stored) for part in parts])
    used = [tracked.get(abs(number), Correction()) for part in parts for number in part.versions.tolist()]
    total = np.maximum(np.bincount(bucket, cases), 1)
    means = np.array([np.bincount(bucket, cases * each) / total for each in _coefficients(used)])
    return lambda counts: _restated(counts, *means[:, starts.searchsorted(counts.starts)])


def _coefficients(corrections: Sequence[Correction]) -> Floats:
    """Returns a row of levels and a row of tilts."""
    return np.array([(each.level, each.tilt) for each in corrections]).reshape(-1, 2).T


def _cases_in(rollups: Rollups) -> Floats:
    is_count = (rollups.slots < TALLY_SLOTS) & (rollups.slots % len(Sum) == Sum.COUNT)
    rollup = np.arange(len(rollups.sizes)).repeat(rollups.sizes)
    return np.bincount(rollup, rollups.values * is_count, len(rollups.sizes)).astype(np.float64)


def by_day(rows: Counts) -> Counts:
    starts, first = np.unique(rows.starts, return_index=True)
    if len(starts) == len(rows):
        return rows
    return Counts(starts, *(np.add.reduceat(getattr(rows, each.name), first) for each in fields(rows)[1:]))


def _restated(rows: Counts, level: Floats, tilt: Floats) -> Counts:
    """Moves each cell's cases to the cell of their mean fitted probability, and adds up each day's rows."""
    row, cell = np.nonzero(rows.predictions)
    columns = {each.name: getattr(rows, each.name)[row, cell] for each in fields(rows)[1:]}
    level, tilt = level[row], tilt[row]
    # Uncorrected rows are left exactly as they are, or the first step would change every earlier day.
    moved = (level != 0) | (tilt != 0)
    for total, count in _COUNT_OF_SUM.items():
        cases = columns[count][moved]
        mean = np.minimum(columns[total][moved] / np.maximum(cases, 1e-300), 1)
        columns[total][moved] = cases * uncorrected(mean, level[moved], tilt[moved])
    cell[moved] = cell_of(columns["predictions_sum"][moved] / columns["predictions"][moved])
    starts, day = np.unique(rows.starts, return_inverse=True)
    place: Ints = day[row] * CELLS + cell
    sums = (np.bincount(place, each, len(starts) * CELLS).astype(np.float64) for each in columns.values())
    return Counts(starts, *(each.reshape(-1, CELLS) for each in sums))
