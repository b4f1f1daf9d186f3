"""Reading stored cases, with no lock: whole, as the columns that statistics need, or only their ids."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, Literal, NamedTuple

import numpy as np
from sqlalchemy import ColumnElement, Integer, Select, case, cast, func, null, select, tuple_

from calibrant.domain.decision import Action
from calibrant.domain.selection import ALL_TRAFFIC, Selection
from calibrant.domain.stakes import Stakes
from calibrant.domain.tally import Cases, State
from calibrant.domain.times import DAY
from calibrant.storage import vectors
from calibrant.storage.database import Connection
from calibrant.storage.tables import cases

CHUNK_ROWS = 10_000

Position = tuple[int, int]  # predicted_at and seq, which order a model's predictions

_ACTION = case(
    (cases.c.decision == 1, int(Action.FLAG)),
    (cases.c.probability >= cases.c.review_threshold, int(Action.REVIEW)),
    else_=int(Action.PASS),
)
# A shadow version of many classes may have another top class than the version that answered.
_SHADOW_LABEL = func.coalesce(cast(cases.c.label_class == cases.c.shadow_top_class, Integer), cases.c.label)
_POSITION = tuple_(cases.c.predicted_at, cases.c.seq)
_IDS_AT_ONCE = 2000  # well inside both databases' limits on a statement's parameters


class StoredCase(NamedTuple):
    seq: int
    id: str
    version: int
    predicted_at: int
    score: float
    probability: float
    decision: int
    label: int | None
    treated: int | None
    observed_at: int | None
    reports: str | None  # ledger.history_from reads it
    segments: str | None  # JSON
    features: str | None  # JSON; None for a score, or when not stored or pruned
    amount: float | None
    threshold: float | None  # None where it is the version's
    review_threshold: float | None
    holdout_weight: float | None
    shadow_version: int | None
    shadow_score: float | None
    shadow_probability: float | None
    shadow_action: int | None
    top_class: int | None
    scores: bytes | None
    probabilities: bytes | None
    shadow_top_class: int | None
    shadow_probabilities: bytes | None

    @property
    def position(self) -> Position:
        return self.predicted_at, self.seq


_STORED = select(*(cases.c[name] for name in StoredCase._fields))


def matching(selection: Selection, labelled: bool | None = None) -> list[ColumnElement[bool]]:
    conditions = [cases.c.model_id == selection.model_id, cases.c.predicted_at.is_not(None)]
    if selection.versions is not None:
        answered = cases.c.version.in_(selection.versions)
        conditions.append(answered if (shadowed := _shadowed(selection)) is None else answered | shadowed)
    if selection.class_index is not None:
        conditions.append(vectors.has_element(_own(selection, "probabilities"), selection.class_index))
    if selection.tagged != ALL_TRAFFIC:
        conditions.append(cases.c.segment_ids.like(f"%,{selection.tagged},%"))
    if selection.since is not None:
        conditions.append(cases.c.predicted_at >= selection.since)
    if selection.until is not None:
        conditions.append(cases.c.predicted_at < selection.until)
    if labelled is not None:
        conditions.append(cases.c.label.is_not(None) if labelled else cases.c.label.is_(None))
    return conditions


def _shadowed(selection: Selection) -> ColumnElement[bool] | None:
    shadows = [-number for number in selection.versions or () if number < 0]
    return cases.c.shadow_version.in_(shadows) & cases.c.shadow_probability.is_not(None) if shadows else None


def as_scored(
    selection: Selection, name: Literal["score", "probability", "probabilities", "action", "label"]
) -> ColumnElement[Any]:
    """Returns what the selected versions made of a case, as the shadow or not, in the selected stream."""
    if (index := selection.class_index) is None:
        return _own(selection, name)
    if name in ("action", "label"):
        return cases.c.decision if name == "action" else cast(cases.c.label_class == index, Integer)
    return vectors.element(_own(selection, "scores" if name == "score" else "probabilities"), index)


def _own(selection: Selection, name: str) -> ColumnElement[Any]:
    own = _ACTION if name == "action" else cases.c[name]
    if (shadowed := _shadowed(selection)) is None:
        return own
    return case((shadowed, _SHADOW_LABEL if name == "label" else cases.c[f"shadow_{name}"]), else_=own)


def is_treated(flagged_are_treated: bool) -> ColumnElement[bool]:
    """A hold-out is there because flagged cases are acted on, so those that it did not draw are treated."""
    weight_if_undrawn = 1 - cases.c.decision if flagged_are_treated else 1
    return (func.coalesce(cases.c.treated, 0) == 1) | (
        func.coalesce(cases.c.holdout_weight, weight_if_undrawn) == 0
    )


def state_of(selection: Selection) -> ColumnElement[int]:
    return case(
        (is_treated(selection.flagged_are_treated), int(State.TREATED)),
        else_=func.coalesce(as_scored(selection, "label") + int(State.NEGATIVE), int(State.UNLABELLED)),
    )


def starting_at(first: Position) -> ColumnElement[bool]:
    return tuple_(*first) <= _POSITION


def in_order(query: Select[*tuple[Any, ...]], *, newest_first: bool) -> Select[*tuple[Any, ...]]:
    order = (cases.c.predicted_at, cases.c.seq)
    return query.order_by(*(column.desc() if newest_first else column for column in order))


def find_case(connection: Connection, model_id: int, case_id: str) -> StoredCase | None:
    """None also while only an outcome has arrived."""
    query = _STORED.where(cases.c.id == case_id, cases.c.model_id == model_id, cases.c.version.is_not(None))
    row = connection.execute(query).first()
    return None if row is None else StoredCase._make(row)


def page_cases(
    connection: Connection,
    selection: Selection,
    *,
    limit: int,
    after: Position | None = None,
    labelled: bool | None = None,
    treated: bool | None = None,
) -> list[StoredCase]:
    """Pass the last case's position as `after` for the next page, in this transaction or a later one."""
    query = _STORED.where(*matching(selection, labelled))
    if treated is not None:
        query = query.where(is_treated(False) if treated else ~is_treated(False))
    if after is not None:
        query = query.where(tuple_(*after) < _POSITION)
    rows = connection.execute(in_order(query, newest_first=False).limit(limit))
    return [StoredCase._make(row) for row in rows]


