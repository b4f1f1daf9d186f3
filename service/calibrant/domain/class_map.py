"""The map from a score for each of many classes to a probability for each."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax, logit, softmax

from calibrant.domain.arrays import Floats, Ints
from calibrant.domain.correction import REACH, Correction

# Scores that were rounded to two digits can miss one by this much. Further off, they are something else.
SUM_TOLERANCE = 0.05


@dataclass(frozen=True)
class ClassMap:
    """`softmax(scales * ln(p + floor) / temperature + offsets)`. Arrays have a column for each class."""

    names: tuple[str, ...]
    temperature: float = 1.0
    floor: float = 0.0
    scales: tuple[float, ...] = ()  # none means 1 for every class
    offsets: tuple[float, ...] = ()
    corrections: tuple[Correction, ...] = ()  # which tracking lays over each class against the rest

    def __call__(self, log_scores: Floats) -> Floats:
        """Takes what `log_probabilities` returns."""
        floored = np.logaddexp(log_scores, np.log(self.floor)) if self.floor else log_scores
        terms = floored / self.temperature * (self.scales or 1.0) + (self.offsets or 0.0)
        fitted: Floats = softmax(terms, axis=1)
        if not self.corrections:
            return fitted
        # A class's odds move by its own term less its rivals'. These shares make that about what each
        # correction says, and tracking's next steps take out what is left.
        level, tilt = np.array([(each.level, each.tilt) for each in self.corrections]).T
        shifts = level * (1 - 1 / len(level)) + tilt / 2 * np.clip(logit(fitted), -REACH, REACH)
        return np.asarray(softmax(terms + shifts, axis=1))


def log_probabilities(scores: Floats, *, bounded: bool) -> Floats:
    """Unbounded scores are logits. An exact zero gives minus infinity."""
    if not bounded:
        return np.asarray(log_softmax(scores, axis=1))
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(scores / scores.sum(axis=1, keepdims=True)))


def top_of(probabilities: Floats, scores: Floats) -> tuple[Ints, Floats, Floats]:
    """Returns each case's likeliest class, and that class's probability and score."""
    rows, top = np.arange(len(scores)), probabilities.argmax(axis=1)
    return top, probabilities[rows, top], scores[rows, top]
