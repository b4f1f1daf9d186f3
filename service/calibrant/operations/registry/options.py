"""What a user says about a change. It loads no numerical library, so that a slip is refused at once."""

import re
from dataclasses import dataclass, field

from calibrant.analysis.gate.limits import GateLimits
from calibrant.datafiles.options import ReadOptions
from calibrant.domain.threshold import ThresholdRule
from calibrant.errors import InvalidInput
from calibrant.schemas.base import NAME_PATTERN, NAME_RULE
from calibrant.schemas.fitting import Method
from calibrant.settings import Settings
from calibrant.values.ids import refuse_control_characters


@dataclass(frozen=True)
class Author:
    """Who makes a change and why, for the audit trail."""

    actor: str
    reason: str | None = None

    def __post_init__(self) -> None:
        try:
            refuse_control_characters(self.reason or "")
        except ValueError as broken:
            raise InvalidInput(f"`reason` {broken}.") from None


@dataclass(frozen=True)
class FitOptions:
    model: str
    target: str
    rule: ThresholdRule
    positive: str | None = None
    classes: tuple[str, ...] = ()  # for `train`, where the target does not plainly show them
    drop: tuple[str, ...] = ()
    time_column: str | None = None
    group_column: str | None = None  # these two are looked for if None, and not if "none"
    weight_column: str | None = None
    amount_column: str | None = None
    calibration: Method | None = None  # None is beta, or sigmoid where beta does not suit the scores
    true_base_rate: float | None = None
    seed: int = 0
    reading: ReadOptions = field(default_factory=ReadOptions)

    def __post_init__(self) -> None:
        if not re.fullmatch(NAME_PATTERN, self.model):
            raise InvalidInput(f"A model's name {NAME_RULE}.", value=self.model)
        self.rule.check()
        is_swept = self.calibration == "none" and self.rule.fixed is None
        if self.rule.needs_amount and (self.rule.is_found_from_rows or is_swept) and not self.amount_column:
            raise InvalidInput(
                "With costs per amount, a sweep or a cap is worked out from each row's amount, and scores "
                "that are not calibrated are always swept. Give the amounts with `amount_column`.",
                code="amounts_needed",
            )
        if self.true_base_rate is not None and not 1e-9 <= self.true_base_rate <= 1 - 1e-9:
            raise InvalidInput(
                "`true_base_rate` is a share between 0 and 1, such as 0.02 for 2%.", value=self.true_base_rate
            )


def gate_limits(settings: Settings) -> GateLimits:
    return GateLimits(
        ece_increase=settings.gate_max_ece_increase,
        brier_increase=settings.gate_max_brier_increase,
        log_loss_increase=settings.gate_max_log_loss_increase,
        cost_increase=settings.gate_max_cost_increase,
        min_positives=settings.gate_min_positives,
    )
