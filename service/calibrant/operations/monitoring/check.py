"""The audit of a file of scores and labels, with no database and no threshold."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

from calibrant.datafiles.digest import DatasetDigest
from calibrant.datafiles.reading import ReadOptions, stream_table
from calibrant.datafiles.table import Table
from calibrant.errors import InputWarning, InvalidInput
from calibrant.library.audit import Request, audit
from calibrant.library.chunks import ChunkedRows
from calibrant.schemas.check import CheckReport


def check_file(path: Path, request: Request, reading: ReadOptions | None = None) -> CheckReport:
    """Streams the file. Its scores, labels and times wait in a temporary file between the passes."""
    asked = [
        *filter(None, (*request.scores.values(), request.target, request.time, request.group, request.weight))
    ]
    tables = stream_table(path, reading, asked)
    if not len(first := next(tables)):
        raise InvalidInput(f"{path.name} has a header but no rows.")
    named = request.columns(first.header).values()
    wanted = [*{*named, *request.others(first.header)}]

    def read() -> Iterator[Table]:
        # The first reading has already said how the file was read.
        with warnings.catch_warnings(action="ignore", category=InputWarning):
            return stream_table(path, reading, wanted, only_expected=True)

    digest = DatasetDigest(named, read)
    tables = read() if len(wanted) < len(first.columns) else chain([first], tables)
    with ExitStack() as files:
        rows = ChunkedRows(read, first.header, request, files, map(digest.add, tables))
        report = audit(rows, request)
    return report.model_copy(update={"file": path.name, "dataset_hash": digest.hexdigest()})
