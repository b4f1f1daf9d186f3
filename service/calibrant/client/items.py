"""Rows and frames as the items of /predict/batch and /outcomes."""

import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import takewhile
from typing import Any, NamedTuple, TypedDict

from calibrant.client.frames import FrameReader
from calibrant.client.values import Frame, Rows, is_gap, plain, plain_id
from calibrant.errors import InvalidInput
from calibrant.values import outcomes
from calibrant.values.times import DateOrder, read_zone

Item = dict[str, Any]
Name = str | int  # pandas lets a number name a column
# Each class's column, or columns that are named for their classes, alone or after a prefix such as `p_`.
ClassColumns = Mapping[str, Name] | Sequence[Name]


class FrameOptions(TypedDict, total=False):
    id_column: Name | Sequence[Name]  # `id` by default
    time_column: Name  # `predicted_at` or `observed_at` by default, if there is one
    timezone: str  # of times that have none; UTC by default
    date_order: DateOrder  # for text such as 03/04/2026, if the column does not show


class PredictColumns(FrameOptions, total=False):
    score_column: Name
    score_columns: ClassColumns  # with many classes
    segment_columns: Sequence[Name]
    amount_column: Name  # it stays a feature too
    shadow_score_column: Name
    shadow_score_columns: ClassColumns


class OutcomeColumns(FrameOptions, total=False):
    label_column: Name  # `label` by default


def new_id() -> str:
    """Returns an id that sorts by time, as the server's do, which keeps its index cheap to add to."""
    return f"{time.time_ns() // 1_000_000:012x}{os.urandom(10).hex()}"


def refuse_unknown(given: object, known: type) -> None:
    """Raises TypeError for a keyword that `known` lacks, which `**` would otherwise accept in silence."""
    assert isinstance(given, dict)
    for name in given.keys() - known.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {name!r}")


class FrameItems(NamedTuple):
    """The items that a frame stands for."""

    frame: FrameReader
    ids: list[str]
    times: list[datetime | None]
    fields: dict[
        str, str | dict[str, str]
    ]  # the others: a column, or for an object the column under each key

    def each(self) -> Iterator[Item]:
        frame = self.frame
        columns = (
            frame.values(source) if isinstance(source, str) else frame.records(source)
            for source in self.fields.values()
        )
        for case_id, moment, *values in zip(self.ids, self.times, *columns, strict=True):
            item: Item = {"id": case_id, "predicted_at": moment} | dict(zip(self.fields, values, strict=True))
            if tags := item.get("segments"):
                item["segments"] = {key: tag for key, tag in tags.items() if tag is not None}
            yield item


def prediction_items(rows: Iterable[object], columns: PredictColumns) -> Iterator[Item]:
    """Gives each item an id before it is first sent, so that a retry cannot store it twice."""
    items = (_with_input(_as_item(row, named=bool(columns))) for row in rows)
    return (item | {"id": new_id()} if item.get("id") is None else item for item in items)


def outcome_items(rows: Rows, columns: OutcomeColumns) -> Iterator[Item]:
    """As in a file, a frame's rows that are neither labelled nor treated are open cases, and are left out."""
    refuse_unknown(columns, OutcomeColumns)
    if not isinstance(rows, Frame):
        return (_as_item(row, named=bool(columns)) for row in rows)
    return _outcomes_in(FrameReader(rows), columns)


def _as_item(row: object, *, named: bool) -> Item:
    if named:
        raise TypeError("columns can be named only for a data frame")
    item = plain(row)
    if not isinstance(item, dict):
        raise InvalidInput("Rows must be a data frame, or a list of mappings such as {'id': ..., ...}.")
    # From the row itself, since a plain value no longer shows that it was a decimal or a narrow float.
    given = row.get("id") if isinstance(row, Mapping) else item.get("id")
    try:
        return item | {"id": None if is_gap(given) else plain_id(given)}
    except ValueError as broken:
        raise InvalidInput(f"The id {broken}.", value=given) from None


