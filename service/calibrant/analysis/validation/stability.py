"""How far the distribution of the probabilities has moved from a baseline."""

from typing import NamedTuple

import numpy as np

from calibrant.analysis.validation.performance import DECILES, decile_groups
from calibrant.analysis.windows import Sums
from calibrant.domain.arrays import Floats
from calibrant.domain.cells import EDGES
from calibrant.domain.tally import Sum
from calibrant.schemas.fitting import SweepPoint
from calibrant.schemas.validation import StabilityBand, StabilityRow
from calibrant.stats.validation import psi_by_chance, psi_terms

_MODERATE, _LARGE = 0.1, 0.25
_ROUNDING = 1e-9  # a probability that ties with an edge may have been rounded another way


class Comparison(NamedTuple):
    cases: str
    baseline: str
    edges: Floats  # one more than there are bands
    before: Floats  # the baseline's rows in each band
    after: Floats

    def row(self) -> StabilityRow:
        psi = float(psi_terms(self.before, self.after).sum())
        return StabilityRow(
            cases=self.cases,
            baseline=self.baseline,
            predictions=round(self.after.sum()),
            baseline_rows=round(self.before.sum()),
            psi=psi,
            psi_by_chance=psi_by_chance(self.before, self.after),
            shift="small" if psi < _MODERATE else "moderate" if psi < _LARGE else "large",
        )

    def bands(self) -> list[StabilityBand]:
        return [
            StabilityBand(
                cases=self.cases,
                baseline=self.baseline,
                lower=self.edges[place],
                upper=self.edges[place + 1],
                baseline_share=self.before[place] / self.before.sum(),
                share=self.after[place] / self.after.sum(),
                psi=term,
            )
            for place, term in enumerate(psi_terms(self.before, self.after))
        ]


def against_period(baseline: str, earlier: Sums, sums: Sums) -> Comparison | None:
    """The bands are the baseline's deciles, as nearly as the rollups' cells allow."""
    before, after = (each.values[..., Sum.COUNT].sum(axis=(1, 2)).round() for each in (earlier, sums))
    if not (before.any() and after.any()):
        return None
    used = np.flatnonzero(before + after)
    first = used[np.flatnonzero(np.diff(decile_groups(before)[used], prepend=-1))]
    edges = np.array([0, *EDGES[first[1:]], 1])
    return Comparison("All predictions", baseline, edges, *np.add.reduceat([before, after], first, axis=1))


def fitted_deciles(sweep: list[SweepPoint]) -> tuple[Floats, Floats]:
    """Returns the edges of the fit rows' deciles, and the share in each, which holds its lower edge.

    Ties make the deciles uneven. A sweep is weighted, so the shares are those of the traffic.
    """
    above = np.array([point.flag_rate for point in sweep])
    nearest = np.unique(np.abs(above - np.arange(1, DECILES)[:, None] / DECILES).argmin(axis=1))
    cuts = nearest[(above[nearest] > 0) & (above[nearest] < 1)]
    return np.array([0, *(sweep[cut].threshold for cut in cuts), 1]), -np.diff([1, *above[cuts], 0])


def count_in_bands(edges: Floats, probability: Floats) -> Floats:
    """Takes the edges between the bands."""
    place = (edges * (1 - _ROUNDING)).searchsorted(probability, "right")
    return np.bincount(place, minlength=len(edges) + 1).astype(np.float64)
