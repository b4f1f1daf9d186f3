"""Which rows the gate compares two versions on. The candidate must not have been fitted on them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from calibrant.analysis.explain.input_breaks import Inputs
from calibrant.analysis.gate.limits import GateLimits
from calibrant.analysis.traffic import WeightedRows
from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.rows import ScoredRows, StoredRows
from calibrant.domain.times import DAY, to_datetime
from calibrant.domain.version import FitRows, Version
from calibrant.stats.fingerprints import recognises, scrambled

_WINDOW = 30 * DAY
# The window reaches further back until it holds this many times the fewest positives that give a verdict.
_MARGIN = 4


@dataclass(frozen=True)
class GateRows:
    sample: WeightedRows[ScoredRows]
    description: str
    remedy: str  # how to get more rows
    refused: int = 0  # rows that the active version answers and the candidate cannot
    notes: list[str] = field(default_factory=list)
    doubt: str | None = None  # why no rows at all could pass the candidate just now
    has_inputs: bool = False  # as the shadow, the candidate's estimator scored all the latest cases

    @classmethod
    def none(cls, remedy: str) -> Self:
        return cls(WeightedRows(ScoredRows()), "no rows", remedy)

    def held_by(self, inputs: Inputs) -> Self:
        """A recalibration that is promoted during a break would be judged, and trusted, on broken scores."""
        if not inputs.broken:
            return self
        name = inputs.broken[0].feature
        return replace(self, doubt=f"The input {name!r} is broken. Mend it, and then promote the candidate.")


def was_fitted_on(version: Version, scores: Floats, labels: Bools | Ints) -> bool:
    return any(recognises(each, scores, labels) for each in version.fit_rows.fingerprints)


def without_fit_rows(rows: StoredRows, fit_rows: FitRows) -> StoredRows:
    """Drops the part of a batch that a recalibration was fitted on. No row is older than `fit_rows.until`."""
    in_batch = rows.times <= (fit_rows.tie_until or fit_rows.until or 0)
    return rows.take(~(in_batch & (scrambled(rows.seqs) < fit_rows.tie)))


def newest_rows(
    pages: Iterable[StoredRows], limits: GateLimits, batch_start: Callable[[int], int]
) -> StoredRows:
    """Returns the newest 30 days of pages that come newest first, or more if a class has too few rows.

    `batch_start` moves a time back so that it divides no batch.
    """
    read, found, since, wanted = [], np.zeros(2, np.int64), None, _MARGIN * limits.min_positives
    for page in pages:
        read.append(page)
        found += np.bincount(page.labels, minlength=2)
        if since is None and found.min() >= wanted:
            rows = StoredRows.join(read)
            enough = max(np.flatnonzero(rows.labels == label)[wanted - 1] for label in (False, True))
            since = batch_start(int(min(rows.times[enough], rows.times[0] + 1 - _WINDOW)))
        if since is not None and (not len(page) or page.times[-1] < since):
            break
    return StoredRows.join(page if since is None else page.take(page.times >= since) for page in read)


def production_remedy(fit_rows: FitRows, *, needs_features: bool) -> str:
    conditions = ["untreated", "with a mature label"]
    if needs_features:
        conditions.append("with their features stored")
    if fit_rows.until is not None:
        until = to_datetime(fit_rows.until)
        conditions.append(f"newer than the candidate's fit rows ({until:%Y-%m-%d %H:%M} UTC)")
    return (
        f"Stored rows count if they are {', '.join(conditions[:-1])} and {conditions[-1]}. Wait for more, "
        "or give other labelled rows with `data`."
    )
