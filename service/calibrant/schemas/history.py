"""The query and reply of /calibration/history."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from calibrant.schemas.base import Reply
from calibrant.schemas.classes import BY_ALIAS, ClassName
from calibrant.schemas.health import Status
from calibrant.schemas.reliability import BaseRate
from calibrant.schemas.windows import CaseCounts, Duration, WindowQuery, WindowReport

MAX_PERIODS = 2000


class HistoryQuery(WindowQuery):
    """With no `version`, history covers every version that served."""

    interval: Duration = Field("1d", description="Whole hours, days or weeks. Weeks start on Monday, UTC.")


class Period(Reply):
    """One interval that has predictions."""

    since: datetime
    until: datetime
    versions: list[int]
    counts: CaseCounts
    coverage: float | None = Field(description="The share of untreated cases with a reported label.")
    ece: float | None
    ece_noise_floor: float | None
    base_rate: BaseRate
    evidence: float | None = Field(description="The highest at the end of any day; null if none was judged.")


class DriftEpisode(Reply):
    """Replayed from the labels known today. The times are prediction times."""

    model_config = BY_ALIAS

    versions: list[int]
    since: datetime = Field(description="The likeliest beginning.")
    raised_at: datetime
    ended_at: datetime | None = Field(description="When it cleared or its version left service.")
    peak_evidence: float
    class_name: ClassName = None
    pattern: Literal["level", "slope", "local"] | None = None
    direction: Literal["higher", "lower"] | None = Field(
        None, description="Of the outcomes in `score_range`, against the probabilities."
    )
    score_range: tuple[float, float] | None = None
    observed_rate: float | None = Field(None, description="In `score_range`, while the error was clearest.")
    predicted_rate: float | None = None
    changed_at: datetime | None = Field(
        None, description="When the error described here took over, if another one raised the alarm."
    )


class StatusChange(Reply):
    """What a running server saw at the time."""

    at: datetime
    version: int
    status: Status
    summary: str


class VersionChange(Reply):
    """The first hour or day on which `version` served, or served again."""

    at: datetime
    version: int
    origin: str


class History(WindowReport):
    interval: str
    alarm_at: float
    periods: list[Period]
    episodes: list[DriftEpisode]
    status_changes: list[StatusChange]
    version_changes: list[VersionChange]
