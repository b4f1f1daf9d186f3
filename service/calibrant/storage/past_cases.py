"""Stored predictions, oldest first, with when each one's label became known."""

from typing import NamedTuple

from sqlalchemy import select, tuple_

from calibrant.domain.selection import Selection
from calibrant.storage.cases import CHUNK_ROWS, in_order, matching, state_of
from calibrant.storage.database import Connection
from calibrant.storage.tables import cases


class PastCase(NamedTuple):
    predicted_at: int
    seq: int
    id: str
    score: float
    decision: int
    state: int
    amount: float | None
    observed_at: int | None  # of the label as it now stands, so that no correction is known too soon


def read_page(connection: Connection, selection: Selection, after: PastCase | None) -> list[PastCase]:
    columns = (state_of(selection) if name == "state" else cases.c[name] for name in PastCase._fields)
    query = select(*columns).where(*matching(selection))
    if after is not None:
        query = query.where(tuple_(*after[:2]) < tuple_(cases.c.predicted_at, cases.c.seq))
    rows = connection.execute(in_order(query, newest_first=False).limit(CHUNK_ROWS))
    return [PastCase._make(row) for row in rows]
