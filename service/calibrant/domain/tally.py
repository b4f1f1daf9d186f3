"""Predictions as columns, and the sums over them that every windowed statistic is made from."""

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache
from typing import Self

import numpy as np

from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.cells import CELLS, cell_of
from calibrant.domain.stakes import STAKE_SLOTS, STAKES_SHAPE, Arm, Stakes, stakes_from_slots

LOG_LOSS_CLIP = 1e-15
MAX_DELAY_DAYS = 365

# Sums are kept as integers in units of 2^-32, since a float sum depends on the order of arrival.
SCALE = 2**32


class State(IntEnum):
    UNLABELLED = 0
    NEGATIVE = 1
    POSITIVE = 2
    TREATED = 3


class Sum(IntEnum):
    COUNT = 0
    PROBABILITY = 1
    SQUARE = 2
    LOG_LOSS = 3  # as a negative unless the state is POSITIVE, so that missing labels can count as negatives


TALLY_SHAPE = (CELLS, 2, len(State), len(Sum))  # the second axis is the decision
DELAYS_SHAPE = (2, MAX_DELAY_DAYS + 1)  # negative or positive, by whole days until the first report
TALLY_SLOTS = int(np.prod(TALLY_SHAPE))
SLOTS = TALLY_SLOTS + int(np.prod(DELAYS_SHAPE))

# After those slots come the sums of the held-out cases, which no policy calls treated and the stakes.
HELD_OUT_SHAPE = (CELLS, len(State), len(Sum))
FIRST_STAKE_SLOT = SLOTS + int(np.prod(HELD_OUT_SHAPE))
ALL_SLOTS = FIRST_STAKE_SLOT + STAKE_SLOTS

_UNIT_OF_SUM = np.array([1, 1 / SCALE, 1 / SCALE, 1 / SCALE])
_EACH_SUM = np.arange(len(Sum))


def decide(probability: Floats, threshold: float) -> Bools:
    """The one decision rule, for serving, sweeps and the gate alike."""
    return probability >= threshold


@dataclass(frozen=True)
class Cases:
    """Predictions, one array element each. `delay_days` matters only where a label is known."""

    predicted_at: Ints
    probability: Floats
    decision: Bools
    state: Ints
    delay_days: Ints
    stakes: Stakes | None = None  # None if no case has any

    def __len__(self) -> int:
        return len(self.probability)

    def take(self, rows: Bools | Ints) -> Self:
        return replace(self, **{name: each[rows] for name, each in vars(self).items() if each is not None})

    def against_the_rest(self, probabilities: Floats, labels: Ints, indexes: Ints) -> "Cases":
        """Returns these cases once for each class in turn. `probabilities` has a column for each.

        A case keeps its decision, since that tells whether it was treated. Amounts belong to the top class.
        """
        each = self.take(np.tile(np.arange(len(self)), len(indexes)))
        is_labelled = (each.state == State.NEGATIVE) | (each.state == State.POSITIVE)
        state = np.where(is_labelled, State.NEGATIVE + (labels == indexes[:, None]).ravel(), each.state)
        stakes = each.stakes and Stakes(
            each.decision.astype(np.int64), np.full(len(each), np.nan), each.stakes.holdout_weight
        )
        return replace(each, probability=probabilities.T.ravel(), state=state, stakes=stakes)

    def summands(self) -> tuple[Ints, Ints]:
        """What each case adds to its bucket: slots and scaled values, one row a case."""
        p = self.probability
        positive = self.state == State.POSITIVE
        slots = np.empty((len(p), len(Sum) + 1), np.int64)
        values = np.empty_like(slots)
        first = ((cell_of(p) * 2 + self.decision) * len(State) + self.state) * len(Sum)
        slots[:, :-1] = first[:, None] + _EACH_SUM
        likelihood = np.minimum(np.maximum(np.where(positive, p, 1 - p), LOG_LOSS_CLIP), 1 - LOG_LOSS_CLIP)
        values[:, 0] = 1
        values[:, 1:-1] = np.rint(np.array([p, p * p, -np.log(likelihood)]).T * SCALE)
        delay = np.minimum(np.maximum(self.delay_days, 0), MAX_DELAY_DAYS)
        slots[:, -1] = TALLY_SLOTS + positive * DELAYS_SHAPE[1] + delay
        values[:, -1] = positive | (self.state == State.NEGATIVE)
        return slots, values

    def all_summands(self) -> tuple[Ints, Ints]:
        """As `summands`, but as rollups store them: held-out cases apart, and more columns for any stakes."""
        slots, values = self.summands()
        if (stakes := self.stakes) is None:
            return slots, values
        cell, weight = cell_of(self.probability), stakes.holdout_weight
        held_out = weight > 0
        arm = np.where(held_out, Arm.HELD_OUT, np.where(weight == 0, Arm.BLOCKED, self.decision))
        # The tally alone tells all of a plain case, so what a case adds never depends on its companions.
        has_stakes = ~np.isnan(stakes.amount) | ~np.isnan(weight) | (self.decision != stakes.action)
        slots[held_out, :-1] = (SLOTS + (cell * len(State) + self.state) * len(Sum))[
            held_out, None
        ] + _EACH_SUM
        blocks = [(slots, values)]
        for arms, counted in ((arm, has_stakes), (np.full(len(arm), Arm.WEIGHTED), held_out)):
            if counted.any():
                places, sums = stakes[counted].summands(
                    cell[counted], arms[counted], self.state[counted], self.probability[counted]
                )
                block = np.zeros((2, len(self), sums.shape[1]), np.int64)  # the other cases add zeros
                block[:, counted] = FIRST_STAKE_SLOT + places, sums
                blocks.append((block[0], block[1]))
        return np.hstack([each for each, _ in blocks]), np.hstack([each for _, each in blocks])


