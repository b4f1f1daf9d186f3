"""Whether probabilities that hold by count also hold when each case weighs its amount."""

import math
from typing import NamedTuple, Self

import numpy as np

from calibrant.domain.arrays import Floats
from calibrant.domain.stakes import Stake
from calibrant.domain.tally import State

_STANDARD_ERRORS = 3.0


class Losses(NamedTuple):
    """Of some labelled cases, unweighted."""

    positives: float
    expected_positives: float
    loss: float
    expected_loss: float
    squares: float  # of the positives' amounts
    expected_squares: float

    @classmethod
    def of(cls, stakes: Floats) -> Self:
        """Takes the stakes by score cell and state."""
        positive = stakes[:, State.POSITIVE]
        both = positive + stakes[:, State.NEGATIVE]
        probability = both[:, Stake.PROBABILITY] / np.maximum(both[:, Stake.COUNT], 1)
        return cls(
            positive[:, Stake.COUNT].sum(),
            both[:, Stake.PROBABILITY].sum(),
            positive[:, Stake.AMOUNT].sum(),
            both[:, Stake.EXPECTED_LOSS].sum(),
            positive[:, Stake.AMOUNT_SQUARE].sum(),
            float(both[:, Stake.AMOUNT_SQUARE] @ probability),
        )

    def excess(self, band: float) -> float:
        """Returns by how much the loss is above or below what the band and the error by count explain."""
        by_count = self.positives / max(self.expected_positives, 1e-300)
        lowest, highest = min(by_count, 1) / band, max(by_count, 1) * band
        return float(
            self.loss - np.clip(self.loss, lowest * self.expected_loss, highest * self.expected_loss)
        )

    def is_wrong(self, band: float, overlap: float) -> bool:
        """A rise is measured against its own squares too, so that a few huge losses cannot prove one.

        A sum of positive terms has a light lower tail (Maurer 2003), so a fall needs no such care.
        """
        variance = overlap * max(self.squares, self.expected_squares)
        return abs(self.excess(band)) > _STANDARD_ERRORS * math.sqrt(variance) > 0
