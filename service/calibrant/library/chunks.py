"""Rows that come as tables, from a file or from memory. They are read once, and kept as plain numbers."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from calibrant.datafiles.labels import read_labels
from calibrant.datafiles.spool import Spool
from calibrant.datafiles.table import Table
from calibrant.datasets import roles
from calibrant.datasets.class_scores import are_logits, read_class_scores
from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.library import reduction
from calibrant.library.audit import MOST_SPELLINGS, Request, Spellings, row_hash, share_to_draw
from calibrant.library.class_columns import ClassColumns, match_labels
from calibrant.library.reduction import Part, as_part
from calibrant.values.labels import Classes
from calibrant.values.names import GAP_WORDS, Columns

_CHUNKS_HELD = 20  # before the sample is thinned again
_MOST_PARTITIONS = 128  # each is an open file


class _Store:
    """Tables in the order that they were added: in a temporary file if `files` is given, else in memory."""

    def __init__(self, files: ExitStack | None) -> None:
        self._tables: Spool[pa.Table] | list[pa.Table] = files.enter_context(Spool()) if files else []
        self.add = self._tables.append if isinstance(self._tables, list) else self._tables.add

    def __iter__(self) -> Iterator[pa.Table]:
        return iter(self._tables)


@dataclass
class _Merged:
    partitions: list[_Store]
    part_rows: int

    def __iter__(self) -> Iterator[Part]:
        for partition in self.partitions:
            total = pa.table({})
            for sums in _in_parts(partition, self.part_rows):
                both = pa.concat_tables([total, sums], promote_options="default")
                total = reduction.collect(reduction.add_up(as_part(both), ["group"]))
            if len(total):
                yield as_part(total)


class ChunkedRows:
    """`read` gives the same chunks at each call. With `files`, memory does not grow with the rows.

    `first` stands in for it on the first reading, for a caller that wants to see the chunks too.
    """

    def __init__(
        self,
        read: Callable[[], Iterable[Table]],
        header: Columns,
        request: Request,
        files: ExitStack | None = None,
        first: Iterable[Table] | None = None,
    ) -> None:
        self._read, self._files, self._request = read, files, request
        self.columns, self._aliases = request.columns(header), request.others(header)
        self._first_rows: dict[str, int] = {}  # of each text in the target; a text's place here is its code
        self._times: Counter[str] = Counter()
        self._rows = self._sure = self._unsure = 0
        self._drawn: list[pa.Table] = []
        self._store = _Store(files)
        self._score_columns = [self.columns[role] for role in request.scores]
        self._bounded: bool | None = None  # for many classes, once a chunk has shown it
        for part in _in_parts(map(self._take, read() if first is None else first), request.part_rows):
            self._store.add(part)
        spellings = self._spellings()
        self.classes: Classes | ClassColumns
        if request.class_roles:
            bounded = self._bounded is not False
            self.classes, labels = match_labels(
                spellings, self._score_columns, request.classes, bounded=bounded
            )
            self._label_of_code = pa.array(labels, pa.int32())
        else:
            self.classes = spellings.classes(request.positive)
            self._label_of_code = pa.array(read_labels(spellings, self.classes), pa.bool_()).cast(pa.int8())

    def parts(self) -> Iterator[Part]:
        return map(self._labelled, self._store)

    def sample(self, share: float) -> tuple[pa.Table, dict[str, pa.ChunkedArray]]:
        held = pa.concat_tables(self._drawn, promote_options="default")
        part = self._labelled(held.filter(row_hash(held["position"].to_numpy()) < share))
        drawn = reduction.collect(part.filter(reduction.is_used(part)))
        return drawn, {name: drawn[at] for name, at in self._aliases.items() if at in drawn.column_names}

    def grouped(self, column: str | None) -> Iterator[Part]:
        if column is None:
            return (part.with_columns(group=nw.col("score")) for part in self.parts())
        keys = (pa.table({"group": each.column(column).without_gap_words().cells}) for each in self._read())
        pairs = zip(self._store, _in_parts(keys, self._request.part_rows), strict=True)
        return (self._labelled(part.append_column("group", key["group"])) for part, key in pairs)

    def merged(self, groups: Iterable[Part]) -> Iterable[Part]:
        """Spreads the groups over partitions by a hash, so that only one partition is held at a time."""
        count = min(self._rows // self._request.part_rows + 1, _MOST_PARTITIONS)
        partitions = [_Store(self._files) for _ in range(count)]
        for sums in map(reduction.collect, groups):
            place = pd.util.hash_array(sums["group"].to_numpy(), categorize=False) % np.uint64(count)
            for number, partition in enumerate(partitions):
                partition.add(sums.filter(place == number))
        return _Merged(partitions, self._request.part_rows)

    def _take(self, table: Table) -> pa.Table:
        """Reads and checks a chunk's cells, and keeps the rows that the sample may want."""
        target = table.column(self.columns["target"])
        self._locate = target.locate
        encoded = target.cells.dictionary_encode()
        places, texts = encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary.to_pylist()
        for place, first in zip(*np.unique(places, return_index=True), strict=True):
            if place >= 0:
                self._first_rows.setdefault(texts[place], int(table.rows[first]))
        self._times.update(target.counts())
        if len(self._first_rows) > MOST_SPELLINGS:
            self._spellings().refuse_too_many(self._request)
        codes = pc.index_in(encoded.dictionary, pa.array([*self._first_rows], pa.string())).take(
            encoded.indices
        )

        scores = self._scores(table)
        cells = {
            role: pa.array(each, from_pandas=True)
            for role, each in zip(self._request.scores, scores, strict=True)
        }
        cells["label"], scored = codes, ~np.isnan(scores[0])
        if self._request.class_roles:
            cells["highest"] = pa.array(scores.max(axis=0), mask=~scored)
            cells["top_class"] = pa.array(scores.argmax(axis=0), pa.int8(), mask=~scored)
        # Only the whole target tells whether a word such as `None` is a gap or a class.
        is_word = np.array([text.lower() in GAP_WORDS for text in texts] + [False])[places]
        sure, unsure = scored & ~target.gaps & ~is_word, scored & is_word
        if name := self.columns.get("weight"):
            weights = np.full(len(table), np.nan)
            weights[sure] = roles.read_weights(table.where(sure), name)
            weights[unsure] = table.where(unsure).numbers(name)
            cells["weight"] = pa.array(weights, from_pandas=True)
            scored, sure, unsure = (
                scored & ~(sure & (weights == 0)),
                sure & (weights > 0),
                unsure & (weights > 0),
            )
        if name := self.columns.get("time"):
            times = np.zeros(len(table), np.int64)
            times[scored] = (table if scored.all() else table.where(scored)).times(name)
            cells["time"] = pa.array(times)
        chunk = pa.table(cells)
        self._hold(table, chunk, sure, unsure)
        return chunk

    def _scores(self, table: Table) -> Floats:
        """Returns a row for each score column. The first scores tell probabilities from logits."""
        if not self._request.class_roles:
            return _probabilities(table, self.columns["score"])[None]
        scores = read_class_scores(table, self._score_columns, bounded=self._bounded)
        if self._bounded is None and (scored := ~np.isnan(scores[:, 0])).any():
            self._bounded = not are_logits(scores[scored], self._score_columns)
        return np.ascontiguousarray(scores.T)

    def _hold(self, table: Table, chunk: pa.Table, sure: Bools, unsure: Bools) -> None:
        """The share to draw only falls as rows are added, so the final sample is among the rows held."""
        positions = self._rows + np.arange(len(table))
        self._rows += len(table)
        self._sure, self._unsure = self._sure + int(sure.sum()), self._unsure + int(unsure.sum())
        kept = (sure | unsure) & self._may_be_drawn(positions, sure)
        drawn = chunk.filter(kept).append_column("position", pa.array(positions[kept]))
        drawn = drawn.append_column("sure", pa.array(sure[kept]))
        for column in roles.readable(table.where(kept), self._aliases):
            drawn = drawn.append_column(self._aliases[column.name], column.cells)
        self._drawn.append(drawn)
        if len(self._drawn) > _CHUNKS_HELD:
            held = pa.concat_tables(self._drawn, promote_options="default")
            kept = self._may_be_drawn(held["position"].to_numpy(), held["sure"].to_numpy())
            self._drawn = [held.filter(kept).combine_chunks()]

    def _may_be_drawn(self, positions: Ints, sure: Bools) -> Bools:
        shares = share_to_draw(self._sure), share_to_draw(self._sure + self._unsure)
        return np.asarray(row_hash(positions) < np.where(sure, *shares))

    def _spellings(self) -> Spellings:
        texts, rows = (
            pa.array([*self._first_rows], pa.string()),
            np.array([*self._first_rows.values()], np.int64),
        )
        return Spellings(self.columns["target"], texts, rows, self._locate, self._times)

    def _labelled(self, part: pa.Table) -> Part:
        labels = self._label_of_code.take(part["label"])
        place = part.column_names.index("label")
        if isinstance(self.classes, Classes):
            return as_part(part.set_column(place, "label", labels))
        return self.classes.with_top_stream(as_part(part.set_column(place, "label_class", labels)))


def _probabilities(table: Table, name: str) -> Floats:
    scores = table.scores(name)
    if (outside := (scores < 0) | (scores > 1)).any():
        remedy = (
            "if these are percentages, divide them by 100"
            if not ((scores < 0) | (scores > 100)).any()
            else "for margins or log-odds, fit a calibrator with calibrant register or calibrant.calibrate"
        )
        table.column(name).refuse_any(outside, f"a probability lies from 0 to 1; {remedy}")
    return scores


def _in_parts(tables: Iterable[pa.Table], part_rows: int) -> Iterator[pa.Table]:
    waiting: list[pa.Table] = []
    rows = 0
    for table in tables:
        waiting.append(table)
        if (rows := rows + len(table)) >= part_rows:
            yield pa.concat_tables(waiting).combine_chunks()
            waiting, rows = [], 0
    if rows:
        yield pa.concat_tables(waiting).combine_chunks()
