"""Dates and times as people write them. What could mean two moments is refused."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo

import pyarrow as pa
import pyarrow.compute as pc

from calibrant.datafiles.column import Column
from calibrant.datafiles.names import folded
from calibrant.datafiles.options import DateOrder
from calibrant.domain.times import to_micros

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
_CLOCK = (
    r"(?:(?:t|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<seconds>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r" ?(?P<half>am|pm)? ?(?P<utc>z|utc|gmt)?"
    r"(?:(?P<sign>[+-])(?P<hours_ahead>[01]\d)(?::?(?P<minutes_ahead>[0-5]\d))?)?)?"
)
_SPELLINGS = [re.compile(date + _CLOCK, re.ASCII) for date in _DATES]

_FULL_YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)")
_OVER_TWELVE = r"(?:1[3-9]|2\d|3[01])"
_DAY_FIRST = rf"{_OVER_TWELVE}[-/.]\d\d?[-/.]\d{{4}}.*"
_MONTH_FIRST = rf"\d\d?[-/.]{_OVER_TWELVE}[-/.]\d{{4}}.*"

_EARLIEST, _LATEST = (to_micros(datetime(year, 1, 1, tzinfo=UTC)) for year in (1700, 9000))
_CENTURY_PIVOT = 69  # POSIX: 68 is 2068 and 69 is 1969
_EXAMPLE = "such as 2026-03-02 or 2026-03-02T07:30:00Z"

Parts = dict[str, str]


def date_order_shown(column: Column) -> DateOrder | None:
    """The order of the first date that can be read in one way only."""
    day_first = column.matches(_DAY_FIRST)
    telling = day_first | column.matches(_MONTH_FIRST)
    if not telling.any():
        return None
    return "day-first" if day_first[telling.argmax()] else "month-first"


def holds_dates(column: Column) -> bool:
    """By their look alone, and only with a day and a full year: 1.2.10 and 1001-23 can be codes."""
    texts = column.without_gap_words().counts()
    return bool(texts) and all(
        _FULL_YEAR.search(text) and any(spelling.fullmatch(folded(text)) for spelling in _SPELLINGS[:4])
        for text in texts
    )


def read_times(column: Column, zone: tzinfo, order: Callable[[], DateOrder | None]) -> list[int | None]:
    """Microseconds since 1970 in UTC. `order` is asked only when a date needs it."""
    column = column.without_gap_words()
    times = _read_iso(column.cells, zone)
    return column.read_each(lambda text: _read_time(text, zone, order)) if times is None else times


def _read_iso(cells: pa.Array, zone: tzinfo) -> list[int | None] | None:
    """The usual column in one call; None if it needs a closer look."""
    for offset in ("UTC", None) if zone is UTC else ("UTC",):
        with suppress(pa.ArrowInvalid):
            kind = pa.timestamp("us", offset)
            cells.drop_null()[:1].cast(kind)  # a cast that fails does so slowly, on every cell
            micros = cells.cast(kind).cast(pa.int64())
            if not pc.any(pc.or_(pc.less(micros, _EARLIEST), pc.greater(micros, _LATEST))).as_py():
                return list(micros.to_pylist())
    return None


def _read_time(text: str, zone: tzinfo, order: Callable[[], DateOrder | None]) -> int:
    parts = _split(folded(text))
    if "first" in parts:
        parts["day"], parts["month"] = _day_and_month(parts, order())
    try:
        moment = datetime(*_date(parts), *_clock(parts), tzinfo=_offset(parts) or zone)
    except (ValueError, KeyError):
        raise ValueError("is not a date and time that exists") from None
    if parts["hour"] and moment.utcoffset() != moment.replace(fold=1).utcoffset():
        raise ValueError("is ambiguous: the clocks changed then, and skipped or repeated it; add its offset")
    micros = to_micros(moment)
    if not _EARLIEST <= micros <= _LATEST:
        raise ValueError("must lie between the years 1700 and 9000")
    return micros


def _split(text: str) -> Parts:
    for spelling in _SPELLINGS:
        if match := spelling.fullmatch(text):
            return match.groupdict("")
    if re.fullmatch(r"[0-9]+([.,][0-9]+)?", text):
        raise ValueError(
            "is a bare number, which may be a spreadsheet's serial date or a Unix time; "
            f"write a date, {_EXAMPLE}"
        )
    raise ValueError(f"must be a date or a time, {_EXAMPLE}")


def _day_and_month(parts: Parts, order: DateOrder | None) -> tuple[str, str]:
    first, second = parts["first"], parts["second"]
    if order is None and (int(first) != int(second) or len(parts["year"]) == 2):
        raise ValueError(
            "is ambiguous between day-first and month-first; write it as 2026-03-02, "
            "or give the command --date-order day-first or month-first"
        )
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
    return (
        hour,
        int(parts["minute"] or 0),
        int(parts["seconds"] or 0),
        int(parts["fraction"][:6].ljust(6, "0")),
    )


def _offset(parts: Parts) -> tzinfo | None:
    if not parts["sign"]:
        return UTC if parts["utc"] else None
    ahead = timedelta(hours=int(parts["hours_ahead"]), minutes=int(parts["minutes_ahead"] or 0))
    return timezone(ahead if parts["sign"] == "+" else -ahead)
