"""The rule that chose a version's threshold, kept so that a recalibration can choose again."""

from dataclasses import dataclass

from calibrant.domain.arrays import Floats
from calibrant.errors import InvalidInput

# Totals of costs over any number of rows stay finite.
_LARGEST_COST = 1e15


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
    def costs(self) -> tuple[float, float] | None:
        """The cost of a false positive and of a false negative."""
        return None if self.fp_cost is None or self.fn_cost is None else (self.fp_cost, self.fn_cost)

    @property
    def needs_amount(self) -> bool:
        return bool(self.fp_cost_per_amount or self.fn_cost_per_amount)

    def costs_of(self, amounts: Floats) -> tuple[Floats, Floats]:
        """Returns what a false positive and a false negative cost, for each amount."""
        return (
            (self.fp_cost or 0.0) + (self.fp_cost_per_amount or 0.0) * amounts,
            (self.fn_cost or 0.0) + (self.fn_cost_per_amount or 0.0) * amounts,
        )

    @property
    def is_capped(self) -> bool:
        return self.max_flag_rate is not None or self.max_flags_per_day is not None

    def check(self) -> None:
        if (self.fp_cost is None) != (self.fn_cost is None):
            raise InvalidInput("`fp_cost` and `fn_cost` go together; give both.")
        if self.sweep and not self.costs:
            raise InvalidInput("`sweep` looks for the cheapest threshold; give `fp_cost` and `fn_cost` too.")
        if not (self.costs or self.is_capped or self.fixed is not None):
            raise InvalidInput(
                "There is no default threshold. Say what mistakes cost (`fp_cost` and `fn_cost`), what "
                "share of cases you can act on (`max_flag_rate`), or state one (`threshold`).",
                code="threshold_needed",
            )
        if self.fixed is not None and (self.sweep or self.is_capped):
            raise InvalidInput(
                "`threshold` fixes the threshold; leave it out to use a sweep or a cap on flags."
            )
        self._check_ranges()

    def _check_ranges(self) -> None:
        for option, cost in (("`fp_cost`", self.fp_cost), ("`fn_cost`", self.fn_cost)):
            if cost is not None and not 0 < cost <= _LARGEST_COST:
                raise InvalidInput(f"{option} must be above 0 and at most 1e15.", value=cost)
        if self.fixed is not None and not 0 <= self.fixed <= 1:
            raise InvalidInput("`threshold` is a probability, from 0 to 1.", value=self.fixed)
        if self.max_flag_rate is not None and not 0 < self.max_flag_rate <= 1:
            raise InvalidInput(
                "`max_flag_rate` is a share above 0 and at most 1, such as 0.05 for 5%.",
                value=self.max_flag_rate,
            )
        if self.max_flags_per_day is not None and not 0 < self.max_flags_per_day < float("inf"):
            raise InvalidInput("`max_flags_per_day` must be a number above 0.", value=self.max_flags_per_day)

    def in_words(self) -> str:
        parts = [] if self.fixed is None else ["fixed"]
        if self.costs:
            prices = f"a false positive costs {self.fp_cost:,g} and a false negative {self.fn_cost:,g}"
            parts.append(f"the cheapest on the fit rows when {prices}" if self.sweep else prices)
        if self.max_flag_rate is not None:
            parts.append(f"at most {100 * self.max_flag_rate:g}% of cases flagged")
        if self.max_flags_per_day is not None:
            parts.append(f"at most {self.max_flags_per_day:,g} flags a day")
        return "; ".join(parts)
