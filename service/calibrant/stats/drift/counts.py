"""Rollups as a policy reads them, reduced to the few sums that the detector needs."""

from dataclasses import dataclass, fields, replace
from functools import cache, cached_property
from typing import Self

import numpy as np

from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.cells import CELLS
from calibrant.domain.model import Policy
from calibrant.domain.tally import TALLY_SHAPE, Series, State, Sum

_CELL_SHAPE = TALLY_SHAPE[1:]
_CELL_SLOTS = int(np.prod(_CELL_SHAPE))


def apply_policy(sums: Floats, policy: Policy, *, mature: bool = True) -> Floats:
    """A copy of `sums` (..., *TALLY_SHAPE) with each case in the state that the policy gives it.

    Flagged cases become TREATED under `flagged_are_treated`. Unlabelled ones become NEGATIVE under
    `missing_label=negative`, unless `mature` says that they were predicted after the maturity cut-off.
    """
    read = sums.copy()
    if policy.flagged_are_treated:
        read[..., 1, :, :] = 0
        read[..., 1, State.TREATED, :] = sums[..., 1, :, :].sum(axis=-2)
    if mature and policy.missing_label == "negative":
        read[..., State.NEGATIVE, :] += read[..., State.UNLABELLED, :]
        read[..., State.UNLABELLED, :] = 0
    return read


@dataclass(frozen=True)
class Counts:
    """One row a bucket that has predictions, oldest first. `*_sum` adds up those cases' probabilities."""

    starts: Ints
    # (buckets, cells). Treated cases are in none of these.
    labelled: Floats
    labelled_sum: Floats
    positives: Floats
    untreated: Floats
    untreated_sum: Floats
    flagged: Floats
    # (buckets,), treated cases included.
    predictions: Floats
    predictions_sum: Floats

    @classmethod
    def of(cls, days: Series, hours: Series | None, policy: Policy) -> Self:
        """Only reported labels are `labelled` here; see `missing_as_negative`."""
        parts = [days] if hours is None else [days, hours]
        selector = _selector(policy.flagged_are_treated)
        table = np.concatenate([selector @ part.sums.reshape(-1, _CELL_SLOTS).T for part in parts], axis=1)
        labelled, labelled_sum, positives, untreated, untreated_sum, flagged, count, total = table.reshape(
            len(selector), -1, CELLS
        )
        every = cls(
            np.concatenate([part.starts for part in parts]),
            labelled,
            labelled_sum,
            positives,
            untreated,
            untreated_sum,
            flagged,
            count.sum(axis=1),
            total.sum(axis=1),
        )
        return every.where(every.predictions > 0)

    def __len__(self) -> int:
        return len(self.starts)

    def followed_by(self, later: Self) -> Self:
        names = [field.name for field in fields(self)]
        return type(self)(*(np.concatenate([getattr(self, name), getattr(later, name)]) for name in names))

    def take(self, rows: slice | Ints) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def between(self, since: int | None, until: int | None) -> Self:
        """The buckets that start in [since, until)."""
        first, last = (None if time is None else self.starts.searchsorted(time) for time in (since, until))
        return self.take(slice(first, last))

    def where(self, kept: Bools) -> Self:
        return self if kept.all() else self.take(np.flatnonzero(kept))

    def with_labels(self) -> Self:
        return self.where(self.labelled.sum(axis=1) > 0)

    def missing_as_negative(self) -> Self:
        return replace(self, labelled=self.untreated, labelled_sum=self.untreated_sum)

    @cached_property
    def probability(self) -> Floats:
        """The mean over each bucket's and cell's labelled cases; 0 where there are none."""
        return np.minimum(self.labelled_sum / np.maximum(self.labelled, 1), 1.0)

    @cached_property
    def variance(self) -> Floats:
        """Of `positives`, were the probabilities true: the information that the labels carry."""
        return self.labelled_sum * (1 - self.probability)


@cache
def _selector(flagged_are_treated: bool) -> Floats:
    """The matrix that takes a cell's slots to the fields of `Counts`, in one pass over the rollups."""
    each_slot = np.eye(_CELL_SLOTS).reshape(-1, *_CELL_SHAPE)
    read = apply_policy(each_slot, Policy(flagged_are_treated=flagged_are_treated))
    count, total = read[..., Sum.COUNT], read[..., Sum.PROBABILITY]
    labelled = [State.NEGATIVE, State.POSITIVE]
    untreated = [State.UNLABELLED, *labelled]
    selected = (
        count[..., labelled],
        total[..., labelled],
        count[..., [State.POSITIVE]],
        count[..., untreated],
        total[..., untreated],
        count[:, 1:, untreated],
        count,
        total,
    )
    return np.array([slots.sum(axis=(1, 2)) for slots in selected])
