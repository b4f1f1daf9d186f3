"""What monitoring reads of a model's versions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from calibrant.domain.arrays import Ints
from calibrant.domain.calibrator import Calibrator
from calibrant.domain.reference import FittedRanking, Reference
from calibrant.domain.stakes import Arm, arm_of_slot
from calibrant.domain.tally import FIRST_STAKE_SLOT, Series, Sum
from calibrant.domain.times import HOUR


class VersionSummary(NamedTuple):
    """What can be known of every version without reading its document."""

    number: int
    threshold: float
    scores_of: int
    probabilities_of: int
    origin: str
    created_at: int


class Fit(NamedTuple):
    """What monitoring needs of a version's document."""

    reference: Reference
    calibrator: Calibrator
    ranking: FittedRanking | None  # None if no rows were held out
    class_references: tuple[Reference, ...] = ()

    def reference_of(self, class_index: int | None) -> Reference | None:
        """Returns None for a class that the version does not have."""
        if class_index is None:
            return self.reference
        return self.class_references[class_index] if class_index < len(self.class_references) else None


class UnknownLabels(NamedTuple):
    """Outcomes that name a class which their version does not have."""

    since: int
    counts: Counter[str]
    is_partial: bool  # only the newest were read


@dataclass(frozen=True)
class Rollups:
    """Sums by version and by hour or day. They stay sparse, so that a year of versions takes little room."""

    # These three have an element for each rollup.
    versions: Ints
    starts: Ints
    sizes: Ints  # how many of `slots` and `values` are its own
    slots: Ints
    values: Ints

    def by_version(self, versions: Sequence[int], since: int, until: int) -> tuple[Series, Ints]:
        """Returns a row for each bucket and version, and each row's version. `until` is a whole hour."""
        # A bucket starts on the hour, so its microseconds are free to tell the versions apart.
        rows = replace(self, starts=self.starts + self.versions).series(versions, since, until)
        return replace(rows, starts=rows.starts // HOUR * HOUR), rows.starts % HOUR

    @cached_property
    def has_held_out(self) -> bool:
        stakes = self.slots[self.slots >= FIRST_STAKE_SLOT] - FIRST_STAKE_SLOT
        return bool((arm_of_slot(stakes) == Arm.HELD_OUT).any())

    def series(self, versions: Sequence[int], since: int, until: int) -> Series:
        """Adds up the versions in each bucket that starts in [since, until) and has predictions."""
        kept = np.isin(self.versions, versions) & (self.starts >= since) & (self.starts < until)
        starts, bucket = np.unique(self.starts[kept], return_inverse=True)
        pairs = np.repeat(kept, self.sizes)
        series = Series.from_slots(
            starts, bucket.repeat(self.sizes[kept]), self.slots[pairs], self.values[pairs]
        )
        used = series.sums[..., Sum.COUNT].any(axis=(1, 2, 3))  # erasing cases leaves empty rollups behind
        return series if used.all() else Series(starts[used], series.sums[used], series.delays[used])