def scan_cases(
    connection: Connection, selection: Selection, first: Position | None = None
) -> Iterator[Cases]:
    """Chunks of bounded size, so that memory does not depend on the window."""
    delay = func.coalesce(cases.c.first_labelled_at - cases.c.predicted_at, 0)
    stored_state = state_of(replace(selection, flagged_are_treated=False))
    counted = (
        cases.c.predicted_at,
        as_scored(selection, "probability"),
        cases.c.decision,
        stored_state,
        delay,
    )
    amounts = cases.c.amount if selection.class_index is None else null()
    query = select(*counted, as_scored(selection, "action"), amounts, cases.c.holdout_weight)
    query = in_order(query.where(*matching(selection)), newest_first=False)
    if first is not None:
        query = query.where(starting_at(first))
    with connection.execute(query.execution_options(yield_per=CHUNK_ROWS)) as result:
        for rows in result.partitions():
            times, probability, decision, state, delays, action, amount, weight = zip(*rows, strict=True)
            yield Cases(
                np.array(times, np.int64),
                np.array(probability, np.float64),
                np.array(decision, bool),
                np.array(state, np.int64),
                np.array(delays, np.int64) // DAY,
                Stakes(
                    np.array(action, np.int64), np.array(amount, np.float64), np.array(weight, np.float64)
                ),
            )


def predicted_among(connection: Connection, model_id: int, ids: Iterable[str]) -> set[str]:
    # The model is checked here, or SQLite may scan the model's index rather than look up each id.
    query, remaining = select(cases.c.id, cases.c.model_id, cases.c.version), iter(ids)
    found: set[str] = set()
    while part := list(islice(remaining, _IDS_AT_ONCE)):
        rows = connection.execute(query.where(cases.c.id.in_(part)))
        found.update(case_id for case_id, model, version in rows if model == model_id and version is not None)
    return found


def has_predictions(connection: Connection, model_id: int) -> bool:
    query = select(cases.c.seq).where(cases.c.model_id == model_id, cases.c.predicted_at.is_not(None))
    return connection.execute(query.limit(1)).first() is not None
