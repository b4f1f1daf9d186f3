"""Limits and field types that the whole wire contract shares."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints

from calibrant.values.ids import read_id, refuse_control_characters
from calibrant.values.times import read_time

ARROW_STREAM = "application/vnd.apache.arrow.stream"
MAX_ITEMS = 10_000
MAX_BODY_BYTES = 32 * 1024 * 1024
MAX_UPLOAD_BYTES = 4 * MAX_BODY_BYTES  # of a fitted version, or of a file's scores for the gate
MAX_MONITORED_SEGMENTS = 100
MAX_CLOCK_LEAD = timedelta(minutes=5)

_LOST_PLUS = re.compile(r"(.{11}\d\d:\d\d[\d:.]{0,20}) (\d\d:\d\d)")


class Request(BaseModel):
    """A misspelt field is refused, since ignoring `observed_at` or `treated` would store a wrong fact."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Reply(BaseModel):
    """An undefined statistic is null, never NaN."""

    model_config = ConfigDict(ser_json_inf_nan="null", json_schema_serialization_defaults_required=True)


def _read_time(value: Any) -> datetime:
    # An unescaped "+" in a query string arrives as a space.
    if isinstance(value, str) and (match := _LOST_PLUS.fullmatch(value)):
        value = "+".join(match.groups())
    return read_time(value)


def _refuse_future(moment: datetime) -> datetime:
    if moment > datetime.now(UTC) + MAX_CLOCK_LEAD:
        raise ValueError("is more than 5 minutes in the future; check the clock and the offset")
    return moment


Time = Annotated[datetime, BeforeValidator(_read_time)]
PastTime = Annotated[Time, AfterValidator(_refuse_future)]
CaseId = Annotated[str, BeforeValidator(lambda value: read_id(value), json_schema_input_type=str | int)]
Line = Annotated[str, StringConstraints(max_length=1000), AfterValidator(refuse_control_characters)]
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"
NAME_RULE = "has up to 64 letters, digits, dots, dashes and underscores, and starts with a letter or digit"
ModelName = Annotated[str, StringConstraints(pattern=NAME_PATTERN)]
VersionNumber = Annotated[int, Field(ge=1, le=2**31 - 1)]


class FieldError(Reply):
    pointer: str
    detail: str


class Problem(Reply):
    """RFC 9457 problem details. Branch on `code`, which is stable."""

    model_config = ConfigDict(extra="allow", json_schema_serialization_defaults_required=False)

    type: str = "about:blank"
    title: str
    status: int
    code: str
    detail: str
    errors: list[FieldError] = []
