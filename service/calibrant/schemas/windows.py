"""How the /calibration routes are asked about a stretch of predictions, and how they count it."""

from datetime import datetime
from typing import Annotated

from pydantic import Field, StringConstraints

from calibrant.schemas.base import Line, ModelName, PastTime, Reply, Request, Time, VersionNumber
from calibrant.schemas.classes import BY_ALIAS, ClassName

MAX_LAST = 1_000_000

Duration = Annotated[str, StringConstraints(max_length=20)]


class WindowQuery(Request):
    """Windows are half-open, over prediction time. Give one of `window`, `last`, and `since` with `until`."""

    model_config = BY_ALIAS

    model: ModelName | None = Field(None, description="Without it, the default model.")
    window: Duration | None = Field(
        None, description="Back from the newest prediction that counts, in m, h, d or w. The default is 30d."
    )
    last: Annotated[int, Field(ge=1, le=MAX_LAST)] | None = Field(
        None, description="The newest labelled predictions, this many."
    )
    since: Time | None = None
    until: Time | None = None
    as_of: PastTime | None = Field(
        None, description="Replaces now, with the labels known today. A verdict uses whole hours."
    )
    version: VersionNumber | None = Field(
        None, description="The default is the active one, with those that differ from it only in threshold."
    )
    segment: Line | None = Field(None, description="A monitored tag, such as region=eu.")
    class_name: Annotated[
        Line | None,
        Field(alias="class", description="Of a model of many classes: this one against the rest."),
    ] = None


class WindowReport(Reply):
    model_config = BY_ALIAS

    model: str
    version: int
    segment: str | None
    class_name: ClassName = None
    since: datetime | None
    until: datetime | None
    provisional: bool = Field(description="No label is mature yet, so every label is used.")


class CaseCounts(Reply):
    """`predictions` is `labelled + immature + treated`, plus the cases with no usable label."""

    predictions: int = 0
    labelled: int = Field(0, description="The cases that the metrics rest on.")
    positives: int = 0
    immature: int = Field(0, description="Labels left out because their predictions are too young.")
    treated: int = 0
