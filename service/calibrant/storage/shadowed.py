"""The cases that were given to a shadow version, each read in bounded time and memory."""

from dataclasses import replace

import numpy as np
from sqlalchemy import case, func, select

from calibrant.domain.selection import Selection
from calibrant.domain.shadowed import ShadowedRows
from calibrant.storage.cases import CHUNK_ROWS, Position, as_scored, in_order, matching, starting_at
from calibrant.storage.database import Connection
from calibrant.storage.labelled import Labelled
from calibrant.storage.tables import cases


def read_labelled(connection: Connection, labelled: Labelled, limit: int) -> ShadowedRows:
    """Returns the newest rows of a selection of one shadow version."""
    columns = {
        "labels": (func.coalesce(cases.c.label, 0), np.bool_),
        "times": (cases.c.predicted_at, np.int64),
        "probabilities": (cases.c.probability, np.float64),
        "actions": (as_scored(replace(labelled.selection, versions=None), "action"), np.int64),
        "shadow_probabilities": (cases.c.shadow_probability, np.float64),
        "shadow_actions": (cases.c.shadow_action, np.int64),
        "amounts": (func.coalesce(cases.c.amount, 0), np.float64),
        "holdout_weights": (func.coalesce(cases.c.holdout_weight, 1), np.float64),
    }
    record = np.dtype([(name, kind) for name, (_, kind) in columns.items()])
    query = select(*(column for column, _ in columns.values())).where(*labelled.conditions())
    query = in_order(query, newest_first=True).limit(limit)
    with connection.execute(query.execution_options(yield_per=CHUNK_ROWS)) as result:
        chunks = [np.array(list(map(tuple, rows)), record) for rows in result.partitions()]
    table = np.concatenate([np.zeros(0, record), *chunks])
    return ShadowedRows(**{name: table[name].copy() for name in columns})


def versions_answering(connection: Connection, selection: Selection, limit: int) -> list[int]:
    """Returns the versions that answered the newest `limit` cases of a selection of one shadow version."""
    newest = in_order(select(cases.c.version).where(*matching(selection)), newest_first=True).limit(limit)
    return sorted(connection.scalars(select(*newest.subquery().c).distinct()))


def count_attempts(
    connection: Connection, selection: Selection, number: int, limit: int, first: Position | None = None
) -> tuple[int, int]:
    """Returns how many of the newest `limit` cases the version scored as the shadow, and could not."""
    query = select(cases.c.shadow_version, cases.c.shadow_probability).where(*matching(selection))
    if first is not None:
        query = query.where(starting_at(first))
    version, probability = in_order(query, newest_first=True).limit(limit).subquery().c
    scored, given = connection.execute(
        select(func.count(probability), func.count()).where(version == number)
    ).one()
    return scored, given - scored


def share_with_amount(connection: Connection, model_id: int, limit: int) -> float | None:
    """Returns the share of the newest `limit` cases that came with an amount, or None if there are none."""
    query = select(case((cases.c.amount.is_(None), 0), else_=1)).where(*matching(Selection(model_id)))
    found = connection.scalars(in_order(query, newest_first=True).limit(limit)).all()
    return sum(found) / len(found) if found else None
