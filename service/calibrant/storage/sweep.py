"""Passing over all of one model's rows in short steps, to change those that no index can find."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, func, select

from calibrant.storage.database import Connection
from calibrant.storage.tables import cases

_PASSED_ROWS = 50_000  # of all models
_FOUND_ROWS = 1000  # a transaction that predictions hardly notice


class Found(NamedTuple):
    rows: Sequence[Any]
    reached: int | None  # the `after` of the next step, or None at the end


def find_rows(
    connection: Connection, model_id: int, after: int, condition: ColumnElement[bool], *columns: str
) -> Found:
    """In order of arrival. Each row has its `seq` and `id`, then `columns`."""
    first = connection.scalar(select(func.min(cases.c.seq)).where(cases.c.seq > after))
    if first is None:
        return Found([], None)
    last = first + _PASSED_ROWS
    # "+ 0" keeps the planner on the primary key.
    query = select(*cases.c["seq", "id", *columns]).where(
        cases.c.seq.between(first, last), cases.c.model_id + 0 == model_id, condition
    )
    rows = connection.execute(query.order_by(cases.c.seq).limit(_FOUND_ROWS)).all()
    return Found(rows, rows[-1].seq if len(rows) == _FOUND_ROWS else last)
