"""Parquet files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from calibrant.datafiles.source import Batch, OpenContent, Source, batch_rows
from calibrant.errors import InvalidInput

_BUFFER_BYTES = 64 * 1024  # without one, a whole row group is read at once
_UNNAMED_INDEX = "__index_level_"  # what pandas adds for the row labels of a filtered frame


def open_parquet(open_content: OpenContent) -> Source:
    @contextmanager
    def open_file() -> Iterator[pq.ParquetFile]:
        with open_content() as content:
            try:
                # As nanoseconds, Spark's INT96 times would wrap round after the year 2262.
                yield pq.ParquetFile(
                    content.stream,
                    buffer_size=_BUFFER_BYTES,
                    pre_buffer=False,
                    coerce_int96_timestamp_unit="us",
                )
            except (pa.ArrowException, OSError):
                raise InvalidInput("The Parquet file is damaged or cut short; export it again.") from None

    with open_file() as file:
        names = [name for name in file.schema_arrow.names if not name.startswith(_UNNAMED_INDEX)]
        instants = frozenset(each.path for each in file.schema if each.physical_type == "INT96")
        uuids = {each.path for each in file.schema if each.logical_type.type == "UUID"}
    if len(set(names)) < len(names):
        raise InvalidInput("Two columns have the same name; rename or remove one.", value=", ".join(names))

    def batches(wanted: Sequence[str]) -> Iterator[Batch]:
        with open_file() as file:
            done = 0
            for batch in file.iter_batches(batch_rows(len(wanted)), columns=wanted, use_threads=False):
                rows = np.arange(done + 1, done + len(batch) + 1)
                done += len(batch)
                cells = {
                    name: batch[name].cast(pa.uuid()) if name in uuids else batch[name] for name in wanted
                }
                yield Batch(pa.table(cells), rows, done / file.metadata.num_rows)

    return Source(tuple(names), batches, exact_text=True, utc_columns=instants)
