"""Limits and field types that the whole wire contract shares."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints

MAX_ITEMS = 10_000
MAX_BODY_BYTES = 32 * 1024 * 1024
MAX_NESTING = 16
MAX_VALUES = 2_000_000  # parsed, a value takes about 100 bytes however short its JSON is
MAX_ID_LENGTH = 128
MAX_SEGMENT_TAGS = 5
MAX_MONITORED_SEGMENTS = 100
MAX_CLOCK_LEAD = timedelta(minutes=5)

_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d(:\d\d(\.\d+)?)?([Zz]|[+ -]\d\d:\d\d)", re.ASCII)
_EARLIEST = datetime(1700, 1, 1, tzinfo=UTC)
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


class Request(BaseModel):
    """A misspelt field is refused, since ignoring `observed_at` or `treated` would store a wrong fact."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Reply(BaseModel):
    """An undefined statistic is null, never NaN."""

    model_config = ConfigDict(ser_json_inf_nan="null", json_schema_serialization_defaults_required=True)


def _read_time(value: Any) -> datetime:
    if isinstance(value, str) and _RFC_3339.fullmatch(value):
        # An unescaped "+" in a query string arrives as a space.
        text = (value[:16] + value[16:].replace(" ", "+")).upper()
        try:
            value = datetime.fromisoformat(text)
        except ValueError:
            raise ValueError("is not a date and time that exists") from None
    if isinstance(value, str) and re.match(r"\d\d?[/.-]\d\d?[/.-]\d\d", value):
        raise ValueError("is ambiguous between day-first and month-first; write it as 2026-03-02T07:30:00Z")
    if not isinstance(value, datetime) or value.tzinfo is None:
        raise ValueError("must be an RFC 3339 time with an offset, such as 2026-03-02T07:30:00Z")
    if not _EARLIEST <= value <= datetime(9000, 1, 1, tzinfo=UTC):
        raise ValueError("must lie between the years 1700 and 9000")
    return value.astimezone(UTC)


def _refuse_future(moment: datetime) -> datetime:
    if moment > datetime.now(UTC) + MAX_CLOCK_LEAD:
        raise ValueError("is more than 5 minutes in the future; check the clock and the offset")
    return moment


def read_id(value: Any) -> str:
    if type(value) is int:
        value = str(value)
    if not isinstance(value, str):
        raise ValueError("must be text or an integer")
    if not 0 < len(value) <= MAX_ID_LENGTH or value in (".", "..") or _CONTROL.search(value):
        raise ValueError(
            f"must have 1 to {MAX_ID_LENGTH} characters, no control character, and not be . or .."
        )
    return value


def refuse_control_characters(text: str) -> str:
    if _CONTROL.search(text):
        raise ValueError("must not contain NUL or another control character")
    return text


Time = Annotated[datetime, BeforeValidator(_read_time)]
PastTime = Annotated[Time, AfterValidator(_refuse_future)]
CaseId = Annotated[str, BeforeValidator(read_id, json_schema_input_type=str | int)]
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
