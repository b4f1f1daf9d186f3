"""The reply of /calibration/segments."""

from datetime import datetime

from pydantic import Field

from calibrant.schemas.base import Reply
from calibrant.schemas.health import Verdict
from calibrant.schemas.reliability import BaseRate, CalibrationMetrics
from calibrant.schemas.windows import CaseCounts


class SegmentHealth(Verdict):
    segment: str = Field(description="As key=value.")
    counts: CaseCounts
    metrics: CalibrationMetrics
    base_rate: BaseRate


class Segments(Reply):
    model: str
    version: int
    judged_versions: list[int]
    as_of: datetime
    since: datetime | None = Field(description="The window of the counts and metrics, widened to whole days.")
    until: datetime | None
    provisional: bool
    segments: list[SegmentHealth] = Field(description="Worst first.")
