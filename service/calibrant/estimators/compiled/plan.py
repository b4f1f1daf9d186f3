"""An estimator with scikit-learn's classes taken away: columns, the models over them, and their weights."""

import math
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np

from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.features import UNSEEN, Feature, Value, odd_values


class NotCompilable(Exception):
    """Its text completes the sentence "It runs through scikit-learn because ..."."""


def coded_values(feature: Feature) -> list[Value]:
    """The values that a category's codes stand for. Code 0 is also that of whatever is not listed."""
    return [*sorted(odd_values(feature), key=lambda value: value != UNSEEN), *feature.categories]


class Op(IntEnum):
    """What becomes of a number x. NaN counts as equal to NaN."""

    ADD = 0  # x + a
    MULTIPLY = 1  # x * a
    DIVIDE = 2  # x / a
    CLIP = 3  # into [a, b]
    REPLACE = 4  # b if x equals a
    EQUALS = 5  # 1 if x equals a, else 0
    LOOK_UP = 6  # table[x]
    FIND = 7  # the place of x in the sorted table; one past its end for NaN, two past for another number
    TO_FLOAT32 = 8
    EXPIT = 9
    LOG_ODDS = 10  # log(x + a) - log(1 - x + a)
    INTERPOLATE = 11  # the table holds the knots, then their values
    EXPIT_FLOAT32 = 12  # as EXPIT, with every operation in float32
    REPLACE_SMALL = 13  # b if |x| <= a
    FLOOR = 14
    TRUNCATE = 15  # towards zero


class Link(IntEnum):
    """How a member's numbers for many classes become probabilities, after each has taken its steps."""

    NONE = 0
    NORMALISE = 1  # divided by their sum; equal shares if that is 0
    SOFTMAX = 2


class Step(NamedTuple):
    op: Op
    a: float = 0.0
    b: float = 0.0
    table: Floats | None = None


@dataclass(frozen=True)
class Formula:
    """A numeric column, computed from one feature: its number, or the code of its category."""

    feature: int
    steps: tuple[Step, ...] = ()

    def then(self, *steps: Step) -> "Formula":
        return Formula(self.feature, self.steps + steps)

    def input_for(self, output: float) -> float:
        """A number that the formula takes to `output`, give or take rounding."""
        for step in reversed(self.steps):
            if step.op is Op.ADD:
                output -= step.a
            elif step.op is Op.MULTIPLY:
                output = output / step.a if step.a else math.nan
            elif step.op is Op.DIVIDE:
                output *= step.a
        return output


@dataclass(frozen=True)
class Choice:
    """A column that holds one of a few values, of any type. `code` computes which."""

    code: Formula
    values: np.ndarray

    def as_formula(self) -> Formula:
        return self.code.then(Step(Op.LOOK_UP, table=self.values.astype(np.float64)))


@dataclass(frozen=True)
class Trees:
    """The nodes of all trees end to end. Children count from their own tree's root, as in scikit-learn."""

    sizes: Ints
    is_leaf: Bools
    left: Ints
    right: Ints
    column: Ints
    threshold: Floats  # a number goes left if it is no greater
    gaps_go_left: Bools
    value: Floats
    visits: Ints  # by training rows
    # For each node that splits categories, whether each code goes right; the column holds codes or NaN.
    category_splits: dict[int, Bools] = field(default_factory=dict)
    vectors: Floats | None = None  # if a leaf has a number for each class, `value` is its row in these

    @property
    def roots(self) -> Ints:
        return np.cumsum(self.sizes) - self.sizes


@dataclass(frozen=True)
class Member:
    """One model: `start` plus its trees' leaves or its weighted columns, taken through `steps`.

    With many classes, `start` and each column's weight have a number for each. So has each leaf, or else
    the trees come in equal runs, one for each class.
    """

    columns: list[Formula]
    body: Trees | Floats
    start: float | Floats
    steps: tuple[Step, ...] = ()
    weight: float = 1.0  # a score is the weighted sum over members
    in_float32: bool = False  # the sum is rounded to float32 after each leaf, as in XGBoost
    link: Link = Link.NONE

    @property
    def outputs(self) -> int:
        """One for two classes, and otherwise one for each class."""
        return np.size(self.start)

    def then(self, *steps: Step) -> Self:
        return replace(self, steps=self.steps + steps)
