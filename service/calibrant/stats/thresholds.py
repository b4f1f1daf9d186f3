"""What each threshold would do to a set of rows, and the one that a rule chooses."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.threshold import ThresholdRule

# Flags nothing, and is still seen to be above the highest probability when both are printed.
_JUST_ABOVE = 1e-4
# Even steps show the whole range, and geometric ones the top, where rare positives are.
_KEPT_FLAG_RATES = np.union1d(np.linspace(0, 1, 51), np.geomspace(1e-4, 0.5, 70))


@dataclass(frozen=True)
class Sweep:
    """The thresholds rise. A probability equal to a threshold is flagged, and the last flags nothing."""

    thresholds: Floats
    flag_rate: Floats
    false_positives: Floats
    false_negatives: Floats

    @classmethod
    def of(cls, probability: Floats, labels: Bools, weights: Floats | None = None) -> Self:
        weights = np.ones(len(labels)) if weights is None else weights
        values, tie = np.unique(probability, return_inverse=True)
        positives, negatives = (np.bincount(tie, weights * side) for side in (labels, ~labels))
        flagged, false_positives = (
            np.append(cases[::-1].cumsum()[::-1], 0.0) for cases in (positives + negatives, negatives)
        )
        thresholds = np.append(values, values[-1] + _JUST_ABOVE)
        return cls(thresholds, flagged / flagged[0], false_positives, np.append(0.0, positives.cumsum()))

    def costs(self, fp_cost: float, fn_cost: float) -> Floats:
        return fp_cost * self.false_positives + fn_cost * self.false_negatives

    def cheapest(self, fp_cost: float, fn_cost: float) -> float:
        """Returns the cheapest threshold, and among equally cheap ones the one that flags least."""
        return float(self.thresholds[::-1][self.costs(fp_cost, fn_cost)[::-1].argmin()])

    def raised_to_hold(self, threshold: float | None, flag_rate: float) -> float:
        """Returns `threshold` if it flags no more than that share, else the lowest that does."""
        lowest = int((self.flag_rate <= flag_rate * (1 + 1e-12)).argmax())
        if threshold is not None and self.position(threshold) >= lowest:
            return threshold
        return float(self.thresholds[lowest])

    def position(self, threshold: float) -> int:
        """Returns the index of the point that flags the same rows as `threshold`."""
        return min(int(self.thresholds.searchsorted(threshold)), len(self.thresholds) - 1)

    def thinned(self, *kept: float) -> Self:
        """Returns few enough points to store, with one at exactly each of the `kept` thresholds."""
        spread: Ints = np.unique((-self.flag_rate).searchsorted(-_KEPT_FLAG_RATES))
        thresholds = np.union1d(self.thresholds[spread], kept)
        rows = [self.position(threshold) for threshold in thresholds]
        return type(self)(
            thresholds, self.flag_rate[rows], self.false_positives[rows], self.false_negatives[rows]
        )


def choose_threshold(rule: ThresholdRule, labelled: Sweep, traffic: Sweep, flag_rate: float | None) -> float:
    """Costs are swept on `labelled`. `flag_rate`, the tighter of the rule's caps, is held on `traffic`."""
    threshold = rule.fixed
    if threshold is None and rule.costs:
        fp_cost, fn_cost = rule.costs
        # With true probabilities, flagging pays from here on (Elkan 2001); a sweep would only add noise.
        threshold = labelled.cheapest(fp_cost, fn_cost) if rule.sweep else fp_cost / (fp_cost + fn_cost)
    if flag_rate is not None:
        threshold = traffic.raised_to_hold(threshold, flag_rate)
    assert threshold is not None
    return threshold
