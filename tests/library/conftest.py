import shutil

import pandas as pd
import pyarrow as pa
import pytest

from tests.support.shared_data import skip_or_fail
from tests.support.spark import spark_session

# Under xdist, the group keeps these tests on one worker, so that only one JVM starts.
SPARK = pytest.param("spark", marks=pytest.mark.xdist_group("spark"))


@pytest.fixture(scope="session")
def spark():
    if shutil.which("java") is None:
        skip_or_fail("Java is not installed, and PySpark needs it")
    session = spark_session()
    yield session
    session.stop()


@pytest.fixture(params=["pandas", "polars", "polars-lazy", "duckdb", SPARK])
def engine(request):
    return request.param


@pytest.fixture
def frame_of(engine, request):
    """Turns a pandas frame, an Arrow table or a dict of columns into a frame of each engine in turn.

    Only a pandas frame's NaN becomes null; in the other two, NaN stays NaN.
    """

    def convert(rows):
        if isinstance(rows, pd.DataFrame):
            if engine == "pandas":
                return rows
            rows = pa.Table.from_pandas(rows, preserve_index=False)
        table = pa.table(rows)
        if engine == "pandas":
            return table.to_pandas()
        if engine == "spark":
            return request.getfixturevalue("spark").createDataFrame(table)
        if engine == "duckdb":
            import duckdb

            return duckdb.connect().from_arrow(table)
        import polars as pl

        return pl.from_arrow(table).lazy() if engine == "polars-lazy" else pl.from_arrow(table)

    return convert
