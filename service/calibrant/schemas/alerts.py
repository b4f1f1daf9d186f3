"""The body of a webhook."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from calibrant.schemas.base import Reply
from calibrant.schemas.health import Status, Verdict


class StatusChanged(Verdict):
    model: str
    version: int
    previous_status: Status
    sequence: int = Field(description="Rises with each change of this model.")


class StatusEvent(Reply):
    type: Literal["model.status_changed"] = "model.status_changed"
    timestamp: datetime
    text: str = Field(description="For chat tools, with nothing that they take for a mention or a link.")
    data: StatusChanged
