"""What each threshold would do to a set of rows, and the one that a rule chooses."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.decision import JUST_ABOVE
from calibrant.domain.rows import WeightedCases
from calibrant.domain.threshold import ThresholdRule

# Even steps show the whole range, and geometric ones the top, where rare positives are.
_KEPT_FLAG_RATES = np.union1d(np.linspace(0, 1, 51), np.geomspace(1e-4, 0.5, 70))


@dataclass(frozen=True)
class Sweep:
    """The thresholds rise. A probability equal to a threshold is flagged, and the last flags nothing."""

    thresholds: Floats
    flag_rate: Floats
    false_positives: Floats
    false_negatives: Floats
    false_positive_amount: Floats | None = None  # these two are sums, known if every row had an amount
    false_negative_amount: Floats | None = None

    @classmethod
    def of(cls, probability: Floats, labels: Bools, weights: Floats | None = None) -> Self:
        weights = np.ones(len(labels)) if weights is None else weights
        values, tie = np.unique(probability, return_inverse=True)
        positives, negatives = (np.bincount(tie, weights * side) for side in (labels, ~labels))
        flagged, false_positives = (
            np.append(cases[::-1].cumsum()[::-1], 0.0) for cases in (positives + negatives, negatives)
        )
        thresholds = np.append(values, values[-1] + JUST_ABOVE)
        return cls(thresholds, flagged / flagged[0], false_positives, np.append(0.0, positives.cumsum()))

    @classmethod
    def with_amounts(cls, cases: WeightedCases) -> Self:
        sweep = cls.of(cases.probability, cases.labels, cases.weights)
        if not cases.has_amount.all():
            return sweep
        tie = sweep.thresholds.searchsorted(cases.probability)
        positives, negatives = (
            np.bincount(tie, cases.counts * cases.amounts * side) for side in (cases.labels, ~cases.labels)
        )
        return replace(
            sweep,
            false_positive_amount=np.append(negatives[::-1].cumsum()[::-1], 0.0),
            false_negative_amount=np.append(0.0, positives.cumsum()),
        )

    def cases(self) -> WeightedCases:
        """Returns a positive and a negative for each step, at its top, so that a cap is never passed."""
        tops = np.clip(np.nextafter(self.thresholds[1:], 0), 0, 1)
        weights = np.append(np.diff(self.false_negatives), -np.diff(self.false_positives))
        return WeightedCases(np.repeat([True, False], len(tops)), np.tile(tops, 2), weights).take(weights > 0)

    def labelling(self, cases: WeightedCases) -> WeightedCases:
        """Returns each case as a positive and a negative, weighted as the rows of its step turned out."""
        positives, negatives = np.diff(self.false_negatives), -np.diff(self.false_positives)
        filled, rate = positives + negatives > 0, cases.probability
        if filled.any():
            step = np.maximum(self.thresholds[:-1][filled].searchsorted(cases.probability, "right") - 1, 0)
            rate = (positives[filled] / (positives + negatives)[filled])[step]
        twice = cases.take(np.tile(np.arange(len(cases)), 2))
        labels = np.repeat([True, False], len(cases))
        return replace(twice, labels=labels, weights=twice.counts * np.append(rate, 1 - rate))

    def priced(self, rule: ThresholdRule) -> Floats | None:
        amounts = self.false_positive_amount, self.false_negative_amount
        return rule.cost_of(self.false_positives, self.false_negatives, *amounts)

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
        columns = {name: values[rows] for name, values in vars(self).items() if values is not None}
        return type(self)(**columns | {"thresholds": thresholds})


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
