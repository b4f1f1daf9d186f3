"""Raw rows, for what rollups cannot tell: ranks, other bins and other thresholds."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from sqlalchemy import ColumnElement, Select, func, select

from calibrant.domain.arrays import Bools, Floats
from calibrant.domain.model import Policy
from calibrant.domain.selection import Selection, Sides, Spans
from calibrant.storage.cases import (
    CHUNK_ROWS,
    Position,
    as_scored,
    in_order,
    is_treated,
    matching,
    starting_at,
)
from calibrant.storage.database import Connection
from calibrant.storage.sampling import evenly_sampled
from calibrant.storage.tables import cases


@dataclass(frozen=True)
class Labelled:
    """The selection's untreated cases that have a label, as a policy reads them."""

    selection: Selection
    policy: Policy
    mature: bool = True  # only then can a missing label be a negative
    first: Position | None = None
    skipping: Spans = ()
    counted: Sides = (True, True)  # the labels of a side that is False are left out
    shares: tuple[float, float] = (1.0, 1.0)  # an even sample of this share of each side

    def conditions(self) -> list[ColumnElement[bool]]:
        every_case = self.mature and self.policy.missing_label == "negative"
        conditions = matching(self.selection, None if every_case else True)
        conditions.append(~is_treated(self.policy.flagged_are_treated))
        conditions += [cases.c.decision != side for side, counts in enumerate(self.counted) if not counts]
        conditions += [
            (cases.c.decision != side) | evenly_sampled(share)
            for side, share in enumerate(self.shares)
            if share < 1
        ]
        if self.first is not None:
            conditions.append(starting_at(self.first))
        time = cases.c.predicted_at
        return conditions + [(time < since) | (time >= until) for since, until in self.skipping]


def count(connection: Connection, labelled: Labelled) -> int:
    return connection.execute(select(func.count()).where(*labelled.conditions())).scalar_one()


def nth_newest(connection: Connection, labelled: Labelled, n: int) -> Position | None:
    query = select(cases.c.predicted_at, cases.c.seq).where(*labelled.conditions())
    row = connection.execute(in_order(query, newest_first=True).offset(n - 1).limit(1)).first()
    return None if row is None else (row[0], row[1])


def scan(
    connection: Connection, labelled: Labelled, *, ascending: bool = False
) -> Iterator[tuple[Floats, Bools]]:
    """Yields probabilities and labels in chunks of bounded size, in order of probability if `ascending`."""
    query = _pairs(labelled)
    return _chunks(connection, query.order_by("probability") if ascending else query)


def read_newest(
    connection: Connection, labelled: Labelled, limit: int, between: tuple[float, float] | None = None
) -> tuple[Floats, Bools]:
    """Of the newest `limit` rows, `between` keeps those with a probability in that closed range."""
    query = in_order(_pairs(labelled), newest_first=True).limit(limit)
    if between is not None:
        probability, label = query.subquery().c
        query = select(probability, label).where(probability.between(float(between[0]), float(between[1])))
    chunks = list(_chunks(connection, query))
    return (
        np.concatenate([np.zeros(0), *(probability for probability, _ in chunks)]),
        np.concatenate([np.zeros(0, bool), *(labels for _, labels in chunks)]),
    )


def _pairs(labelled: Labelled) -> Select[float, int]:
    probability = as_scored(labelled.selection, "probability").label("probability")
    label = func.coalesce(as_scored(labelled.selection, "label"), 0)
    return select(probability, label).where(*labelled.conditions())


def _chunks(connection: Connection, query: Select[float, int]) -> Iterator[tuple[Floats, Bools]]:
    with connection.execute(query.execution_options(yield_per=CHUNK_ROWS)) as result:
        for rows in result.partitions():
            probability, labels = zip(*rows, strict=True)
            yield np.array(probability, np.float64), np.array(labels, bool)
