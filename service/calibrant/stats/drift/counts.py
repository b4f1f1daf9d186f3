"""Rollups as a policy reads them, reduced to the few sums that the detector needs."""

from dataclasses import dataclass, fields, replace
from functools import cache, cached_property
from typing import Self

import numpy as np

from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.cells import CELLS
from calibrant.domain.model import Policy
from calibrant.domain.tally import TALLY_SHAPE, Series, State, Sum
from calibrant.domain.times import DAY, floor_to

_CELL_SHAPE = TALLY_SHAPE[1:]
_CELL_SLOTS = int(np.prod(_CELL_SHAPE))


def apply_policy(sums: Floats, policy: Policy, *, mature: bool = True) -> Floats:
    """Returns a copy of `sums` (..., *TALLY_SHAPE) in which a missing label is what the policy says.

    Sums that are not `mature` were predicted after the cut-off, so their missing labels may still come.
    """
    read = sums.copy()
    if mature and policy.missing_label == "negative":
        read[..., State.NEGATIVE, :] += read[..., State.UNLABELLED, :]
        read[..., State.UNLABELLED, :] = 0
    return read


@dataclass(frozen=True)
class Counts:
    """One row a bucket that has predictions, oldest first. `*_sum` adds up those cases' probabilities."""

    starts: Ints
    # The rest are (buckets, cells). Treated cases are only in the last two.
    labelled: Floats
    labelled_sum: Floats
    positives: Floats
    untreated: Floats
    untreated_sum: Floats
    flagged: Floats
    predictions: Floats
    predictions_sum: Floats

    @classmethod
    def of(cls, days: Series, hours: Series | None) -> Self:
        """Only reported labels are `labelled` here; see `missing_as_negative`."""
        unflagged, flagged = cls.by_side(days, hours)
        return unflagged + flagged

    @classmethod
    def by_side(cls, days: Series, hours: Series | None) -> tuple[Self, Self]:
        """Returns the cases under the threshold and the flagged ones, in the same buckets."""
        parts = [days] if hours is None else [days, hours]
        selector = _selector()
        table = np.concatenate([selector @ part.sums.reshape(-1, _CELL_SLOTS).T for part in parts], axis=1)
        starts = np.concatenate([part.starts for part in parts])
        unflagged, flagged = (cls(starts, *side) for side in table.reshape(2, len(selector) // 2, -1, CELLS))
        used = (unflagged.predictions + flagged.predictions).sum(axis=1) > 0
        return unflagged.where(used), flagged.where(used)

    def __add__(self, other: Self) -> Self:
        """Adds other cases of the same buckets."""
        names = [field.name for field in fields(self)[1:]]
        return type(self)(self.starts, *(getattr(self, name) + getattr(other, name) for name in names))

    def __len__(self) -> int:
        return len(self.starts)

    def followed_by(self, later: Self) -> Self:
        names = [field.name for field in fields(self)]
        return type(self)(*(np.concatenate([getattr(self, name), getattr(later, name)]) for name in names))

    def after(self, earlier: Self | None) -> Self:
        return earlier.followed_by(self) if earlier else self

    def take(self, rows: slice | Ints) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def between(self, since: int | None, until: int | None) -> Self:
        """Returns the buckets that start in [since, until)."""
        first, last = (None if time is None else self.starts.searchsorted(time) for time in (since, until))
        return self.take(slice(first, last))

    def where(self, kept: Bools) -> Self:
        return self if kept.all() else self.take(np.flatnonzero(kept))

    def with_labels(self) -> Self:
        return self.where(self.labelled.sum(axis=1) > 0)

    def labels_only_in(self, buckets: Bools) -> Self:
        """The other buckets keep their predictions, and lose their labels."""
        if buckets.all():
            return self
        names = ("labelled", "labelled_sum", "positives")
        return replace(self, **{name: getattr(self, name) * buckets[:, None] for name in names})

    def missing_as_negative(self) -> Self:
        return replace(self, labelled=self.untreated, labelled_sum=self.untreated_sum)

    @cached_property
    def probability(self) -> Floats:
        """Returns the mean over each bucket's and cell's labelled cases; 0 where there are none."""
        return np.minimum(self.labelled_sum / np.maximum(self.labelled, 1e-300), 1.0)

    @cached_property
    def variance(self) -> Floats:
        """Returns the variance of `positives` under true probabilities, which is the labels' information."""
        return self.labelled_sum * (1 - self.probability)


def reach_back(starts: Ints, amounts: Floats, fewest: float, span: int) -> int | None:
    """Returns the start of the newest `span`, or of as many days as it takes to hold `fewest`, if any do."""
    enough = np.flatnonzero(amounts[::-1].cumsum()[::-1] >= fewest)
    if not len(enough):
        return None
    since = min(int(starts[enough[-1]]), int(starts[amounts > 0][-1]) - span)
    return floor_to(max(since, int(starts[0])), DAY)


@cache
def _selector() -> Floats:
    """Returns the matrix that takes a cell's slots to each side's fields of `Counts`, in one pass."""
    each_slot = np.eye(_CELL_SLOTS).reshape(-1, *_CELL_SHAPE)
    count, total = each_slot[..., Sum.COUNT], each_slot[..., Sum.PROBABILITY]
    labelled = [State.NEGATIVE, State.POSITIVE]
    untreated = [State.UNLABELLED, *labelled]
    selected = (
        count[..., labelled],
        total[..., labelled],
        count[..., [State.POSITIVE]],
        count[..., untreated],
        total[..., untreated],
        count[..., untreated] * [[0], [1]],
        count,
        total,
    )
    return np.array([slots[:, side].sum(axis=1) for side in (0, 1) for slots in selected])
