"""The audit of a file of scores and labels, with no database and no threshold."""

from contextlib import ExitStack
from functools import partial
from itertools import chain
from pathlib import Path

from calibrant.datafiles.digest import DatasetDigest
from calibrant.datafiles.reading import ReadOptions, stream_table
from calibrant.errors import InvalidInput
from calibrant.library.audit import Request, audit
from calibrant.library.chunks import ChunkedRows
from calibrant.schemas.check import CheckReport


def check_file(path: Path, request: Request, reading: ReadOptions | None = None) -> CheckReport:
    """Streams the file. Its scores, labels and times wait in a temporary file between the passes."""
    asked = (request.score, request.target, request.time, request.group, request.weight)
    read = partial(stream_table, path, reading, [*filter(None, asked)])
    tables = read()
    if not len(first := next(tables)):
        raise InvalidInput(f"{path.name} has a header but no rows.")
    digest = DatasetDigest(request.columns(first.header).values(), read)
    with ExitStack() as files:
        rows = ChunkedRows(read, first.header, request, files, map(digest.add, chain([first], tables)))
        report = audit(rows, request)
    return report.model_copy(update={"file": path.name, "dataset_hash": digest.hexdigest()})
