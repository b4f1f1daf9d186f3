"""How labelled rows stand for the traffic that they came from."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from calibrant.analysis.gate.comparison import Paired, Unchecked
from calibrant.analysis.windows import Window
from calibrant.domain.arrays import Floats, Ints
from calibrant.domain.selection import Selection
from calibrant.domain.tally import Sum, decide
from calibrant.domain.version import Version
from calibrant.operations.monitoring.windows import read_sums
from calibrant.operations.registry.production import Traffic, pages, strata_of
from calibrant.stats.batches import LONGEST_BATCH
from calibrant.stats.drift.maturity import outside
from calibrant.stats.weights import Weights, count_strata, stratum_of, weigh
from calibrant.storage.database import Database
from calibrant.storage.labelled import Labelled
from calibrant.storage.replay import Page

# Given rows were picked by the decision if one side has under this part of its share of the traffic.
_LOPSIDED = 0.25


@dataclass(frozen=True)
class Reweighting:
    of_rows: Floats  # how many cases each labelled row stands for
    unchecked_cases: float  # how many cases none of them stands for
    _weights: Weights
    _window: Window

    def unchecked_pages(self, database: Database, *, features: bool = False) -> Iterator[Page]:
        """Yields the cases that no labelled row stands for, or the newest of very many."""
        if not self.unchecked_cases:
            return
        for page in pages(database, self._window.selection, features=features):
            kept = self._weights.unchecked.ravel()[strata_of(page)]
            if (kept := kept & outside(np.array(page.predicted_at), self._window.incomplete)).any():
                yield page.where(kept)


def reweight(
    database: Database, source: Labelled, times: Ints, strata: Ints, *, same_scores: bool
) -> Reweighting | None:
    """Takes some of the rows of `source`. Returns None if the labels of their time are a fair sample.

    For a candidate with the `same_scores`, the active version's probabilities are a better guide to a cell
    without labels than its neighbours are, which may decide otherwise.
    """
    if not len(times):
        return None
    span = _around(source.selection, times)
    window = Window(
        span, None, source.skipping, False, source.policy, int(times.max()), counted=source.counted
    )
    with database.read() as connection:
        sums = read_sums(connection, window)
    if sums.weights.is_fair:
        return None
    cases = sums.mature[..., Sum.COUNT].sum(axis=-1)
    weights = weigh(cases, count_strata(strata), sums.usable, joining=not same_scores)
    if weights.is_fair:
        return None
    return Reweighting(
        weights.per_label.ravel()[strata], float(cases[weights.unchecked].sum()), weights, window
    )


def reweight_given(paired: Paired, active: Version, traffic: Traffic | None, *, same_scores: bool) -> Paired:
    """Weights a file's rows to recent traffic if they nearly lack one side of the threshold."""
    if traffic is None or not len(paired.labels):
        return paired
    given, served = (
        stratum_of(probability, decide(probability, active.threshold))
        for probability in (active.calibrator(paired.baseline), active.calibrator(traffic.scores))
    )
    rows, cases = count_strata(given), count_strata(served)
    if (rows.sum(axis=0) / len(given) >= _LOPSIDED * cases.sum(axis=0) / len(served)).all():
        return paired
    # Scaled so that the fuller side has a label for every case.
    cases *= (rows.sum(axis=0) / np.maximum(cases.sum(axis=0), 1)).max()
    if (weights := weigh(np.maximum(cases, rows), rows, joining=not same_scores)).is_fair:
        return paired
    lacking = traffic.scores[weights.unchecked.ravel()[served]]
    scores = lacking if same_scores else np.empty(0)
    unchecked = Unchecked(scores, scores, float(cases[weights.unchecked].sum()))
    return replace(paired, weights=weights.per_label.ravel()[given], unchecked=unchecked)


def _around(selection: Selection, times: Ints) -> Selection:
    """In a batch that is sorted by score, the cases without labels come before or after all the others."""
    since, until = int(times.min()) - LONGEST_BATCH, int(times.max()) + LONGEST_BATCH
    return selection.during(
        since if selection.since is None else max(since, selection.since),
        until if selection.until is None else min(until, selection.until),
    )
