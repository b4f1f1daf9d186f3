"""Reading the tags of stored cases: a sample of recent traffic, or every case in turn."""

from collections import Counter
from typing import NamedTuple

from sqlalchemy import func, select, tuple_

from calibrant.domain.selection import Selection
from calibrant.domain.times import DAY
from calibrant.storage.cases import Position, in_order, matching
from calibrant.storage.database import Connection
from calibrant.storage.sampling import evenly_sampled
from calibrant.storage.segments import tags_of
from calibrant.storage.tables import cases

_RECENT = 90 * DAY  # holds several monthly batches
_SAMPLE_CASES = 20_000
_PAGE_CASES = 1000  # a transaction that predictions hardly notice


class TaggedCase(NamedTuple):
    position: Position
    id: str
    tags: list[str]
    segment_ids: str | None


def newest_seq(connection: Connection) -> int | None:
    """It changes when a case of any model arrives."""
    seq: int | None = connection.scalar(select(func.max(cases.c.seq)))
    return seq


def count_recent_tags(connection: Connection, model_id: int) -> Counter[str]:
    """In an even sample of the model's latest 90 days of traffic, or of more if those have few cases.

    The newest cases alone would not do: a batch that is sorted by shop ends with only a few shops.
    """
    recent = Selection(model_id)
    newest_first = in_order(select(cases.c.predicted_at).where(*matching(recent)), newest_first=True).limit(1)
    seqs = select(cases.c.seq).where(*matching(recent))
    if (enough_since := connection.scalar(newest_first.offset(_SAMPLE_CASES))) is not None:
        newest = connection.execute(newest_first).scalar_one()
        seqs = seqs.where(cases.c.predicted_at >= min(enough_since, newest - _RECENT))
        total = connection.execute(select(func.count()).select_from(seqs.subquery())).scalar_one()
        seqs = seqs.where(evenly_sampled(_SAMPLE_CASES / total))
    # The inner query reads only an index.
    query = select(cases.c.segments, func.count()).where(cases.c.seq.in_(seqs)).group_by(cases.c.segments)
    counts: Counter[str] = Counter()
    for stored, count in connection.execute(query):
        for tag in tags_of(stored):
            counts[tag] += count
    return counts


def next_page(connection: Connection, model_id: int, after: Position) -> list[TaggedCase]:
    query = select(cases.c.predicted_at, cases.c.seq, cases.c.id, cases.c.segments, cases.c.segment_ids)
    later = tuple_(cases.c.predicted_at, cases.c.seq) > tuple_(*after)
    query = in_order(query.where(*matching(Selection(model_id)), later), newest_first=False)
    return [
        TaggedCase((at, seq), case_id, tags_of(stored), segment_ids)
        for at, seq, case_id, stored, segment_ids in connection.execute(query.limit(_PAGE_CASES))
    ]
