"""What a user says about a fit. Loads no numerical library, so that a slip is refused at once."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from calibrant.datafiles.options import ReadOptions
from calibrant.domain.threshold import ThresholdRule
from calibrant.errors import InvalidInput
from calibrant.schemas.base import NAME_PATTERN, NAME_RULE, refuse_control_characters
from calibrant.schemas.fitting import Method

Progress = Callable[[str, float | None], None]  # a stage's name, and its share done if that is known


def silently(stage: str, share: float | None) -> None:
    """The progress of a caller that shows none."""


@dataclass(frozen=True)
class Author:
    """Who makes a change and why, for the audit trail."""

    actor: str
    reason: str | None = None

    def __post_init__(self) -> None:
        try:
            refuse_control_characters(self.reason or "")
        except ValueError as broken:
            raise InvalidInput(f"--reason {broken}.") from None


@dataclass(frozen=True)
class FitOptions:
    model: str
    target: str
    rule: ThresholdRule
    positive: str | None = None
    drop: tuple[str, ...] = ()
    time_column: str | None = None
    group_column: str | None = None
    calibration: Method | None = None  # None is beta, or sigmoid where beta does not suit the scores
    true_base_rate: float | None = None
    seed: int = 0
    reading: ReadOptions = field(default_factory=ReadOptions)

    def __post_init__(self) -> None:
        if not re.fullmatch(NAME_PATTERN, self.model):
            raise InvalidInput(f"A model's name {NAME_RULE}.", value=self.model)
        self.rule.check()
        if self.true_base_rate is not None and not 1e-9 <= self.true_base_rate <= 1 - 1e-9:
            raise InvalidInput(
                "--true-base-rate is a share between 0 and 1, such as 0.02 for 2%.", value=self.true_base_rate
            )
