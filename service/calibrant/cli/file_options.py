"""Options of every command that reads a file. Pass them on as a `ReadOptions`."""

from typing import Annotated

import typer

from calibrant.values.numbers import DecimalMark
from calibrant.values.times import DateOrder

FORMATS = "CSV, TSV, JSON Lines, Parquet or xlsx; gzip too; or a folder or a quoted glob of them."
_PANEL = "Reading the file"

TimezoneOption = Annotated[
    str | None,
    typer.Option(
        "--timezone",
        metavar="ZONE",
        help="Zone of times that have no offset, such as Europe/Paris. The default is UTC.",
        rich_help_panel=_PANEL,
    ),
]
DateOrderOption = Annotated[
    DateOrder | None,
    typer.Option(
        "--date-order", help="How to read 03/04/2026, if the column does not show.", rich_help_panel=_PANEL
    ),
]
DecimalOption = Annotated[
    DecimalMark | None,
    typer.Option("--decimal", help="The decimal mark, if the file does not show.", rich_help_panel=_PANEL),
]
EncodingOption = Annotated[
    str | None,
    typer.Option(
        "--encoding",
        metavar="NAME",
        help="The text's encoding, such as cp1250, if it is not told rightly from the bytes.",
        rich_help_panel=_PANEL,
    ),
]
SheetOption = Annotated[
    str | None,
    typer.Option(
        "--sheet", metavar="NAME", help="The workbook's sheet, if several fit.", rich_help_panel=_PANEL
    ),
]
CategoryOption = Annotated[
    list[str] | None,
    typer.Option(
        "--category",
        metavar="COL",
        help="A column of categories that look like numbers. Repeat it for several.",
        rich_help_panel=_PANEL,
    ),
]
