"""The audit of scores and labels in a file or a frame."""

from datetime import datetime

from pydantic import Field

from calibrant.schemas.fitting import Design
from calibrant.schemas.health import Verdict
from calibrant.schemas.history import DriftEpisode, Period
from calibrant.schemas.reliability import BaseRate, Bin, Decomposition, Metrics
from calibrant.schemas.windows import CaseCounts


class CheckReport(Design, Verdict):
    """`drift` means miscalibrated. Without times, there are no dates, periods or episodes."""

    file: str | None = Field(None, description="Null for a frame, as is `dataset_hash`.")
    score_column: str
    target: str
    positive_class: str
    dataset_hash: str | None = None
    since: datetime | None
    until: datetime | None
    counts: CaseCounts
    metrics: Metrics
    decomposition: Decomposition
    base_rate: BaseRate = Field(description="A file has no fitted rate.")
    bins: list[Bin]
    cells: list[Bin] = Field(description="43 fixed bins that are finer near 0 and 1, for rare events.")
    periods: list[Period]
    episodes: list[DriftEpisode]
