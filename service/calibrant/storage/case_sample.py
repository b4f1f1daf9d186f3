"""An even sample of labelled cases with their tags and features, at a bounded cost."""

from typing import Any, NamedTuple

from sqlalchemy import Select, and_, false, func, select

from calibrant.domain.selection import Selection
from calibrant.storage.cases import as_scored, in_order, matching
from calibrant.storage.database import Connection
from calibrant.storage.labelled import Labelled
from calibrant.storage.sampling import evenly_sampled
from calibrant.storage.tables import cases


class Quota(NamedTuple):
    share: float  # of the cases, picked from an index
    looked_at: int  # the most of those whose rows are read, newest first
    rows: int  # the most that are returned


def read_sample(
    connection: Connection, labelled: Labelled, quota: Quota
) -> list[tuple[int, float, int, str | None, str | None]]:
    """Returns each case's time, probability, label, and tags and features as JSON."""
    return list(map(tuple, connection.execute(sample_query(labelled, quota))))


def sample_query(labelled: Labelled, quota: Quota) -> Select[*tuple[Any, ...]]:
    selection = labelled.selection
    stretch = Selection(selection.model_id, since=selection.since, until=selection.until)
    needs_label = not (labelled.mature and labelled.policy.missing_label == "negative")
    # The inner query reads only an index, and its limit bounds the search for a rare segment's cases.
    picked = select(cases.c.seq).where(*matching(stretch, needs_label or None), evenly_sampled(quota.share))
    picked = in_order(picked, newest_first=True).limit(quota.looked_at).correlate(None)
    columns = (
        cases.c.predicted_at,
        as_scored(selection, "probability"),
        func.coalesce(cases.c.label, 0),
        cases.c.segments,
        cases.c.features,
    )
    # The conditions are wrapped so that no planner walks an index for them, in place of the picked rows.
    counts = func.coalesce(and_(*labelled.conditions()), false())
    query = select(*columns).where(cases.c.seq.in_(picked), counts)
    return query.order_by(cases.c.seq.desc()).limit(quota.rows)
