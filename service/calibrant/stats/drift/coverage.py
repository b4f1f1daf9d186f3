"""How many predictions get a label, how late, and which go without."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from calibrant.domain.arrays import Bools, Floats
from calibrant.domain.cells import CELLS, EDGES
from calibrant.domain.times import DAY
from calibrant.stats.drift.counts import Counts

_RECENT = 30 * DAY
_FEWEST_LABELS = 10  # a side with fewer, and under a tenth of the other's coverage, is unchecked
THIN = 0.1
_MISSED_LABELS = 30  # scores that should have had so many and have none are left out by design


@dataclass(frozen=True)
class Delay:
    """Whole days from a prediction to its first report. 365 stands for any longer delay."""

    labels: int
    median_days: int
    p90_days: int


@dataclass(frozen=True)
class Reports:
    """The labels that were sent for some untreated cases, whether they count or not."""

    positives: int
    negatives: int
    expected: float  # positives among those labels
    expected_of_all: float  # positives among all the cases

    @classmethod
    def of(cls, counts: Counts) -> Self:
        positives, labelled = round(counts.positives.sum()), round(counts.labelled.sum())
        return cls(positives, labelled - positives, counts.labelled_sum.sum(), counts.untreated_sum.sum())


@dataclass(frozen=True)
class Unchecked:
    """Recent cases of which the verdict says nothing, for want of labels that count."""

    share: float  # of all recent predictions
    score_range: tuple[float, float]  # of the cases that are checked
    side: int | None  # the decision of the unchecked cases, if they are just one side of the threshold
    treated: bool  # most of them are
    reports: Reports  # of that side, or else of all cases


@dataclass(frozen=True)
class Coverage:
    """Over the predictions that the verdict looked at."""

    mature: int  # untreated, and predicted before the cut-off
    reported: int  # those of them with a label that was really sent
    immature: int  # untreated, and predicted later
    immature_reported: int
    treated: int
    positive_delay: Delay | None
    negative_delay: Delay | None
    reports: Reports
    unchecked: Unchecked | None

    @property
    def share(self) -> float | None:
        return self.reported / self.mature if self.mature else None


def delay_quantile(histogram: Floats, share: float) -> int:
    return int(histogram.cumsum().searchsorted(share * histogram.sum()))


def measure_coverage(
    sides: Sequence[Counts], cutoffs: Sequence[int], judged: Sequence[Counts], delays: Floats
) -> Coverage:
    """Takes, for each side of the threshold, its reports, its cut-off and its labels that count."""
    negative, positive = (
        Delay(round(days.sum()), delay_quantile(days, 0.5), delay_quantile(days, 0.9)) if days.any() else None
        for days in delays
    )
    mature = np.concatenate([side.starts < cutoff for side, cutoff in zip(sides, cutoffs, strict=True)])
    untreated = np.concatenate([side.untreated.sum(axis=1) for side in sides])
    labelled = np.concatenate([side.labelled.sum(axis=1) for side in sides])
    return Coverage(
        mature=round(untreated[mature].sum()),
        reported=round(labelled[mature].sum()),
        immature=round(untreated[~mature].sum()),
        immature_reported=round(labelled[~mature].sum()),
        treated=round(sum(side.predictions.sum() for side in sides) - untreated.sum()),
        positive_delay=positive,
        negative_delay=negative,
        reports=Reports.of(sides[0] + sides[1]),
        unchecked=_find_unchecked(sides, cutoffs, judged),
    )


def unlabelled_cells(cases: Floats, labelled: Floats) -> Bools:
    """Returns the scores above or below all labelled ones, as when a team acts on a cut-off of its own."""
    left_out, found = np.zeros(CELLS, np.bool_), np.flatnonzero(labelled)
    if len(found):
        coverage = labelled.sum() / cases[found[0] : found[-1] + 1].sum()
        for end in (slice(found[0]), slice(found[-1] + 1, None)):
            left_out[end] = coverage * cases[end].sum() >= _MISSED_LABELS
    return left_out


def _find_unchecked(
    sides: Sequence[Counts], cutoffs: Sequence[int], judged: Sequence[Counts]
) -> Unchecked | None:
    """Looks at each side's newest mature month, or at the newest month if none of its labels counts."""
    days = judged[0].starts[(judged[0].labelled + judged[1].labelled).any(axis=1)]
    if not len(days):
        return None
    last = int(days[-1]) + 1
    ends = [
        min(last, cutoff) if side.labelled.any() else last
        for side, cutoff in zip(judged, cutoffs, strict=True)
    ]
    recent = [side.between(_month_before(side, end), end) for side, end in zip(judged, ends, strict=True)]
    cases = np.array([side.predictions.sum(axis=0) for side in recent])
    labelled = np.array([side.labelled.sum(axis=0) for side in recent])
    coverage = labelled.sum(axis=1) / np.maximum(cases.sum(axis=1), 1)
    thin = int(coverage.argmin())
    # With fewer than five labels to expect, their absence may be chance.
    is_thin = coverage[thin] < THIN * coverage.max() and cases[thin].sum() * coverage.max() >= 5
    left_out = np.array([unlabelled_cells(*each) for each in zip(cases, labelled, strict=True)])
    whole_side = is_thin and labelled[thin].sum() < _FEWEST_LABELS
    left_out[thin] |= whole_side
    if not left_out.any():
        return None
    traffic = np.array(
        [side.between(_month_before(side, last), last).predictions.sum(axis=0) for side in sides]
    )
    checked = np.flatnonzero((labelled * ~left_out).any(axis=0))
    side = thin if whole_side and not left_out[1 - thin].any() else None
    known = (
        sides[0] + sides[1] if side is None else sides[side].between(_month_before(sides[side], last), last)
    )
    return Unchecked(
        share=float(traffic[left_out].sum() / traffic.sum()),
        score_range=(float(EDGES[checked[0]]), float(EDGES[checked[-1] + 1])),
        side=side,
        treated=bool(side is not None and known.untreated.sum() < known.predictions.sum() / 2),
        reports=Reports.of(known),
    )


def _month_before(side: Counts, end: int) -> int:
    """Back from the newest bucket, so that a monthly batch is found too."""
    return int(side.starts[: side.starts.searchsorted(end)].max(initial=side.starts[0])) - _RECENT
