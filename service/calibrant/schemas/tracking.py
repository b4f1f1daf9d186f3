"""What health says of tracking, and the report of a backtest."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from calibrant.schemas.base import Reply

TrackingState = Literal["on", "paused", "off"]
PauseCause = Literal["input_broken", "outcomes_stopped", "labels_flipped", "labels_one_sided", "ranking_fell"]


class Tracking(Reply):
    state: TrackingState = Field(description="Off keeps the last correction.")
    summary: str
    paused: PauseCause | None
    fitted_version: int = Field(description="The version whose calibrator is being corrected.")
    odds_ratio: float = Field(
        description="A typical case's served odds over its fitted odds, in the class that moved most."
    )
    slope: float = Field(description="Of the served log-odds on the fitted ones; 1 if only the level moved.")
    last_step_at: datetime | None
    labels: int | None = Field(description="How many it learns from, with repeated cases discounted.")


class StrategyFigures(Reply):
    """How one way of keeping the probabilities true would have done."""

    log_loss: float
    log_loss_change: float = Field(description="Against never recalibrating: -0.05 is 5% lower.")
    brier: float
    ece: float
    cost_per_case: float | None = Field(description="Null without costs.")
    flags: int | None = Field(description="Null without a threshold rule.")
    versions: int = Field(description="How many it would have made.")


class BacktestDay(Reply):
    """The rates are those of the day's labelled cases, and null if it has none."""

    start: datetime
    cases: int
    labelled: int
    observed: float | None
    never: float | None = Field(description="The mean probability, as are the next two.")
    tracking: float | None
    weekly_refit: float | None
    tracking_saved: float = Field(description="The sum of the log loss saved against never recalibrating.")
    weekly_refit_saved: float
    paused: PauseCause | None


class BacktestSummary(Reply):
    verdict: Literal["helps", "no_gain", "hurts"] = Field(
        description="Tracking, against never recalibrating."
    )
    summary: str
    model: str | None = None
    version: int | None = Field(None, description="The fitted version that the replay started from.")
    label_delay: str | None = Field(description="Null where each label's own time was used.")
    cases: int
    labelled: int
    since: datetime
    until: datetime
    never: StrategyFigures
    tracking: StrategyFigures
    weekly_refit: StrategyFigures
    paused_days: dict[PauseCause, int]
    days: list[BacktestDay]
