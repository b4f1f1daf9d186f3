"""Sums of what was at stake, for the cases that have an amount, a review, a hold-out or a shadow version.

An amount's square has far more digits than one integer holds, so each sum is kept as several 32-bit limbs.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.cells import CELLS
from calibrant.domain.decision import Action

STATES = 4  # as in a tally


class Arm(IntEnum):
    """What the version that answered did with a case."""

    PASSED = 0  # or sent to review
    FLAGGED = 1  # while there was no hold-out
    BLOCKED = 2  # flagged, and not drawn for the hold-out
    HELD_OUT = 3
    # The held-out cases again, each weighted by 1 / share. They estimate BLOCKED and HELD_OUT together.
    WEIGHTED = 4


class Stake(IntEnum):
    """The weight `w` is 1 but in the arm WEIGHTED. A case with no amount has `a` = 0."""

    COUNT = 0  # w
    PROBABILITY = 1  # w p
    WEIGHT_SQUARE = 2  # w^2
    WITH_AMOUNT = 3  # w, if the case has an amount
    AMOUNT = 4  # w a
    EXPECTED_LOSS = 5  # w a p
    AMOUNT_SQUARE = 6  # (w a)^2


# The action is the version's own, which for a shadow version need not be the one that was taken.
STAKES_SHAPE = (CELLS, len(Arm), len(Action), STATES, len(Stake))

_LIMBS = (2, 2, 2, 2, 3, 3, 4)  # enough for a weight of 1,000 and an amount of 1e12
_STAKE_OF_LIMB = np.repeat(np.arange(len(Stake)), _LIMBS)
_LIMB_UNIT = 2.0 ** (32 * np.concatenate([np.arange(count) for count in _LIMBS]) - 32)
_TOP_LIMBS = np.cumsum(_LIMBS) - 1
_EACH_LIMB = np.arange(sum(_LIMBS))
STAKE_SLOTS = int(np.prod(STAKES_SHAPE[:-1])) * sum(_LIMBS)


@dataclass(frozen=True)
class Stakes:
    """One array element a case."""

    action: Ints
    amount: Floats  # NaN where there is none
    holdout_weight: Floats  # 1 / share if held out, 0 if blocked under a hold-out, and otherwise NaN

    def __getitem__(self, rows: Bools | Ints) -> "Stakes":
        return Stakes(self.action[rows], self.amount[rows], self.holdout_weight[rows])

    def summands(self, cell: Ints, arm: Ints, state: Ints, probability: Floats) -> tuple[Ints, Ints]:
        """Returns slots and scaled values, one row a case."""
        weight = np.where(arm == Arm.WEIGHTED, self.holdout_weight, 1.0)
        has_amount = ~np.isnan(self.amount)
        amount = np.where(has_amount, self.amount * weight, 0.0)
        counts = (weight, weight * probability, weight * weight, weight * has_amount)
        sums = np.rint(np.array([*counts, amount, amount * probability, amount * amount]).T * 2**32) / 2**32
        digits = np.floor(sums[:, _STAKE_OF_LIMB] / _LIMB_UNIT)
        limbs = digits - np.floor(digits / 2**32) * 2**32
        limbs[:, _TOP_LIMBS] = digits[:, _TOP_LIMBS]
        first = (((cell * len(Arm) + arm) * len(Action) + self.action) * STATES + state) * len(_EACH_LIMB)
        return first[:, None] + _EACH_LIMB, limbs.astype(np.int64)


def arm_of_slot(slots: Ints) -> Ints:
    return slots // (STAKE_SLOTS // (CELLS * len(Arm))) % len(Arm)


def stakes_from_slots(slots: Ints, values: Ints) -> Floats:
    """Adds up scaled values into an array of STAKES_SHAPE."""
    stratum, limb = np.divmod(slots, len(_EACH_LIMB))
    places = stratum * len(Stake) + _STAKE_OF_LIMB[limb]
    sums = np.bincount(places, values * _LIMB_UNIT[limb], int(np.prod(STAKES_SHAPE)))
    return sums.astype(np.float64, copy=False).reshape(STAKES_SHAPE)
