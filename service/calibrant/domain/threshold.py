"""The rule that chose a version's threshold, kept so that a recalibration can choose again."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ThresholdRule:
    fp_cost: float | None = None
    fn_cost: float | None = None
    sweep: bool = False
    max_flag_rate: float | None = None
    max_flags_per_day: float | None = None
    fixed: float | None = None

    @property
    def costs(self) -> tuple[float, float] | None:
        """The cost of a false positive and of a false negative."""
        return None if self.fp_cost is None or self.fn_cost is None else (self.fp_cost, self.fn_cost)
