"""Whole columns of dates and times."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, tzinfo

import pyarrow as pa
import pyarrow.compute as pc

from calibrant.datafiles.column import Column
from calibrant.domain.times import to_micros
from calibrant.values.times import DAY_FIRST, EARLIEST, LATEST, MONTH_FIRST, DateOrder, read_time


def date_order_shown(column: Column) -> DateOrder | None:
    """The order of the first date that can be read in one way only."""
    day_first = column.matches(DAY_FIRST)
    telling = day_first | column.matches(MONTH_FIRST)
    if not telling.any():
        return None
    return "day-first" if day_first[telling.argmax()] else "month-first"


def read_times(column: Column, zone: tzinfo, order: Callable[[], DateOrder | None]) -> list[int | None]:
    """Returns microseconds since 1970 in UTC. `order` is asked only when a date needs it."""
    column = column.without_gap_words()
    times = _read_iso(column.cells, zone)
    return column.read_each(lambda text: to_micros(read_time(text, zone, order))) if times is None else times


def _read_iso(cells: pa.Array, zone: tzinfo) -> list[int | None] | None:
    """Reads a column of plain ISO 8601 in one call, and returns None for any other column."""
    earliest, latest = to_micros(EARLIEST), to_micros(LATEST)
    for offset in ("UTC", None) if zone is UTC else ("UTC",):
        with suppress(pa.ArrowInvalid):
            kind = pa.timestamp("us", offset)
            cells.drop_null()[:1].cast(kind)  # a cast that fails does so slowly, on every cell
            micros = cells.cast(kind).cast(pa.int64())
            if not pc.any(pc.or_(pc.less(micros, earliest), pc.greater(micros, latest))).as_py():
                return list(micros.to_pylist())
    return None
