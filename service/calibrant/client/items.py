"""Rows and frames as the items of /predict/batch and /outcomes."""

import os
import time
from collections.abc import Iterator, Sequence
from typing import Any, TypedDict

from calibrant.client.values import Frame, Rows, exact_id, frame_records, joined_id, plain, required
from calibrant.errors import InvalidInput

Item = dict[str, Any]


class PredictColumns(TypedDict, total=False):
    """Which of a frame's columns are not features."""

    id_column: str | Sequence[str]  # `id` by default, if there is one
    score_column: str
    time_column: str  # `predicted_at` by default, if there is one
    segment_columns: Sequence[str]


class OutcomeColumns(TypedDict, total=False):
    id_column: str | Sequence[str]  # `id` by default
    label_column: str  # `label` by default
    time_column: str  # `observed_at` by default, if there is one


def new_id() -> str:
    """Sorts by time, like the server's own, which keeps its index cheap to add to."""
    return f"{time.time_ns() // 1_000_000:012x}{os.urandom(10).hex()}"


def refuse_unknown(given: object, known: type) -> None:
    """A misspelt keyword would otherwise vanish into `**`."""
    assert isinstance(given, dict)
    for name in given.keys() - known.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {name!r}")


def prediction_items(rows: Rows, columns: PredictColumns) -> Iterator[Item]:
    """Each has an id before it is first sent, so that a retry cannot store it twice."""
    refuse_unknown(columns, PredictColumns)
    if isinstance(rows, Frame):
        records = frame_records(rows, _names(columns.get("id_column", "id")))
        items = (_prediction_of(record, columns) for record in records)
    else:
        items = (_with_input(_as_item(row, named=bool(columns))) for row in rows)
    return (item | {"id": new_id()} if item.get("id") is None else item for item in items)


def outcome_items(rows: Rows, columns: OutcomeColumns) -> Iterator[Item]:
    """As in a file, a frame's rows that are neither labelled nor treated are open cases, and are left out."""
    refuse_unknown(columns, OutcomeColumns)
    if not isinstance(rows, Frame):
        return (_as_item(row, named=bool(columns)) for row in rows)
    records = frame_records(rows, _names(columns.get("id_column", "id")))
    items = (_outcome_of(record, columns) for record in records)
    return (item for item in items if item["label"] is not None or item["treated"])


def _as_item(row: object, *, named: bool) -> Item:
    if named:
        raise TypeError("columns can be named only for a data frame")
    item = plain(row)
    if not isinstance(item, dict):
        raise InvalidInput("Rows must be a data frame, or a list of mappings such as {'id': ..., ...}.")
    return item | {"id": exact_id(item.get("id"))}


def _with_input(item: Item) -> Item:
    if "features" not in item and "score" not in item:
        raise InvalidInput("Give each row as {'features': {...}} or {'score': ...}, or pass a data frame.")
    return item


def _names(given: str | Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _prediction_of(record: Item, columns: PredictColumns) -> Item:
    ids = _names(columns.get("id_column", ["id"] if "id" in record else []))
    item: Item = {"id": joined_id(record, ids) if ids else None}
    tags = {name: exact_id(required(record, name)) for name in _names(columns.get("segment_columns", ()))}
    item["segments"] = {name: tag for name, tag in tags.items() if tag is not None}
    time_column = columns.get("time_column", "predicted_at")
    if "time_column" in columns or time_column in record:
        item["predicted_at"] = required(record, time_column)
    if "score_column" in columns:
        return item | {"score": required(record, columns["score_column"])}
    return item | {"features": {name: record[name] for name in record if name not in (*ids, time_column)}}


def _outcome_of(record: Item, columns: OutcomeColumns) -> Item:
    treated = record.get("treated")
    return {
        "id": joined_id(record, _names(columns.get("id_column", "id"))),
        "label": required(record, columns.get("label_column", "label")),
        "observed_at": required(record, columns["time_column"])
        if "time_column" in columns
        else record.get("observed_at"),
        "treated": bool(treated) if treated in (0, 1) else treated,
    }
