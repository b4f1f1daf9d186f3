"""An even sample of labelled cases with their tags and features, at a bounded cost."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from sqlalchemy import Integer, Select, and_, bindparam, false, func, select

from calibrant.domain.selection import Selection
from calibrant.storage.cases import as_scored, in_order, matching
from calibrant.storage.database import Database
from calibrant.storage.labelled import Labelled
from calibrant.storage.sampling import evenly_sampled
from calibrant.storage.tables import cases


class Quota(NamedTuple):
    """What to take from one stretch of prediction time."""

    since: int
    until: int
    looked_at: int  # the most rows that are read, newest first
    taken: int  # the most of those that are returned


def read_sample(
    database: Database, labelled: Labelled, share: float, quotas: Iterable[Quota]
) -> list[tuple[int, float, int, str | None, str | None]]:
    """Returns each case's time, probability, label, and tags and features as JSON.

    Only that `share` of the cases is looked at. Each stretch is read in a short transaction of its own.
    """
    query = sample_query(labelled, share)
    rows: list[Any] = []
    for quota in quotas:
        with database.read() as connection:
            rows += map(tuple, connection.execute(query, quota._asdict()).all())
    return rows


def sample_query(labelled: Labelled, share: float) -> Select[*tuple[Any, ...]]:
    """Its parameters are a `Quota`'s fields."""
    selection, time = labelled.selection, cases.c.predicted_at
    needs_label = not (labelled.mature and labelled.policy.missing_label == "negative")
    # The inner query reads only an index, and its limit bounds the search for a rare segment's cases.
    picked = select(cases.c.seq).where(
        *matching(Selection(selection.model_id), needs_label or None),
        time >= bindparam("since"),
        time < bindparam("until"),
        evenly_sampled(share),
    )
    picked = in_order(picked, newest_first=True).limit(bindparam("looked_at", type_=Integer))
    label = func.coalesce(as_scored(selection, "label"), 0)
    query = select(time, as_scored(selection, "probability"), label, cases.c.segments, cases.c.features)
    # The conditions are wrapped so that no planner walks an index for them, in place of the picked rows.
    counts = func.coalesce(and_(*labelled.conditions()), false())
    query = query.where(cases.c.seq.in_(picked.correlate(None)), counts)
    return query.order_by(cases.c.seq.desc()).limit(bindparam("taken", type_=Integer))
