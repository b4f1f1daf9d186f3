"""A column of amounts: what was at stake in each case."""

from calibrant.datafiles.table import Table
from calibrant.domain.arrays import Floats
from calibrant.schemas.predictions import MAX_AMOUNT


def read_amounts(table: Table, name: str, *, required: bool = True) -> Floats:
    """A gap is NaN, unless amounts are `required`."""
    amounts = table.numbers(name, required=required)
    if (outside := (amounts < 0) | (amounts > MAX_AMOUNT)).any():
        table.column(name).refuse_any(outside, "an amount must lie from 0 to 1e12")
    return amounts
