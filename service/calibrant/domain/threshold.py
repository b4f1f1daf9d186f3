"""The rule that chose a version's threshold, kept so that a recalibration can choose again."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from calibrant.errors import InvalidInput

if TYPE_CHECKING:  # the commands' options load this module, and --help must not wait for NumPy
    from calibrant.domain.arrays import Floats

# Totals of costs over any number of rows stay finite.
_LARGEST_COST = 1e15

Total = TypeVar("Total", float, "Floats")


class Prices(NamedTuple):
    """What each error would cost, case by case, and what a review costs."""

    false_positive: Floats
    false_negative: Floats
    review: float = 0.0


@dataclass(frozen=True)
class ThresholdRule:
    fp_cost: float | None = None
    fn_cost: float | None = None
    sweep: bool = False
    max_flag_rate: float | None = None
    max_flags_per_day: float | None = None
    fixed: float | None = None
    # An error costs its fixed part plus this for each unit of the case's amount.
    fp_cost_per_amount: float | None = None
    fn_cost_per_amount: float | None = None
    review_cost: float | None = None
    max_reviews_per_day: float | None = None

    @property
    def has_costs(self) -> bool:
        return self.needs_amount or (self.fp_cost is not None and self.fn_cost is not None)

    @property
    def costs(self) -> tuple[float, float] | None:
        """The cost of a false positive and of a false negative, if those are the same for every case."""
        if self.fp_cost is None or self.fn_cost is None or self.needs_amount:
            return None
        return self.fp_cost, self.fn_cost

    @property
    def needs_amount(self) -> bool:
        return bool(self.fp_cost_per_amount or self.fn_cost_per_amount)

    @property
    def has_one_threshold(self) -> bool:
        return self.fixed is not None or not (self.needs_amount or self.review_cost is not None)

    @property
    def caps_flags(self) -> bool:
        return self.max_flag_rate is not None or self.max_flags_per_day is not None

    @property
    def is_capped(self) -> bool:
        return self.caps_flags or self.max_reviews_per_day is not None

    @property
    def is_found_from_rows(self) -> bool:
        """Whether its thresholds depend on cases, and not on the costs alone."""
        return self.sweep or self.is_capped

    @property
    def numbers(self) -> dict[str, float]:
        """Each cost and cap that is stated, by the name of its option."""
        stated = {name: value for name, value in vars(self).items() if value is not None}
        return {name: value for name, value in stated.items() if name not in ("sweep", "fixed")}

    def costs_of(self, amounts: Floats) -> tuple[Floats, Floats]:
        """Returns what a false positive and a false negative cost, for each amount."""
        return (
            (self.fp_cost or 0.0) + (self.fp_cost_per_amount or 0.0) * amounts,
            (self.fn_cost or 0.0) + (self.fn_cost_per_amount or 0.0) * amounts,
        )

    def prices(self, amounts: Floats) -> Prices:
        return Prices(*self.costs_of(amounts), self.review_cost or 0.0)

    def cost_of(
        self,
        false_positives: Total,
        false_negatives: Total,
        fp_amount: Total | None = None,
        fn_amount: Total | None = None,
        reviews: float | None = None,
    ) -> Total | None:
        """Prices errors and their summed amounts. It is None without costs, or the amounts they need."""
        if not self.has_costs:
            return None
        total = (self.fp_cost or 0.0) * false_positives + (self.fn_cost or 0.0) * false_negatives
        if self.needs_amount:
            if fp_amount is None or fn_amount is None:
                return None
            total += (self.fp_cost_per_amount or 0.0) * fp_amount
            total += (self.fn_cost_per_amount or 0.0) * fn_amount
        return total + (self.review_cost or 0.0) * (reviews or 0.0)

    def check(self) -> None:
        self._check_costs()
        if self.sweep and not self.has_costs:
            raise InvalidInput("`sweep` looks for the cheapest threshold; give `fp_cost` and `fn_cost` too.")
        self._check_review()
        if not (self.has_costs or self.is_capped or self.fixed is not None):
            raise InvalidInput(
                "There is no default threshold. Say what mistakes cost (`fp_cost` and `fn_cost`), what "
                "share of cases you can act on (`max_flag_rate`), or state one (`threshold`).",
                code="threshold_needed",
            )
        if self.fixed is not None and self.is_found_from_rows:
            raise InvalidInput(
                "`threshold` fixes the threshold; leave it out to use a sweep or a cap on flags."
            )
        self._check_ranges()

    def _check_costs(self) -> None:
        errors = {
            "fp_cost": (self.fp_cost, self.fp_cost_per_amount),
            "fn_cost": (self.fn_cost, self.fn_cost_per_amount),
        }
        unpriced = [name for name, parts in errors.items() if parts == (None, None)]
        if len(unpriced) == 1 and self.fp_cost_per_amount is None and self.fn_cost_per_amount is None:
            raise InvalidInput("`fp_cost` and `fn_cost` go together; give both.")
        if len(unpriced) == 1:
            (name,) = unpriced
            raise InvalidInput(f"Both errors need a cost; give `{name}` or `{name}_per_amount` too.")
        if unpriced:
            return
        for name, (fixed, per_amount) in errors.items():
            if per_amount is not None and not 0 <= per_amount <= _LARGEST_COST:
                raise InvalidInput(f"`{name}_per_amount` must be from 0 to 1e15.", value=per_amount)
            if not (0 < (fixed or 0) <= _LARGEST_COST or (per_amount and not fixed)):
                raise InvalidInput(
                    f"`{name}` must be above 0 and at most 1e15. It may be 0 only if `{name}_per_amount` "
                    "is above 0.",
                    value=fixed,
                )

    def _check_review(self) -> None:
        if self.review_cost is None:
            if self.max_reviews_per_day is not None:
                raise InvalidInput("`max_reviews_per_day` caps the reviews; give `review_cost` too.")
        elif self.fixed is not None:
            raise InvalidInput(
                "`review_cost` lets the costs choose among three actions; leave out `threshold` to use it."
            )
        elif not self.has_costs:
            raise InvalidInput(
                "`review_cost` is weighed against the cost of errors; give `fp_cost` and `fn_cost` too."
            )
        elif not 0 < self.review_cost <= _LARGEST_COST:
            raise InvalidInput("`review_cost` must be above 0 and at most 1e15.", value=self.review_cost)

    def _check_ranges(self) -> None:
        if self.fixed is not None and not 0 <= self.fixed <= 1:
            raise InvalidInput("`threshold` is a probability, from 0 to 1.", value=self.fixed)
        if self.max_flag_rate is not None and not 0 < self.max_flag_rate <= 1:
            raise InvalidInput(
                "`max_flag_rate` is a share above 0 and at most 1, such as 0.05 for 5%.",
                value=self.max_flag_rate,
            )
        for name in ("max_flags_per_day", "max_reviews_per_day"):
            if (cap := getattr(self, name)) is not None and not 0 < cap < float("inf"):
                raise InvalidInput(f"`{name}` must be a number above 0.", value=cap)

    def in_words(self) -> str:
        parts = [] if self.fixed is None else ["fixed"]
        if self.has_costs:
            fp = _cost_in_words(self.fp_cost, self.fp_cost_per_amount)
            fn = f"a false negative {_cost_in_words(self.fn_cost, self.fn_cost_per_amount)}"
            others = (
                f" and {fn}" if self.review_cost is None else f", {fn} and a review {self.review_cost:,g}"
            )
            prices = f"a false positive costs {fp}{others}"
            parts.append(f"the cheapest on the fit rows when {prices}" if self.sweep else prices)
        if self.max_flag_rate is not None:
            parts.append(f"at most {100 * self.max_flag_rate:g}% of cases flagged")
        if self.max_flags_per_day is not None:
            parts.append(f"at most {self.max_flags_per_day:,g} flags a day")
        if self.max_reviews_per_day is not None:
            parts.append(f"at most {self.max_reviews_per_day:,g} reviews a day")
        return "; ".join(parts)


def _cost_in_words(fixed: float | None, per_amount: float | None) -> str:
    parts = [f"{fixed:,g}"] if fixed else []
    if per_amount:
        parts.append("the amount" if per_amount == 1 else f"{per_amount:,g} times the amount")
    return " plus ".join(parts)
