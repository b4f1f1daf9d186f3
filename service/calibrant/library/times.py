"""Turns an engine's column of times into microseconds since 1970 in UTC, whatever its session's zone."""

from bisect import bisect_left
from datetime import UTC, timedelta, tzinfo

import narwhals as nw

from calibrant.domain.times import DAY, SECOND, to_datetime, to_micros
from calibrant.errors import InvalidInput
from calibrant.library.engines import engine_of
from calibrant.library.reduction import Part, as_part, collect, steps
from calibrant.values.times import EARLIEST, LATEST

_OFFSET = r":[0-9][0-9](\.[0-9]+)?(Z|[+-][0-9][0-9](:?[0-9][0-9])?)$"
_time = nw.col("time")


def with_utc_times(part: Part, name: str, zone: tzinfo) -> Part:
    """A time with no offset is in `zone`. What a file's reader would refuse becomes null."""
    kind = part.collect_schema()["time"]
    if kind.is_numeric():
        return part.with_columns(time=_from_unix(_time.cast(nw.Float64)))
    if kind in (nw.String, nw.Categorical, nw.Enum):
        text = _time.cast(nw.String).str.strip_chars().str.replace_all(" ?UTC$", "Z")
        part, kind, local = part.with_columns(time=text), nw.String(), ~_time.str.contains(_OFFSET)
    elif kind in (nw.Date, nw.Datetime):
        local = nw.lit(getattr(kind, "time_zone", None) is None)
    else:
        raise InvalidInput(
            f"Column {name!r} must hold timestamps, dates, ISO 8601 text or Unix times.", value=kind
        )
    part = as_part(engine_of(part).with_micros(part.with_columns(local=local).to_native(), kind))
    part = part.with_columns(
        time=nw.when(_time.is_between(to_micros(EARLIEST), to_micros(LATEST))).then(_time)
    )
    if zone is not UTC and getattr(kind, "time_zone", None) is None:
        part = part.with_columns(time=nw.when(nw.col("local")).then(_from_zone(part, zone)).otherwise(_time))
    return part.drop("local")


def _from_unix(number: nw.Expr) -> nw.Expr:
    """From 1979 to 2096, its size tells seconds from milli-, micro- and nanoseconds."""
    # Ten digits such as 2026030210 may be a date and an hour.
    is_hour = number.is_between(2e9, 2.1e9) & ((number / 1e4).floor() % 100).is_between(1, 12)
    micros: nw.Expr = nw.when(number.is_between(3e8, 4e9) & ~is_hour).then(number * 1e6)
    for unit in (1e3, 1e6, 1e9):
        micros = (
            nw.when(number.is_between(3e8 * unit, 4e9 * unit)).then(number * (1e6 / unit)).otherwise(micros)
        )
    return micros.floor().cast(nw.Int64)


def _from_zone(part: Part, zone: tzinfo) -> nw.Expr:
    """The offsets come from Python, since engines differ in their zone data and in repeated times."""
    (span,) = collect(part.select(first=_time.min(), last=_time.max())).to_pylist()
    if span["first"] is None:
        return _time

    def offset(moment: int) -> int:
        return (to_datetime(moment).astimezone(zone).utcoffset() or timedelta()) // timedelta(microseconds=1)

    days = range(span["first"] // DAY * DAY - DAY, span["last"] + DAY, DAY)
    offsets, starts, ends = [offset(days[0])], [], []
    for day in days:
        if (after := offset(day + DAY)) != (before := offsets[-1]):
            seconds = range(day, day + DAY + 1, SECOND)
            change = seconds[bisect_left(seconds, True, key=lambda moment: offset(moment) != offsets[-1])]
            # The local times between these two were skipped or repeated.
            starts.append(change + min(before, after) - 1)
            ends.append(change + max(before, after) - 1)
            offsets.append(after)
    early, late = steps(_time, starts, offsets), steps(_time, ends, offsets)
    # A bare date is meant as a day, even in a place whose clocks change at midnight.
    return nw.when((early == late) | (_time % DAY == 0)).then(_time - late)
