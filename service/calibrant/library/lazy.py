"""Rows that stay in Polars, DuckDB or Spark."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import tzinfo
from typing import Any

import narwhals as nw
import numpy as np
import pyarrow as pa

from calibrant.datafiles.column import as_text, trimmed
from calibrant.datafiles.labels import read_labels
from calibrant.datasets.class_scores import are_logits
from calibrant.errors import InvalidInput
from calibrant.library.audit import MOST_ROWS, MOST_SPELLINGS, Request, Spellings, row_hash
from calibrant.library.class_columns import ClassColumns, match_labels, refuse_unsound, top_index
from calibrant.library.engines import engine_of
from calibrant.library.frames import NO_ROWS
from calibrant.library.reduction import Part, as_part, collect, is_used
from calibrant.library.times import with_utc_times
from calibrant.values.labels import Classes
from calibrant.values.names import GAP_WORDS, Columns

_TEXT = (nw.String, nw.Categorical, nw.Enum, nw.Unknown)  # a UUID is among the last
_UNREADABLE = (nw.List, nw.Array, nw.Struct, nw.Object)
_ROWS_SHOWING_LOGITS = 1000


class EngineRows:
    def __init__(
        self, frame: nw.DataFrame[Any] | Part, header: Columns, request: Request, zone: tzinfo
    ) -> None:
        self._engine, self.columns = engine_of(frame), request.columns(header)
        self._aliases = request.others(header)
        picked = {role: name for role, name in self.columns.items() if role != "group"}
        picked |= {alias: name for name, alias in self._aliases.items()}
        part = as_part(self._engine.pick(frame.to_native(), picked))
        self._kinds = part.collect_schema()
        part = part.with_columns(
            *(self._numbers(role) for role in (*request.scores, "weight") if role in self.columns)
        )
        values, spellings = self._read_target(part, request)
        self.classes: Classes | ClassColumns
        if scores := {role: self.columns[role] for role in request.class_roles}:
            bounded = _are_probabilities(part, scores)
            self.classes, labels = match_labels(
                spellings, [*scores.values()], request.classes, bounded=bounded
            )
            part = part.with_columns(
                label_class=self._coded(values, labels), highest=nw.max_horizontal(*scores)
            )
            part = part.with_columns(top_class=top_index([*scores], nw.col("highest")))
            part = self.classes.with_top_stream(part)
        else:
            self.classes = spellings.classes(request.positive)
            part = part.with_columns(label=self._coded(values, read_labels(spellings, self.classes)))
        added = (name for name in part.collect_schema() if name not in picked)
        self._own = [*request.scores, *added, *(role for role in ("time", "weight") if role in picked)]
        self._part = with_utc_times(part, self.columns["time"], zone) if "time" in self.columns else part

    def parts(self) -> list[Part]:
        return [self._part.select(self._own)]

    def sample(self, share: float) -> tuple[pa.Table, dict[str, pa.ChunkedArray]]:
        part, others = (
            self._part,
            {name: at for name, at in self._aliases.items() if self._kinds[at] not in _UNREADABLE},
        )
        if share < 1:
            part = as_part(self._engine.numbered(part.to_native()))
            part = part.filter(row_hash(nw.col("position").cast(nw.Int64)) < share)
        part = part.filter(is_used(part)).select(*self._own, *map(self._plain, others.values()))
        drawn = collect(part.head(MOST_ROWS))
        return drawn, {name: drawn[alias] for name, alias in others.items()}

    def grouped(self, column: str | None) -> list[Part]:
        if column is None:
            return [self._part.select(*self._own, group=nw.col("score"))]
        alias = self._aliases[column]
        key = self._plain(alias)
        if self._kinds[alias] in _TEXT:
            key = key.str.strip_chars()
            key = nw.when(~key.str.to_lowercase().is_in(["", *GAP_WORDS])).then(key)
        return [self._part.select(*self._own, group=key)]

    def merged(self, groups: Iterable[Part]) -> list[Part]:
        return list(groups)

    def _plain(self, alias: str) -> nw.Expr:
        """Categories become text, and NaN a gap."""
        kind, column = self._kinds[alias], nw.col(alias)
        return (
            column.cast(nw.String) if kind in _TEXT else column.fill_nan(None) if kind.is_float() else column
        )

    def _numbers(self, role: str) -> nw.Expr:
        kind, column = self._kinds[role], nw.col(role)
        if not kind.is_numeric():
            raise InvalidInput(f"Column {self.columns[role]!r} must hold numbers; cast it first.", value=kind)
        if kind in (nw.Float32, nw.Decimal):
            # By its digits, as in a file: widened, 0.2 would be 0.200000003, which is in the next bin.
            column = column.cast(nw.String)
        return column.cast(nw.Float64).fill_nan(None)

    def _target(self) -> nw.Expr:
        return (
            nw.col("target").cast(nw.Float64)
            if self._kinds["target"] == nw.Decimal
            else self._plain("target")
        )

    def _read_target(self, part: Part, request: Request) -> tuple[list[Any], Spellings]:
        """Returns the target's distinct values, and their texts."""
        kind, name = self._kinds["target"], self.columns["target"]
        if kind.is_temporal() or kind in (nw.Binary, *_UNREADABLE):
            raise InvalidInput(f"Column {name!r} must hold booleans, numbers or words.", value=kind)
        tally = part.select(self._target()).group_by("target").agg(rows=nw.len())
        found = collect(tally.sort("rows", descending=True).head(MOST_SPELLINGS + 1))
        if not len(found):
            raise InvalidInput(NO_ROWS)
        texts, times = trimmed(as_text(found["target"].combine_chunks())), Counter[str]()
        for text, rows in zip(texts.to_pylist(), found["rows"].to_pylist(), strict=True):
            times[text] += rows
        spellings = Spellings(name, texts, np.zeros(len(texts), np.int64), times=times)
        if len(found) > MOST_SPELLINGS:
            spellings.refuse_too_many(request)
        return found["target"].to_pylist(), spellings

    def _coded(self, values: Sequence[Any], labels: Sequence[int | None]) -> nw.Expr:
        """Returns each row's label, given that of each of the target's values."""
        meant: dict[int, list[Any]] = {}
        for value, label in zip(values, labels, strict=True):
            if label is not None:
                meant.setdefault(int(label), []).append(value)
        return nw.coalesce(
            nw.when(self._target().is_in(each)).then(nw.lit(label, nw.Int8)) for label, each in meant.items()
        )


def _are_probabilities(part: Part, columns: dict[str, str]) -> bool:
    """The first rows tell probabilities from logits, and every row must then fit."""
    first = collect(part.select(*columns).drop_nulls().head(_ROWS_SHOWING_LOGITS))
    bounded = not are_logits(
        np.column_stack([each.to_numpy() for each in first.columns]), [*columns.values()]
    )
    refuse_unsound(part, columns, bounded=bounded)
    return bounded