@cache
def slots_as_read(flagged_are_treated: bool) -> Ints:
    """Returns the slot that each stored one is added to. Held-out cases join the flagged side as they are."""
    slots = np.arange(ALL_SLOTS)
    flagged = slots[:TALLY_SLOTS].reshape(TALLY_SHAPE)[:, 1]
    slots[SLOTS:FIRST_STAKE_SLOT] = flagged.ravel()
    if flagged_are_treated:
        stakes = slots[FIRST_STAKE_SLOT:].reshape(*STAKES_SHAPE[:-1], -1)[:, Arm.FLAGGED]
        for block in (flagged, stakes):
            block[:] = block[..., [State.TREATED], :]
    return slots


@dataclass(frozen=True)
class Tally:
    """Sums over one set of predictions."""

    sums: Floats  # TALLY_SHAPE
    delays: Floats  # DELAYS_SHAPE
    stakes: Floats | None = None  # STAKES_SHAPE, without the plain cases; None if all are plain

    @classmethod
    def from_slots(cls, slots: Ints, values: Ints) -> "Tally":
        """Adds up scaled values, whose slots are as `slots_as_read` gives them."""
        series = Series.from_slots(np.zeros(1, np.int64), np.zeros(len(slots), np.int64), slots, values)
        staked = slots >= FIRST_STAKE_SLOT
        stakes = stakes_from_slots(slots[staked] - FIRST_STAKE_SLOT, values[staked]) if staked.any() else None
        return cls(series.sums[0], series.delays[0], stakes)

    def __add__(self, other: "Tally") -> "Tally":
        stakes = [each.stakes for each in (self, other) if each.stakes is not None]
        return Tally(
            self.sums + other.sums, self.delays + other.delays, np.sum(stakes, 0) if stakes else None
        )


@dataclass(frozen=True)
class Series:
    """Sums for each hour or day of prediction time, oldest first. Empty buckets may be absent."""

    starts: Ints
    sums: Floats  # (buckets, *TALLY_SHAPE)
    delays: Floats  # (buckets, *DELAYS_SHAPE)

    @classmethod
    def from_slots(cls, starts: Ints, buckets: Ints, slots: Ints, values: Ints) -> Self:
        """Adds each scaled value to its slot in the bucket `starts[buckets]`. Stakes are left out."""
        positions = buckets * SLOTS + slots
        if slots.max(initial=0) >= SLOTS:
            positions, values = positions[slots < SLOTS], values[slots < SLOTS]
        table = np.bincount(positions, values, minlength=len(starts) * SLOTS).reshape(-1, SLOTS)
        return cls(
            starts,
            table[:, :TALLY_SLOTS].reshape(-1, *TALLY_SHAPE) * _UNIT_OF_SUM,
            table[:, TALLY_SLOTS:].reshape(-1, *DELAYS_SHAPE).astype(np.float64, copy=False),
        )

    @classmethod
    def from_cases(cls, cases: Cases, span: int) -> Self:
        starts, bucket = np.unique(cases.predicted_at // span * span, return_inverse=True)
        slots, values = cases.summands()
        return cls.from_slots(starts, bucket.repeat(slots.shape[1]), slots.ravel(), values.ravel())

    def __len__(self) -> int:
        return len(self.starts)

    def between(self, since: int | None, until: int | None) -> Self:
        """The buckets that start in [since, until)."""
        rows = slice(
            None if since is None else self.starts.searchsorted(since),
            None if until is None else self.starts.searchsorted(until),
        )
        return type(self)(self.starts[rows], self.sums[rows], self.delays[rows])


@dataclass(frozen=True)
class Feed:
    """A model's labels by the UTC day on which each case's current one was observed, oldest first."""

    days: Ints  # the day's start
    matched: Ints
    pending: Ints  # still without a prediction
    newest: Ints  # the day's latest observed_at among the matched; 0 where there is none
