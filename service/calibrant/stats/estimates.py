"""Totals over all traffic and their 95% intervals, from the sums of the cases that have a label.

A table holds sums by action, score cell, `Group`, state and stake. Labels are weighted as `weights.py` says.
The hold-out and amounts use the difference estimator (Särndal, Swensson and Wretman 1992): what the
probabilities expect of all cases, plus the weighted error of the labelled ones. It is unbiased whatever the
probabilities are, and far steadier than weighted labels alone.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv

from calibrant.domain.arrays import Floats
from calibrant.domain.cells import CELLS
from calibrant.domain.decision import Action
from calibrant.domain.selection import Sides
from calibrant.domain.stakes import Arm, Stake
from calibrant.domain.tally import State, Sum
from calibrant.stats.bins import rate_interval
from calibrant.stats.weights import Weights, has_enough_labels, weigh

Interval = tuple[float, float]

_CLASSES = slice(State.NEGATIVE, State.POSITIVE + 1)
_TAIL = 0.025


class Group(IntEnum):
    """Cases that get their labels in the same way."""

    PASSED = 0
    REVIEWED = 1
    FLAGGED = 2  # while there was no hold-out
    DRAWN_FROM = 3  # flagged while there was one, held out or not
    WEIGHTED = 4  # the held-out cases again, each weighted by 1 / share


REAL = slice(Group.WEIGHTED)  # the groups that hold each case once


class Decided(NamedTuple):
    """The tables of all a window's cases, and of the mature ones."""

    every: Floats
    mature: Floats


def by_group(sums: Floats, stakes: Floats | None) -> Floats:
    """Returns the table of a tally's sums and stakes, with the actions that were served."""
    table = np.zeros((len(Action), CELLS, len(Group), len(State), len(Stake)))
    if stakes is not None:
        arms = np.moveaxis(stakes, 2, 0)
        table[: Action.REVIEW, :, Group.PASSED] = arms[: Action.REVIEW, :, Arm.PASSED]
        table[Action.REVIEW, :, Group.REVIEWED] = arms[Action.REVIEW, :, Arm.PASSED]
        table[:, :, Group.FLAGGED] = arms[:, :, Arm.FLAGGED]
        table[:, :, Group.DRAWN_FROM] = arms[:, :, Arm.BLOCKED] + arms[:, :, Arm.HELD_OUT]
        table[:, :, Group.WEIGHTED] = arms[:, :, Arm.WEIGHTED]
    # The plain cases are what the stakes lack. Their weight is 1, and so is its square.
    counts = slice(Stake.WEIGHT_SQUARE + 1)
    for side, groups in enumerate((slice(Group.FLAGGED), slice(Group.FLAGGED, Group.WEIGHTED))):
        staked = table[:, :, groups, :, counts].sum(axis=(0, 2))
        plain = sums[:, side][..., [Sum.COUNT, Sum.PROBABILITY, Sum.COUNT]] - staked
        table[side, :, (Group.PASSED, Group.FLAGGED)[side], :, counts] += np.maximum(plain, 0)
    return table


def totals(table: Floats) -> Floats:
    """Returns the sums by action and stake."""
    found: Floats = table[:, :, REAL].sum(axis=(1, 2, 3))
    return found


def weigh_groups(mature: Floats, usable: Sides, *, from_any_label: bool = False) -> Weights:
    """Takes a table that is summed over the actions.

    Flagged cases from times with and without a hold-out stand in for each other only where one kind has too
    few labels of its own. With `from_any_label`, one label of a held-out case is enough.
    """
    cases, labels = mature[..., Stake.COUNT].sum(axis=2), mature[:, :, _CLASSES, Stake.COUNT].sum(axis=2)
    drawn_from = cases[:, Group.DRAWN_FROM].sum()
    drawn = labels[:, Group.DRAWN_FROM].sum()
    is_sample = drawn and (from_any_label or has_enough_labels(drawn_from, drawn))
    if not is_sample:
        for counts in (cases, labels):
            counts[:, Group.FLAGGED] += counts[:, Group.DRAWN_FROM]
    others = slice(Group.DRAWN_FROM)
    fair = [usable[side] and not drawn_from for side in (0, 0, 1)]
    found = weigh(cases[:, others], labels[:, others], fair)
    per_label, unchecked = np.zeros(cases.shape), np.zeros(cases.shape, np.bool_)
    per_label[:, others], unchecked[:, others] = found.per_label, found.unchecked
    if is_sample:
        covered = drawn_from + cases[:, Group.FLAGGED] @ unchecked[:, Group.FLAGGED]
        per_label[:, Group.WEIGHTED] = covered / labels[:, Group.WEIGHTED].sum()
        per_label[unchecked[:, Group.FLAGGED], Group.FLAGGED] = 0
        unchecked[:, Group.FLAGGED] = False
        return Weights(per_label, unchecked, by_holdout=found.unchecked[:, Group.FLAGGED])
    for each in (per_label, unchecked):
        each[:, Group.DRAWN_FROM] = each[:, Group.FLAGGED]
    return Weights(per_label, unchecked, found.is_fair)


