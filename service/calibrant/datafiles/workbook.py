"""Excel workbooks. Imported only when one is met, since openpyxl is slow to load."""

import warnings
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import datetime, time
from itertools import islice
from typing import Any
from zipfile import BadZipFile

import openpyxl
from openpyxl.cell.read_only import EMPTY_CELL

from calibrant.datafiles.grid import SAMPLE_ROWS, Grid, Header, Record, filled_records, find_header
from calibrant.datafiles.source import Batch, Content, OpenContent, Source
from calibrant.domain.features import category_text
from calibrant.errors import InvalidInput
from calibrant.values.names import folded

Cells = Sequence[Any]

_FIRST_ROUNDED = 1e15  # Excel keeps 15 digits
# What openpyxl lets through from a broken archive, a missing part, or XML that is not a workbook's.
_DAMAGE = (BadZipFile, zlib.error, KeyError, IndexError, OSError, SyntaxError, TypeError, ValueError)


def open_workbook(open_content: OpenContent, expect: Sequence[str], sheet: str | None) -> Source:
    @contextmanager
    def open_book(*, results: bool = True) -> Iterator[tuple[Any, Content]]:
        with open_content() as content:
            try:
                with warnings.catch_warnings(action="ignore"):  # about styles, which are not read
                    book = openpyxl.load_workbook(content.stream, read_only=True, data_only=results)
                with closing(book):
                    yield book, content
            except _DAMAGE:
                raise InvalidInput(
                    "The file is a zip archive but no whole xlsx workbook; unpack it, or save it again."
                ) from None

    with open_book() as (book, _):
        title, header = _choose_sheet(book, expect, sheet)
    grid = Grid(header, even=False)

    def as_typed() -> Generator[tuple[int, Cells]]:
        with open_book(results=False) as (book, _):
            yield from enumerate(_rows(book[title]))

    def batches(_wanted: Sequence[str]) -> Iterator[Batch]:
        with open_book() as (book, content), closing(as_typed()) as typed:
            rows = _refusing_bare_formulas(_rows(book[title]), typed)
            yield from grid.batches(_records(rows), content.progress)

    return Source(grid.columns, batches)


def _choose_sheet(book: Any, expect: Sequence[str], wanted: str | None) -> tuple[str, Header]:
    if wanted is None:
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    elif not (sheets := [sheet for sheet in book.worksheets if folded(sheet.title) == folded(wanted)]):
        raise InvalidInput(
            "`sheet` must name one of the workbook's sheets.", value=", ".join(book.sheetnames)
        )
    samples = {sheet.title: list(islice(_records(_rows(sheet)), SAMPLE_ROWS)) for sheet in sheets}
    headers = {title: find_header(sample, expect) for title, sample in samples.items() if sample}
    if not headers:
        raise InvalidInput("The workbook is empty; it must have a header row that names the columns.")
    most = max(header.matches for header in headers.values())
    titles = [title for title, header in headers.items() if header.matches == most]
    if len(titles) > 1:
        raise InvalidInput(
            "Several sheets could hold the table; name one with `sheet`.", value=", ".join(titles)
        )
    return titles[0], headers[titles[0]]


def _rows(sheet: Any) -> Iterator[Cells]:
    sheet.reset_dimensions()  # some programs record a wrong size, which would cut the table short
    yield from sheet.iter_rows()


def _records(rows: Iterator[Cells]) -> Iterator[Record]:
    return filled_records([_text(cell) for cell in row] for row in rows)


def _refusing_bare_formulas(rows: Iterator[Cells], typed: Iterator[tuple[int, Cells]]) -> Iterator[Cells]:
    """A formula with no stored result reads as a blank. Only a second reading, made on need, tells which."""
    for number, row in enumerate(rows):
        blanks = [
            place
            for place, cell in enumerate(row)
            if cell.value is None and cell.data_type == "n" and cell is not EMPTY_CELL
        ]
        if blanks:
            same = next(cells for each, cells in typed if each == number)
            if bare := [same[place].coordinate for place in blanks if same[place].data_type == "f"]:
                raise InvalidInput(
                    f"Cell {bare[0]} has a formula that was never calculated; open the workbook in a "
                    "spreadsheet program and save it."
                )
        yield row


def _text(cell: Any) -> str:
    value = cell.value
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, datetime):
        return value.date().isoformat() if value.time() == time() else value.isoformat(" ")
    if type(value) in (int, float) and abs(value) >= _FIRST_ROUNDED:
        return f"{value:.16E}"
    if type(value) is int and set(cell.number_format) == {"0"}:
        return str(value).zfill(len(cell.number_format))  # a code that the sheet shows with leading zeros
    return category_text(value)
