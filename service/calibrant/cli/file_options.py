"""Options of every command that reads a file."""

from typing import Annotated

from typer import Option

from calibrant.cli.option_groups import Group
from calibrant.datafiles.options import ReadOptions
from calibrant.values.numbers import DecimalMark
from calibrant.values.times import DateOrder

FORMATS = "CSV, TSV, JSON Lines, Parquet or xlsx; gzip too; or a folder or a quoted glob of them."

TimezoneOption = Annotated[
    str | None,
    Option(
        metavar="ZONE", help="Zone of times that have no offset, such as Europe/Paris. The default is UTC."
    ),
]
DateOrderOption = Annotated[
    DateOrder | None, Option(help="How to read 03/04/2026, if the column does not show.")
]
DecimalOption = Annotated[DecimalMark | None, Option(help="The decimal mark, if the file does not show.")]
EncodingOption = Annotated[
    str | None,
    Option(
        metavar="NAME", help="The text's encoding, such as cp1250, if it is not told rightly from the bytes."
    ),
]
SheetOption = Annotated[str | None, Option(metavar="NAME", help="The workbook's sheet, if several fit.")]


def _reading(
    timezone: TimezoneOption = None,
    date_order: DateOrderOption = None,
    decimal: DecimalOption = None,
    encoding: EncodingOption = None,
    sheet: SheetOption = None,
) -> ReadOptions:
    return ReadOptions(timezone, date_order, decimal, encoding, sheet)


ReadingGroup = Annotated[ReadOptions, Group(_reading)]
