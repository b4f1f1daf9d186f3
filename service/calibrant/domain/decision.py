"""From a probability to an action: pass, flag or send to review, and the random hold-out among the flags."""

from dataclasses import dataclass
from enum import IntEnum
from hashlib import blake2b
from typing import NamedTuple

import numpy as np

from calibrant.domain.arrays import Floats, Ints
from calibrant.domain.threshold import Prices, ThresholdRule

# Flags nothing, and is still seen to be above the highest probability when both are printed.
JUST_ABOVE = 1e-4


class Action(IntEnum):
    PASS = 0
    FLAG = 1
    REVIEW = 2


@dataclass(frozen=True)
class Adjustment:
    """What a sweep or a cap adds to the stated costs. A cap is held by charging for each case under it."""

    odds_factor: float = 1.0  # a sweep's estimate of the true odds over the served ones
    flag_charge: float = 0.0
    review_charge: float = 0.0


class Thresholds(NamedTuple):
    """Each has one value for all cases, or one a case."""

    flag: Floats
    review: Floats | None  # never above `flag`; None if the rule has no review

    def actions(self, probability: Floats) -> Ints:
        flagged = probability >= self.flag
        if self.review is None:
            return flagged.astype(np.int64)
        return np.where(
            flagged, Action.FLAG, np.where(probability >= self.review, Action.REVIEW, Action.PASS)
        )


def cheapest_thresholds(rule: ThresholdRule, adjustment: Adjustment, amounts: Floats) -> Thresholds:
    """Returns, for each amount, the probabilities from which flagging and reviewing are the cheapest action.

    Passing costs `p * fn`, flagging `(1 - p) * fp` (Elkan 2001), and a review its own cost with no error.
    """
    fp, fn = rule.costs_of(amounts)
    flag_charge, total = adjustment.flag_charge, fp + fn
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        # Where nothing is at stake, no action is worth taking.
        flag = np.where(total > 0, (fp + flag_charge) / total, np.inf)
        if rule.review_cost is None:
            return Thresholds(_as_served(flag, adjustment), None)
        review_cost = rule.review_cost + adjustment.review_charge
        lowest, highest = review_cost / fn, 1 - (review_cost - flag_charge) / fp
    pays = lowest < highest
    return Thresholds(
        _as_served(np.where(pays, highest, flag), adjustment),
        _as_served(np.where(pays, lowest, flag), adjustment),
    )


def _as_served(true: Floats, adjustment: Adjustment) -> Floats:
    """Turns thresholds on the true probability into thresholds on the served one."""
    served = within = np.minimum(true, 1.0)
    if adjustment.odds_factor != 1:
        served = within / (within + (1 - within) * adjustment.odds_factor)
    return np.where(true > 1, 1 + JUST_ABOVE, served)


class Choice(NamedTuple):
    """A rule, and what was found for it. A version needs no more to turn probabilities into actions."""

    rule: ThresholdRule
    threshold: float  # from which a case is flagged; that of `typical_amount` where it varies
    adjustment: Adjustment = Adjustment()
    typical_amount: float | None = None

    @property
    def review_threshold(self) -> float | None:
        review = self.thresholds(np.array([self.typical_amount or 0.0])).review
        return None if review is None else float(review[0])

    def thresholds(self, amounts: Floats | None = None) -> Thresholds:
        """`amounts` may be None unless the rule needs them."""
        if self.rule.has_one_threshold:
            return Thresholds(np.array([self.threshold]), None)
        assert amounts is not None or not self.rule.needs_amount
        at_stake = amounts if amounts is not None and self.rule.needs_amount else np.zeros(1)
        return cheapest_thresholds(self.rule, self.adjustment, at_stake)

    def actions(self, probability: Floats, amounts: Floats) -> Ints:
        """A case whose amount is NaN counts as a typical one."""
        return self.thresholds(np.nan_to_num(amounts, nan=self.typical_amount or 0.0)).actions(probability)


def losses(actions: Ints, positive: Floats, prices: Prices) -> Floats:
    """Returns what each action costs. `positive` is 1 or 0, or a probability for the expected cost."""
    passed, flagged = prices.false_negative * positive, prices.false_positive * (1 - positive)
    return np.where(actions == Action.FLAG, flagged, np.where(actions == Action.PASS, passed, prices.review))


def is_held_out(key: bytes, case_id: str, share: float) -> bool:
    """The draw is a keyed hash of the id, so replicas and retries agree, and a caller cannot foresee it."""
    return int.from_bytes(blake2b(case_id.encode(), digest_size=8, key=key).digest()) < share * 2**64
