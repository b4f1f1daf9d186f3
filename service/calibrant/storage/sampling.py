"""Reading a bounded number of a model's cases: an even sample, or the newest."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from sqlalchemy import ColumnElement, func, select

from calibrant.domain.arrays import Floats
from calibrant.domain.selection import Selection
from calibrant.storage.cases import CHUNK_ROWS, as_scored, in_order, matching
from calibrant.storage.database import Connection
from calibrant.storage.tables import cases

# A prime, and its golden section: their multiples spread evenly, whatever pattern the cases arrive in.
_MODULUS, _STEP = 1_000_003, 618_036


class SampledCase(NamedTuple):
    predicted_at: int
    seq: int
    version: int
    features: str | None  # JSON


_SAMPLED = select(*(cases.c[name] for name in SampledCase._fields))


def evenly_sampled(share: float) -> ColumnElement[bool]:
    """Holds for about this share of any cases. The indexes by time have all that it reads."""
    return cases.c.seq % _MODULUS * _STEP % _MODULUS <= int(_MODULUS * share)


def sample_cases(connection: Connection, selection: Selection, share: float) -> list[SampledCase]:
    """An even sample, oldest first. Only the cases in it are read; the others are passed in an index."""
    query = _SAMPLED.where(*matching(selection))
    if share < 1:
        query = query.where(evenly_sampled(share))
    return list(map(SampledCase._make, connection.execute(in_order(query, newest_first=False))))


def count_cases(connection: Connection, selection: Selection) -> int:
    return connection.execute(select(func.count()).where(*matching(selection))).scalar_one()


def sample_probabilities(connection: Connection, selection: Selection, share: float) -> Iterator[Floats]:
    """Yields those of an even sample, in chunks of bounded size."""
    query = select(as_scored(selection, "probability")).where(*matching(selection))
    if share < 1:
        query = query.where(evenly_sampled(share))
    with connection.execute(query.execution_options(yield_per=CHUNK_ROWS)) as result:
        for chunk in result.scalars().partitions():
            yield np.array(chunk, np.float64)


def newest_cases(connection: Connection, selection: Selection, limit: int) -> list[SampledCase]:
    """Oldest first."""
    query = in_order(_SAMPLED.where(*matching(selection)), newest_first=True).limit(limit)
    return list(map(SampledCase._make, connection.execute(query)))[::-1]