@dataclass(frozen=True)
class Estimate:
    """Of the mature cases that labels stand for, which for a fair sample are just the labelled ones.

    A `value` says what a case adds to a total, by action and class: a fixed part, and a part per amount.
    """

    mature: Floats
    weights: Weights

    @cached_property
    def unchecked(self) -> Floats:
        """Returns how many cases of each action no label stands for."""
        cases: Floats = np.tensordot(self.mature[..., Stake.COUNT].sum(axis=3), self.weights.unchecked, 2)
        return cases

    @cached_property
    def _by_class(self) -> Floats:
        sums: Floats = np.einsum("acgyk,cg->ayk", self.mature[..., _CLASSES, :], self.weights.per_label)
        return sums

    @cached_property
    def _gap(self) -> Floats:
        """Returns, by action and stake, what all the cases have beyond what the weighted labels have."""
        gap = np.zeros((len(Action), len(Stake)))
        if self.weights.is_fair:
            return gap
        amounts, counts = slice(Stake.AMOUNT, None), slice(Stake.AMOUNT)
        cases = self.mature[:, :, REAL].sum(axis=3)
        checked = np.einsum("acgk,cg->ak", cases, ~self.weights.unchecked[:, REAL])
        gap[:, amounts] = (checked - self._by_class.sum(axis=1))[:, amounts]
        if (others := self.weights.by_holdout) is not None:
            covered = cases[:, :, Group.DRAWN_FROM].sum(axis=1) + cases[:, others, Group.FLAGGED].sum(axis=1)
            drawn = self.mature[:, :, Group.WEIGHTED, _CLASSES].sum(axis=(1, 2))
            gap[:, counts] = (covered - drawn * self.weights.per_label[0, Group.WEIGHTED])[:, counts]
        return gap

    @cached_property
    def sums(self) -> Floats:
        """Returns the cases and their amount, by action and class."""
        sizes = [Stake.COUNT, Stake.AMOUNT]
        both = np.maximum(self._by_class.sum(axis=1) + self._gap, 0)[:, sizes]
        positive = self._by_class[:, 1, sizes] + self._gap[:, [Stake.PROBABILITY, Stake.EXPECTED_LOSS]]
        positive = np.clip(positive, 0, both)
        return np.stack([both - positive, positive], axis=1)

    @property
    def cases(self) -> Floats:
        by_action: Floats = self.sums[:, :, 0].sum(axis=1)
        return by_action

    @property
    def positives(self) -> Floats:
        return self.sums[:, 1, 0]

    @cached_property
    def _expected(self) -> Floats:
        by_action: Floats = self._by_class.sum(axis=1) + self._gap
        return by_action

    @property
    def expected_positives(self) -> float:
        return float(self._expected[:, Stake.PROBABILITY].sum())

    @property
    def expected_loss(self) -> float:
        return float(self._expected[:, Stake.EXPECTED_LOSS].sum())

    def base_rate_interval(self) -> Interval:
        cases = self.cases.sum()
        rate, value = self.positives.sum() / cases, of_positives(np.ones(len(Action)))
        return self._share_interval(rate, cases, _inside(rate, self.expected_positives / cases), value)

    def recall_interval(self) -> Interval:
        """A ratio's variance is that of its linear approximation."""
        caught = np.arange(len(Action)) != Action.PASS
        positives, expected = self.positives.sum(), self._expected[:, Stake.PROBABILITY]
        recall = self.positives @ caught / positives
        typical = _inside(recall, expected @ caught / max(expected.sum(), 1e-300))
        return self._share_interval(recall, positives, typical, of_positives(caught - typical))

    def _share_interval(self, share: float, size: float, typical: float, value: Floats) -> Interval:
        """Clopper and Pearson's interval, at the effective number of cases (Korn and Graubard 1998)."""
        size /= 1 + self._label_variance(value) / max(size * typical * (1 - typical), 1e-300)
        size = max(size, 1e-3)
        return rate_interval(min(share, 1.0) * size, size)

    def cost_interval(self, value: Floats, total: float, cases: float) -> Interval:
        """Returns that of the cost of a case, which varies with the cases and with the draw of the labels."""
        centred = value - [total / cases, 0]
        between = self._squares(centred[:, None, None], self.weights.per_label**2 / self._weight)
        lowest, highest = _gamma_interval(total, between + self._label_variance(value))
        return lowest / cases, highest / cases

    def loss_interval(self) -> Interval:
        """Takes the amounts as given, so that it can be set against the expected loss."""
        value = np.broadcast_to([[0.0, 0.0], [0.0, 1.0]], (len(Action), 2, 2))
        variance = self._squares(self._errors(value), self.weights.per_label**2)
        if not self.weights.is_fair:  # a large case with no label is in doubt, however small the others are
            cases = self.mature[:, :, REAL].sum(axis=3) * ~self.weights.unchecked[:, REAL, None]
            chance = _per_case(cases, Stake.PROBABILITY)
            variance = max(variance, float((cases[..., Stake.AMOUNT_SQUARE] * chance * (1 - chance)).sum()))
        return _gamma_interval(self.sums[:, 1, 1].sum(), variance, self.expected_loss)

    def _label_variance(self, value: Floats) -> float:
        """Returns the variance that comes of having the labels of only some cases."""
        if self.weights.is_fair:
            return 0.0
        return self._squares(self._errors(value), self.weights.per_label**2 * (1 - 1 / self._weight))

    @cached_property
    def _labelled(self) -> Floats:
        by_stratum: Floats = self.mature[..., _CLASSES, :].sum(axis=3)
        return by_stratum

    @cached_property
    def _chance(self) -> Floats:
        """Returns the mean probability of each class, for the labelled cases of each stratum."""
        positive = np.minimum(_per_case(self._labelled, Stake.PROBABILITY), 1)
        return np.stack([1 - positive, positive], axis=-1)

    @cached_property
    def _weight(self) -> Floats:
        """Returns how many cases a label stands for, the hold-out's own weight included."""
        return np.maximum(self.weights.per_label * _per_case(self._labelled, Stake.WEIGHT_SQUARE), 1)

    def _errors(self, value: Floats) -> Floats:
        """Returns how far each class's value lies from the one that its stratum expects."""
        surprise = np.arange(2) - self._chance[..., 1:]
        errors: Floats = surprise[..., None] * (value[:, 1] - value[:, 0])[:, None, None, None]
        return errors

    def _squares(self, value: Floats, factor: Floats) -> float:
        """Returns the sum of the labelled cases' squared, weighted values, each times its stratum's factor.

        A few labels may by chance hold no rare case, so it is at least what the probabilities expect.
        """
        fixed, per_amount = value[..., 0], value[..., 1]
        mean_weight = _per_case(self._labelled, Stake.WEIGHT_SQUARE)[..., None]
        found = []
        for sums in (self.mature[..., _CLASSES, :], self._labelled[..., None, :] * self._chance[..., None]):
            squares = (
                fixed**2 * sums[..., Stake.WEIGHT_SQUARE]
                + 2 * fixed * per_amount * mean_weight * sums[..., Stake.AMOUNT]
                + per_amount**2 * sums[..., Stake.AMOUNT_SQUARE]
            )
            found.append(float((squares.sum(axis=-1) * factor).sum()))
        return max(*found, 0.0)


def of_positives(by_action: Floats) -> Floats:
    """Returns the value that counts each action's positives so many times."""
    value = np.zeros((len(Action), 2, 2))
    value[:, 1, 0] = by_action
    return value


def _per_case(sums: Floats, stake: Stake) -> Floats:
    return sums[..., stake] / np.maximum(sums[..., Stake.COUNT], 1)


def _inside(share: float, otherwise: float) -> float:
    return share if 0 < share < 1 else otherwise


def _gamma_interval(total: float, variance: float, expected: float = 0.0) -> Interval:
    """Fay and Feuer's (1997) interval for a weighted count, whose top allows for one more typical case."""
    if variance <= 1e-18 * total**2:
        return total, total
    step = min(variance / max(total, expected, 1e-300), variance**0.5)
    lowest, highest = (
        float(gammaincinv(mean**2 / spread, tail) * spread / mean) if mean > 1e-9 * step else 0.0
        for mean, spread, tail in ((total, variance, _TAIL), (total + step, variance + step**2, 1 - _TAIL))
    )
    return lowest, highest
