"""Dates and times as people write them. What could mean two moments is refused."""

import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from typing import Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from calibrant.values.ids import whole_digits
from calibrant.values.names import folded

DateOrder = Literal["day-first", "month-first"]

EARLIEST, LATEST = (datetime(year, 1, 1, tzinfo=UTC) for year in (1700, 9000))

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:length]: number for number, name in enumerate(_MONTHS.split(), 1) for length in (3, 4, len(name))
}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_DATES = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    r"(?P<first>\d\d?)[-/.](?P<second>\d\d?)[-/.](?P<year>\d{4}|\d\d)",
    rf"{_WEEKDAY}{_DAY}[- /]?(?P<month>[a-z]{{3,9}})\.?,?[- /]?(?P<year>\d{{4}}|\d\d)",
    rf"{_WEEKDAY}(?P<month>[a-z]{{3,9}})\.? {_DAY},? (?P<year>\d{{4}})",
    r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
    r"(?P<year>\d{4})-(?P<month>\d\d)",
)
_OFFSET = (
    r" ?(?P<utc>z|utc|gmt)?(?:(?P<sign>[+-])(?P<hours_ahead>[01]\d|2[0-3])(?::?(?P<minutes_ahead>[0-5]\d))?)?"
)
_CLOCK = (
    r"(?:(?:t|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<seconds>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    rf" ?(?P<half>am|pm)?{_OFFSET})?"
)
_UNSEPARATED = (
    r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)t?(?P<hour>\d\d)(?P<minute>\d\d)(?P<seconds>\d\d)"
    rf"(?:\.(?P<fraction>\d+))?(?P<half>){_OFFSET}"
)
_SPELLINGS = [re.compile(each, re.ASCII) for each in (*(date + _CLOCK for date in _DATES), _UNSEPARATED)]
_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)", re.ASCII)
# From 1979 to 2096, the number of digits tells seconds from milli-, micro- and nanoseconds. Ten digits that
# start like 2026030210 are left out, since they may be a date and an hour.
_UNIX_TIME = re.compile(
    r"(?!20\d\d(?:0[1-9]|1[0-2])\d{4}$)(?P<seconds>[1-3]\d{9}|[3-9]\d{8})(?P<finer>(?:\d{3}){0,3})"
    r"(?:\.(?P<fraction>\d+))?",
    re.ASCII,
)

_OVER_TWELVE = r"(?:1[3-9]|2\d|3[01])"
DAY_FIRST = rf"{_OVER_TWELVE}[-/.]\d\d?[-/.]\d{{4}}.*"
MONTH_FIRST = rf"\d\d?[-/.]{_OVER_TWELVE}[-/.]\d{{4}}.*"

_CENTURY_PIVOT = 69  # POSIX: 68 is 2068 and 69 is 1969
_LONGEST_TIME = 100  # characters
_EXAMPLE = "2026-03-02T07:30:00Z"
_NO_SUCH_TIME = "is not a date and time that exists"

Parts = dict[str, str]


def read_zone(name: str | None) -> tzinfo:
    if name is None or name.upper() == "UTC":
        return UTC
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError("must be an IANA name, such as Europe/Paris") from None


def date_order_in(values: Iterable[object]) -> DateOrder | None:
    """The order of the first date that can be read in one way only."""
    for text in (value.strip() for value in values if isinstance(value, str)):
        if re.fullmatch(DAY_FIRST, text):
            return "day-first"
        if re.fullmatch(MONTH_FIRST, text):
            return "month-first"
    return None


def read_time(
    value: object, zone: tzinfo | None = None, order: Callable[[], DateOrder | None] | None = None
) -> datetime:
    """The moment in UTC.

    A table gives the `zone` of its times that have no offset, and the `order` of day and month in its column.
    A time on its own has neither, and is refused if it needs one.
    """
    if type(value) in (int, float):
        value = repr(value)
    moment = _read_text(value, order) if isinstance(value, str) else value
    if not isinstance(moment, datetime):
        raise ValueError(f"must be a date or a time, such as {_EXAMPLE}")
    if moment.tzinfo is None:
        if zone is None:
            raise ValueError(f"must have a time of day and an offset, such as {_EXAMPLE}")
        moment = moment.replace(tzinfo=zone)
        # A bare date is meant as a day, even in a place whose clocks change at midnight.
        if moment.time() != moment.min.time() and moment.utcoffset() != moment.replace(fold=1).utcoffset():
            raise ValueError(
                "is ambiguous: the clocks changed then, and skipped or repeated it; add its offset"
            )
    if not EARLIEST <= moment <= LATEST:
        raise ValueError("must lie between the years 1700 and 9000")
    return moment.astimezone(UTC)


