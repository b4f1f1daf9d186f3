"""CSV and its relatives."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from calibrant.datafiles.grid import SAMPLE_ROWS, Grid, Header, Record, filled_records, find_header
from calibrant.datafiles.source import BATCH_CELLS, Batch, Content, OpenContent, Source
from calibrant.datafiles.text import read_lines
from calibrant.errors import InvalidInput

_SEPARATORS = ",;\t| "
_SEPARATOR_LINE = re.compile(r'"?sep=([^"\r\n])"?[,;\s]*', re.IGNORECASE)  # a hint that Excel reads
_SAMPLE_LINES = 1000
_SAMPLE_CHARACTERS = 1_000_000


class Delimited:
    """A file whose separator and header have been found."""

    def __init__(self, open_content: OpenContent, encoding: str, expect: Sequence[str]) -> None:
        self._open_content, self._encoding = open_content, encoding
        with open_content() as content:
            self._separator, self._header = _find_layout(_head(read_lines(content.stream, encoding)), expect)

    def source(self, most_batch_rows: int = BATCH_CELLS) -> Source:
        grid = Grid(self._header, even=True, most_batch_rows=most_batch_rows)

        def batches(_: Sequence[str]) -> Iterator[Batch]:
            with self._open_content() as content:
                yield from grid.batches(self._records(content), content.progress)

        return Source(grid.columns, batches, separator=self._separator)

    def has_more_rows_than(self, limit: int) -> bool:
        """Counts the rows without building their columns, which is several times faster."""
        with self._open_content() as content:
            rows = (number for number, _ in self._records(content) if number > self._header.row)
            return any(islice(rows, limit, None))

    def _records(self, content: Content) -> Iterator[Record]:
        return filled_records(_split(read_lines(content.stream, self._encoding), self._separator))


def _find_layout(head: list[str], expect: Sequence[str]) -> tuple[str, Header]:
    hint = _SEPARATOR_LINE.fullmatch(head[0]) if head else None
    if hint:
        head[0] = "\n"
    samples = {separator: _sample(head, separator) for separator in (hint[1] if hint else _SEPARATORS)}
    headers = {separator: find_header(sample, expect) for separator, sample in samples.items() if sample}
    if not headers:
        raise InvalidInput("The data is empty; it must have a header row that names the columns.")
    quoted = head[0].startswith('"')
    separator = max(headers, key=lambda separator: _fitness(headers[separator], separator, quoted))
    header = headers[separator]
    if _has_row_names(header, separator, quoted):
        header = replace(header, cells=["", *header.cells])
    return separator, header


def _head(lines: Iterator[str]) -> list[str]:
    head, size = [], 0
    for line in islice(lines, _SAMPLE_LINES):
        head.append(line)
        size += len(line)
        if size > _SAMPLE_CHARACTERS:
            break
    return head


def _sample(head: list[str], separator: str) -> list[Record]:
    """Ignores errors, since the head may end inside a quoted value. Reading the rows reports real ones."""
    sample: list[Record] = []
    with suppress(csv.Error):
        lines = (_with_doubled_quotes(line, separator) for line in head)
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        sample.extend(islice(filled_records(rows), SAMPLE_ROWS))
    return sample


def _fitness(header: Header, separator: str, quoted: bool) -> tuple[int, bool, bool, int, int]:
    width = len(header.cells)
    # R separates with spaces by default, but any name or title may hold one, so a space needs more evidence.
    likely = separator != " " or (quoted and width > 1)
    return header.matches, likely, width > 1, sum(len(cells) == width for cells in header.below), width


def _has_row_names(header: Header, separator: str, quoted: bool) -> bool:
    """R's write.table starts each row with a name of its own, and gives that column none.

    An unquoted decimal comma also adds a cell to each row, so two of three further signs are needed.
    """
    rows = header.below
    if not rows or any(len(cells) != len(header.cells) + 1 or not cells[-1].strip() for cells in rows):
        return False
    names = {cells[0] for cells in rows}
    signs = [quoted, all(map(str.isdecimal, names)), separator != ","]
    return len(names) == len(rows) and sum(signs) >= 2


def _is_record(line: str, separator: str) -> bool:
    try:
        next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return False
    return True


def _with_doubled_quotes(line: str, separator: str) -> str:
    """Spark and R put a backslash before a quote inside quotes. A line that is valid as it is stays so."""
    if '\\"' not in line or _is_record(line, separator):
        return line
    doubled = re.sub(r'\\(["\\])', lambda match: '""' if match[1] == '"' else match[1], line)
    return doubled if _is_record(doubled, separator) else line


def _split(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    last_whole_line = 0
    mended = (
        _with_doubled_quotes(line, separator) if '\\"' in line and number == last_whole_line else line
        for number, line in enumerate(lines)
    )
    reader = csv.reader(mended, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            last_whole_line = reader.line_num
            yield cells
    except csv.Error:
        raise InvalidInput(
            f"Line {last_whole_line + 1} has a quote that is not closed where its value ends, "
            f'or a value of over {csv.field_size_limit():,} characters. Inside quotes, write a quote as "".'
        ) from None
