"""Times and durations are whole microseconds, times since 1970 in UTC: both databases keep those exactly."""

import re
import time
from datetime import UTC, datetime, timedelta

from calibrant.errors import InvalidInput

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_UNITS = {"w": WEEK, "d": DAY, "h": HOUR, "m": MINUTE}
_LONGEST = 36_500 * DAY
_A_MONDAY = 4 * DAY  # 1970 began on a Thursday


def now() -> int:
    return time.time_ns() // 1000


def to_micros(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def to_datetime(micros: int) -> datetime:
    return _EPOCH + timedelta(microseconds=int(micros))


def floor_to(micros: int, span: int) -> int:
    return micros - micros % span


def ceil_to(micros: int, span: int) -> int:
    return -floor_to(-micros, span)


def period_of(micros: int, length: int) -> int:
    """Returns the start of the period that holds the time. Periods of whole weeks start on a Monday."""
    return micros - (micros - (0 if length % WEEK else _A_MONDAY)) % length


def parse_duration(text: str, field: str) -> int:
    match = re.fullmatch(r"([0-9]{1,9})([mhdw])", text.strip().lower())
    if match is None or (micros := int(match[1]) * _UNITS[match[2]]) > _LONGEST:
        raise InvalidInput(
            f"{field} must be a whole number and a unit (m, h, d or w), such as 30d, and at most 100 years.",
            value=text,
        )
    return micros


def format_duration(micros: int) -> str:
    unit = next((unit for unit in "dh" if micros % _UNITS[unit] == 0), "m")
    return f"{micros // _UNITS[unit]}{unit}"
