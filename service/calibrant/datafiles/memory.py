"""Tables that a program already holds, read by the same rules as files."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from calibrant.datafiles.conventions import Conventions
from calibrant.datafiles.options import ReadOptions
from calibrant.datafiles.source import Batch, Source
from calibrant.datafiles.table import Table


def table_of(columns: pd.DataFrame | Mapping[str, Any], options: ReadOptions | None = None) -> Table:
    """Messages count its rows from 1."""
    options = options or ReadOptions()
    cells = pa.table(
        {
            str(name): values
            if isinstance(values, pa.Array | pa.ChunkedArray)
            else pa.array(values, from_pandas=True)
            for name, values in columns.items()
        }
    )
    batch = Batch(cells, np.arange(1, len(cells) + 1), 1.0)
    source = Source(tuple(cells.column_names), lambda _: iter([batch]), exact_text=True)
    return Table(batch, source, options, Conventions(source, options, lambda: iter([batch])))
