"""Rows as the selected versions scored them, for what rollups cannot tell of decisions."""

import numpy as np
from sqlalchemy import case, func, select

from calibrant.domain.arrays import Floats
from calibrant.domain.cells import EDGES
from calibrant.domain.selection import Selection
from calibrant.domain.stakes import STAKES_SHAPE, Arm
from calibrant.domain.tally import DELAYS_SHAPE, TALLY_SHAPE, Sum, Tally
from calibrant.storage.cases import Position, as_scored, in_order, matching, starting_at, state_of
from calibrant.storage.database import Connection
from calibrant.storage.tables import cases

_TINY = 1e-100
_POWER_OF_WEIGHT = np.array([1, 1, 2, 1, 1, 1, 2])  # in each stake


def sum_from(
    connection: Connection, selection: Selection, lowest: float, cell: int, first: Position | None
) -> Tally:
    """Returns the counts, probabilities and stakes of the cell's cases from `lowest` up."""
    probability, amount = as_scored(selection, "probability"), cases.c.amount
    conditions = [*matching(selection), probability.between(float(lowest), float(EDGES[cell + 1]))]
    if first is not None:
        conditions.append(starting_at(first))
    groups = [
        cases.c.decision,
        as_scored(selection, "action").label("served_action"),
        state_of(selection).label("state"),
        cases.c.holdout_weight,
    ]
    query = select(*groups, func.count()).where(*conditions)
    query = query.group_by("decision", "served_action", "state", "holdout_weight")
    if (
        is_class := selection.class_index is not None
    ):  # SQL cannot add up its probabilities; it has no amounts
        query = query.add_columns(probability.label("chance")).group_by("chance")
    else:
        # PostgreSQL refuses a product that underflows, and no sum that is kept has such small terms.
        small, chance = (case((each < _TINY, 0.0), else_=each) for each in (amount, probability))
        amounts = (func.coalesce(func.sum(each), 0.0) for each in (amount, small * chance, small * small))
        query = query.add_columns(func.sum(probability), func.count(amount), *amounts)
    sums, stakes = np.zeros(TALLY_SHAPE), np.zeros(STAKES_SHAPE)
    for decision, action, state, weight, count, total, *money in connection.execute(query):
        if is_class:
            total, money = count * total, [0.0] * 4
        sums[cell, decision, state, [Sum.COUNT, Sum.PROBABILITY]] += count, total
        values = np.array([count, total, count, *money], np.float64)
        arm = Arm(decision) if weight is None else Arm.HELD_OUT if weight else Arm.BLOCKED
        stakes[cell, arm, action, state] += values
        if weight:
            stakes[cell, Arm.WEIGHTED, action, state] += values * weight**_POWER_OF_WEIGHT
    return Tally(sums, np.zeros(DELAYS_SHAPE), stakes)


def read_newest_amounts(connection: Connection, selection: Selection, limit: int) -> tuple[Floats, Floats]:
    """Returns the probabilities and amounts of the newest cases, with NaN for a missing amount."""
    query = select(as_scored(selection, "probability"), cases.c.amount).where(*matching(selection))
    rows = connection.execute(in_order(query, newest_first=True).limit(limit))
    probability, amounts = np.array([tuple(row) for row in rows], np.float64).reshape(-1, 2).T
    return probability, amounts
