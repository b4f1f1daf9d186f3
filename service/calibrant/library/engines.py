"""The few things that Narwhals cannot ask of Polars, DuckDB and Spark alike."""

from collections.abc import Mapping
from typing import Any, Protocol

import narwhals as nw

from calibrant.library.reduction import Part


class Engine(Protocol):
    """Each method takes the engine's own frame, and returns one."""

    def pick(self, frame: Any, columns: Mapping[str, str]) -> Any:
        """Selects columns under new names, the keys. The user's names may hold any character."""

    def numbered(self, frame: Any) -> Any:
        """Adds `position`, which differs for each row."""

    def with_micros(self, frame: Any, kind: nw.dtypes.DType) -> Any:
        """Replaces `time` by microseconds since 1970, or by null if it is unreadable.

        Where the column `local` is true, the time has no offset and is read as if it were in UTC.
        """


class _Polars:
    _LOCAL = ("%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M", "%Y-%m-%d")
    _ZONED = ("%Y-%m-%d %H:%M:%S%.f%#z", "%Y-%m-%d %H:%M%#z")

    def pick(self, frame: Any, columns: Mapping[str, str]) -> Any:
        import polars as pl

        # By place, since Polars takes the names `*` and `^...$` as patterns.
        names = frame.collect_schema().names()
        return frame.lazy().select(**{alias: pl.nth(names.index(name)) for alias, name in columns.items()})

    def numbered(self, frame: Any) -> Any:
        return frame.with_row_index("position")

    def with_micros(self, frame: Any, kind: nw.dtypes.DType) -> Any:
        import polars as pl

        if kind != nw.String:
            return frame.with_columns(pl.col("time").dt.epoch("us"))
        frame = frame.with_columns(pl.col("time").str.replace("T", " ", literal=True))
        read = (
            pl.col("time").str.to_datetime(form, time_unit="us", strict=False).dt.epoch("us")
            for form in (*self._LOCAL, *self._ZONED)
        )
        return frame.with_columns(time=pl.coalesce(read))


class _DuckDB:
    def pick(self, frame: Any, columns: Mapping[str, str]) -> Any:
        return frame.select(
            ", ".join(f'#{frame.columns.index(name) + 1} AS "{alias}"' for alias, name in columns.items())
        )

    def numbered(self, frame: Any) -> Any:
        return frame.select("*, row_number() OVER () - 1 AS position")

    def with_micros(self, frame: Any, kind: nw.dtypes.DType) -> Any:
        micros = "CASE WHEN isfinite(time) THEN epoch_us(time) END"
        if kind == nw.String:
            local, zoned = (f"epoch_us(TRY_CAST(time AS {each}))" for each in ("TIMESTAMP", "TIMESTAMPTZ"))
            micros = f"CASE WHEN local THEN {local} ELSE {zoned} END"
        return frame.select(f"* REPLACE ({micros} AS time)")


class _Spark:
    def pick(self, frame: Any, columns: Mapping[str, str]) -> Any:
        names = frame.columns
        plain = frame.toDF(*(f"_{place}" for place in range(len(names))))
        return plain.selectExpr(*(f"_{names.index(name)} AS `{alias}`" for alias, name in columns.items()))

    def numbered(self, frame: Any) -> Any:
        return frame.selectExpr("*", "monotonically_increasing_id() AS position")

    def with_micros(self, frame: Any, kind: nw.dtypes.DType) -> Any:
        local = "timestampdiff(MICROSECOND, TIMESTAMP_NTZ '1970-01-01', try_cast(time AS TIMESTAMP_NTZ))"
        micros = f"CASE WHEN local THEN {local} ELSE unix_micros(try_cast(time AS TIMESTAMP)) END AS time"
        return frame.selectExpr(*(micros if name == "time" else f"`{name}`" for name in frame.columns))


def engine_of(frame: nw.DataFrame[Any] | Part) -> Engine:
    kind = frame.implementation
    return _Polars() if kind.is_polars() else _DuckDB() if kind.is_duckdb() else _Spark()
