"""A folder or a glob of files as one table, in the layout that Spark and Hive write."""

import glob
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from calibrant.datafiles.source import Batch, Part, Source
from calibrant.errors import InvalidInput, TooLarge
from calibrant.values.names import Columns, name_key

# These formats keep replaced and deleted rows in old files, and only their logs say which files count.
_TABLE_LOGS = {"Delta": "_delta_log", "Iceberg": "metadata/*.metadata.json*", "Hudi": ".hoodie"}


def find_parts(path: Path) -> list[Part]:
    """The files that a path stands for, in order of name. A path that exists is never taken for a glob."""
    try:
        if not path.is_dir() and (path.exists() or not glob.has_magic(str(path))):
            return [Part(path, path.name)]
        path = path.expanduser()
        base = next(folder for folder in (path, *path.parents) if folder.is_dir())
        # Path.glob would not follow a linked folder under `**`, and its rows would go missing unseen.
        matches = glob.glob(str(path.relative_to(base)), root_dir=base, recursive=True)  # noqa: PTH207
        files = sorted({file for match in matches for file in _files_in(base, Path(match))})
    except OSError as error:
        raise InvalidInput(f"Cannot read {error.filename}: {error.strerror}.") from None
    for folder in {base.resolve()} | {each for file in files for each in (base.resolve() / file).parents}:
        for kind, log in _TABLE_LOGS.items():
            if any(folder.glob(log)):
                raise InvalidInput(
                    f"{folder} holds a table in {kind}'s format, whose files can include replaced and "
                    "deleted rows. Read it with Spark or DuckDB, and write its rows to plain Parquet."
                )
    if not files:
        raise InvalidInput(f"Found no file with data in {path}.")
    return [Part(base / file, str(file), _partition_of(file)) for file in files]


def _files_in(base: Path, entry: Path) -> Iterator[Path]:
    """Leaves out what Spark does: empty files, checksums, `_SUCCESS` and the files of unfinished jobs."""
    if any(name.startswith((".", "_")) and "=" not in name and name != ".." for name in entry.parts):
        return
    if (base / entry).is_dir():
        for child in (base / entry).iterdir():
            yield from _files_in(base, entry / child.name)
    elif (base / entry).stat().st_size:
        yield entry


def _partition_of(file: Path) -> tuple[tuple[str, str | None], ...]:
    """Values stay text, since guessing their type would turn the code 007 into 7."""
    from pyarrow import dataset  # slow to import, and one file does not need it

    keys = [unquote(name.partition("=")[0]) for name in file.parent.parts if "=" in name]
    hive = dataset.HivePartitioning(pa.schema(dict.fromkeys(keys, pa.string())))
    try:
        values = dataset.get_partition_keys(hive.parse(file.as_posix()))
    except (pa.ArrowException, UnicodeError):
        raise InvalidInput("A partition's folder must be named in UTF-8.", value=file.parent) from None
    return tuple((key, values.get(key)) for key in keys)


def join_parts(parts: Sequence[Part], open_file: Callable[[Path], Source]) -> Source:
    """Has every column of any part, and numbers the rows on from one part to the next."""
    sources: list[Source] = []
    header = Columns(())
    for part in parts:
        with _naming(part):
            sources.append(open_file(part.path))
            if _layout(sources[-1]) != _layout(sources[0]):
                raise InvalidInput(
                    f"Its format or header differs from that of {parts[0].name}. Choose files of one kind "
                    "with a glob in quotes, such as 'scores/**/*.parquet'."
                )
            for names in (sources[-1].columns, dict(part.partition)):
                if new := [name for name in names if header.find_optional(name) is None]:
                    header = Columns([*header.names, *new])
    numbers = frozenset(name for source in sources for name in source.number_columns)
    utc = frozenset(name for name in header.names if all(name in each.utc_columns for each in sources))
    rows_before = [0]  # for each part that has been reached

    def batches(names: Sequence[str]) -> Iterator[Batch]:
        for place, (part, source) in enumerate(zip(parts, sources, strict=True)):
            start = last = rows_before[place]
            with _naming(part):
                found = {name: source.header.find_optional(name) for name in names}
                for batch in source.batches([name for name in found.values() if name]):
                    cells = {}
                    for name, own in found.items():
                        if own is None:
                            value = pa.scalar(dict(part.partition).get(name), pa.string())
                            cells[name] = pa.repeat(value, len(batch.rows))
                        elif own in source.utc_columns - utc:
                            cells[name] = batch.cells[own].cast(pa.timestamp("us", "UTC"))
                        else:
                            cells[name] = batch.cells[own]
                    last = start + int(batch.rows[-1])
                    yield Batch(pa.table(cells), start + batch.rows, (place + batch.progress) / len(parts))
            rows_before[place + 1 : place + 2] = [last]

    def locate(row: int) -> tuple[Part, int]:
        place = bisect_left(rows_before, row) - 1
        return parts[place], row - rows_before[place]

    return replace(
        sources[0],
        columns=header.names,
        batches=batches,
        number_columns=numbers,
        utc_columns=utc,
        locate=locate,
    )


def _layout(source: Source) -> object:
    """Parquet and JSON may gain columns over time. A CSV file with another header is another table."""
    return source.exact_text or (source.separator, set(map(name_key, source.columns)))


@contextmanager
def _naming(part: Part) -> Iterator[None]:
    try:
        yield
    except (InvalidInput, TooLarge) as error:
        raise type(error)(f"In {part.name}: {error.detail}", value=error.value) from None
