"""The map that tracking lays over a version's fitted probabilities."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from calibrant.domain.arrays import Floats

# Beyond these log-odds the tilt adds no more, so that a limit on a step can hold for every case.
REACH = 9.0


@dataclass(frozen=True)
class Correction:
    """Adds `level + tilt * x` to the log-odds `x`. The tilt is above -1, so the cases keep their order."""

    level: float = 0.0
    tilt: float = 0.0

    def __call__(self, probability: Floats) -> Floats:
        log_odds = logit(probability)
        return np.asarray(expit(log_odds + self.shift(log_odds)))

    def shift(self, log_odds: Floats | float) -> Floats:
        return np.asarray(self.level + self.tilt * np.clip(log_odds, -REACH, REACH))


def uncorrected(probability: Floats, level: Floats | float, tilt: Floats | float) -> Floats:
    """Returns the probabilities that corrections with these levels and tilts were applied to."""
    log_odds = logit(probability) - level
    return np.asarray(expit(log_odds - tilt * np.clip(log_odds / (1 + tilt), -REACH, REACH)))