def _with_input(item: Item) -> Item:
    if item.keys().isdisjoint(("features", "score", "scores")):
        raise InvalidInput(
            "Give each row as a mapping with 'features', 'score' or 'scores', or pass a data frame."
        )
    return item


def _names(given: Name | Sequence[Name]) -> list[str]:
    return [str(given)] if isinstance(given, str) or not hasattr(given, "__iter__") else list(map(str, given))


def _named(columns: Mapping[str, object], keyword: str) -> str | None:
    return None if columns.get(keyword) is None else str(columns[keyword])


def _by_class(frame: FrameReader, given: ClassColumns) -> dict[str, str]:
    if isinstance(given, Mapping):
        return {str(name): frame.header.find(str(column)) for name, column in given.items()}
    return _by_class(frame, class_readings(given)[0])


def class_readings(given: ClassColumns) -> list[Mapping[str, Name]]:
    """Returns each way to take a common prefix off the columns' names, from the longest prefix to none."""
    if isinstance(given, Mapping):
        return [given]
    names = _names(given)
    shared = "".join(
        chars[0] for chars in takewhile(lambda chars: len(set(chars)) == 1, zip(*names, strict=False))
    )
    # A prefix ends in a separator or before a number: `bill` and `bug` have none.
    ends = {0, *(found.end() for found in re.finditer(r"[_.: -]", shared))}
    if all(name.removeprefix(shared).isdigit() for name in names):
        ends.add(len(shared.rstrip("0123456789")))
    return [{name[end:]: name for name in names} for end in sorted(ends, reverse=True)]


def _times(frame: FrameReader, name: str | None, options: FrameOptions) -> list[datetime | None]:
    try:
        zone = read_zone(options.get("timezone"))
    except ValueError as broken:
        raise InvalidInput(f"timezone {broken}.", value=options["timezone"]) from None
    return frame.times(name, zone, options.get("date_order")) if name else [None] * len(frame)


def frame_items(frame: FrameReader, columns: PredictColumns) -> FrameItems:
    header, named_time = frame.header, _named(columns, "time_column")
    id_names = _names(columns.get("id_column", ["id"] if header.find_optional("id") else []))
    id_columns = [header.find(name) for name in id_names]
    time_column = header.find(named_time) if named_time else header.find_optional("predicted_at")
    ids = frame.ids(id_columns) if id_columns else [new_id() for _ in range(len(frame))]
    times = _times(frame, time_column, columns)
    fields: dict[str, str | dict[str, str]] = {}
    if tags := _names(columns.get("segment_columns", ())):
        fields["segments"] = {name: header.find(name) for name in tags}
    for field in ("amount", "shadow_score"):
        if name := _named(columns, f"{field}_column"):
            fields[field] = header.find(name)
    if shadow_scores := _by_class(frame, columns.get("shadow_score_columns", {})):
        fields["shadow_scores"] = shadow_scores
    if "score_columns" in columns:
        fields["scores"] = _by_class(frame, columns["score_columns"])
    elif score_column := _named(columns, "score_column"):
        fields["score"] = header.find(score_column)
    else:
        taken = (*id_columns, time_column, fields.get("shadow_score"), *shadow_scores.values())
        fields["features"] = {name: name for name in header.names if name not in taken}
    return FrameItems(frame, ids, times, fields)


def _outcomes_in(frame: FrameReader, columns: OutcomeColumns) -> Iterator[Item]:
    layout = outcomes.OutcomeColumns(
        _names(columns.get("id_column", "id")),
        _named(columns, "label_column"),
        _named(columns, "time_column"),
    ).found_in(frame.header)
    absent = [None] * len(frame)
    labels = frame.values(layout.label) if layout.label else absent
    marks = frame.flags(layout.treated) if layout.treated else absent
    times = _times(frame, layout.time, columns)
    for case_id, given, treated, observed_at in zip(frame.ids(layout.ids), labels, marks, times, strict=True):
        label = None if isinstance(given, str) and not given.strip() else given
        if layout.is_report(label, treated):
            yield {"id": case_id, "label": label, "observed_at": observed_at, "treated": treated}