def _read_text(text: str, order: Callable[[], DateOrder | None] | None) -> datetime | None:
    if len(text) > _LONGEST_TIME:
        return None
    if _RFC_3339.fullmatch(text):  # the usual spelling, which the standard library reads much faster
        try:
            return datetime.fromisoformat(text)
        except ValueError:
            raise ValueError(_NO_SUCH_TIME) from None
    text = folded(text)
    match = next(filter(None, (spelling.fullmatch(text) for spelling in _SPELLINGS)), None)
    if match is None:
        return _read_number(text.upper())
    parts = match.groupdict("")
    if "first" in parts:
        parts["day"], parts["month"] = _day_and_month(parts, order)
    try:
        return datetime(*_date(parts), *_clock(parts), tzinfo=_offset(parts))
    except (ValueError, KeyError):
        raise ValueError(_NO_SUCH_TIME) from None


def _read_number(text: str) -> datetime | None:
    # BigQuery and Spark write a float of this size as 1.7723592005E9.
    plain = f"{Decimal(text):f}" if re.fullmatch(r"[1-9]\.[0-9]+E[0-9]{1,2}", text) else whole_digits(text)
    if unix := _UNIX_TIME.fullmatch(plain or text):
        micros = (unix["finer"] + (unix["fraction"] or ""))[:6].ljust(6, "0")
        return datetime.fromtimestamp(int(unix["seconds"]), UTC).replace(microsecond=int(micros))
    if re.fullmatch(r"[0-9]+([.,][0-9]+)?(E\+[0-9]+)?", text):
        raise ValueError(
            "is a number but no whole Unix time, and may be a spreadsheet's serial date; "
            f"write a date, such as {_EXAMPLE}"
        )
    return None


def _day_and_month(parts: Parts, column_order: Callable[[], DateOrder | None] | None) -> tuple[str, str]:
    first, second = parts["first"], parts["second"]
    order = column_order() if column_order else date_order_in([f"{first}/{second}/{parts['year']}"])
    if order is None and (int(first) != int(second) or len(parts["year"]) == 2):
        remedy = "2026-03-02, or give `date_order` day-first or month-first" if column_order else _EXAMPLE
        raise ValueError(f"is ambiguous between day-first and month-first; write it as {remedy}")
    day, month = (second, first) if order == "month-first" else (first, second)
    if int(month) > 12 >= int(day):
        raise ValueError(f"must be {order}, like the rest of the column")
    return day, month


def _date(parts: Parts) -> tuple[int, int, int]:
    year, month = int(parts["year"]), parts["month"]
    if len(parts["year"]) == 2:
        year += 1900 if year >= _CENTURY_PIVOT else 2000
    return year, int(month) if month.isdigit() else _MONTH_NUMBERS[month], int(parts.get("day", 1))


def _clock(parts: Parts) -> tuple[int, int, int, int]:
    hour = int(parts["hour"] or 0)
    if parts["half"]:
        if hour > 12:
            raise ValueError
        hour = hour % 12 + (12 if parts["half"] == "pm" else 0)
    micros = int(parts["fraction"][:6].ljust(6, "0"))
    return hour, int(parts["minute"] or 0), int(parts["seconds"] or 0), micros


def _offset(parts: Parts) -> tzinfo | None:
    if not parts["sign"]:
        return UTC if parts["utc"] else None
    ahead = timedelta(hours=int(parts["hours_ahead"]), minutes=int(parts["minutes_ahead"] or 0))
    return timezone(ahead if parts["sign"] == "+" else -ahead)
