"""The cases that were given to a shadow version, each read in bounded time and memory."""

from dataclasses import replace
from typing import Any

import numpy as np
from sqlalchemy import ColumnElement, case, func, select

from calibrant.domain.selection import Selection
from calibrant.domain.shadowed import ShadowedRows, case_losses
from calibrant.storage import vectors
from calibrant.storage.cases import CHUNK_ROWS, Position, as_scored, in_order, matching, starting_at
from calibrant.storage.database import Connection
from calibrant.storage.labelled import Labelled
from calibrant.storage.tables import cases


def read_labelled(connection: Connection, labelled: Labelled, limit: int) -> ShadowedRows:
    """Returns the newest rows of a selection of one shadow version."""
    as_shadow, as_active = labelled.selection, replace(labelled.selection, versions=None)
    columns: dict[str, tuple[ColumnElement[Any], type]] = {
        "times": (cases.c.predicted_at, np.int64),
        "amounts": (func.coalesce(cases.c.amount, 0), np.float64),
        "holdout_weights": (func.coalesce(cases.c.holdout_weight, 1), np.float64),
    }
    for prefix, selection in (("", as_active), ("shadow_", as_shadow)):
        columns[f"{prefix}labels"] = func.coalesce(as_scored(selection, "label"), 0), np.bool_
        columns[f"{prefix}probabilities"] = as_scored(selection, "probability"), np.float64
        columns[f"{prefix}actions"] = as_scored(selection, "action"), np.int64
    record = np.dtype([(name, kind) for name, (_, kind) in columns.items()])
    of_classes = (cases.c.label_class, cases.c.probabilities, cases.c.shadow_probabilities)
    query = select(*of_classes, *(column for column, _ in columns.values())).where(*labelled.conditions())
    query = in_order(query, newest_first=True).limit(limit)
    chunks, losses = [np.zeros(0, record)], []
    with connection.execute(query.execution_options(yield_per=CHUNK_ROWS)) as result:
        for rows in result.partitions():
            chunks.append(np.array([tuple(row[len(of_classes) :]) for row in rows], record))
            if rows[0][1] is not None and as_shadow.class_index is None:
                labels = np.array([-1 if row[0] is None else row[0] for row in rows])
                both = (vectors.unpack([row[place] for row in rows]) for place in (1, 2))
                losses.append(np.stack([case_losses(each, labels) for each in both], axis=1))
    table = np.concatenate(chunks)
    found = {name: table[name].copy() for name in columns}
    found["probabilities"] = np.nan_to_num(found["probabilities"])  # of a class that only the shadow has
    return ShadowedRows(**found, class_losses=np.concatenate(losses) if losses else None)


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
