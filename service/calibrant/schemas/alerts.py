"""The body of a webhook."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from calibrant.schemas.base import Reply
from calibrant.schemas.explanation import Advice, ErrorSlice
from calibrant.schemas.health import ReasonCode, Status, Verdict


class StatusChanged(Verdict):
    model: str
    version: int
    previous_status: Status
    new_reasons: list[ReasonCode] = Field(description="Those that did not hold in the day before.")
    sequence: int = Field(description="Rises with each event of this model.")
    advice: Advice | None = Field(None, description="From `explain`, for a drift, a fall or a broken input.")
    slice: ErrorSlice | None = Field(None, description="The first of `explain`'s slices.")


class Recalibrated(Reply):
    model: str
    version: int
    previous_version: int
    fitted_version: int
    odds_ratio: float = Field(description="A typical case's served odds over its fitted odds.")
    slope: float
    threshold: float
    previous_threshold: float
    summary: str


class RecalibratedEvent(Reply):
    type: Literal["model.recalibrated"] = "model.recalibrated"
    timestamp: datetime
    text: str
    data: Recalibrated


class StatusEvent(Reply):
    type: Literal["model.status_changed", "model.reason_added"] = "model.status_changed"
    timestamp: datetime
    text: str = Field(description="For chat tools, with nothing that they take for a mention or a link.")
    data: StatusChanged
