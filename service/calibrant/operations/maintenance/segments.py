"""Giving a model's hundred places to its busiest segments, and counting the earlier cases of a newcomer."""

import logging
from collections import Counter
from collections.abc import Collection

from calibrant.operations.maintenance.segment_names import forget_all_unused
from calibrant.schemas.base import MAX_MONITORED_SEGMENTS
from calibrant.storage import segments, tagged_cases
from calibrant.storage.database import Connection, Database
from calibrant.storage.ledger import Ledger

_log = logging.getLogger(__name__)

# A tag takes another's place with twice its cases and ten more, so that equals do not swap by chance.
_LEAD_FACTOR, _LEAD_CASES = 2, 10


def settle_segments(database: Database, model_id: int) -> None:
    """Does at once what a running server does in the background."""
    with database.read() as connection:
        if model_id not in segments.crowded_models(connection):
            return
    for _ in range(2):  # a backfill that was under way comes first
        review_places(database, model_id)
        while backfill_some(database, model_id):
            pass


def review_places(database: Database, model_id: int) -> None:
    """Starts a backfill if any tag deserves a place, unless one is under way."""
    with database.read() as connection:
        if segments.backfill_position(connection, model_id) is not None:
            return
        before = segments.placed(connection, model_id)
        leaving, joining = choose_changes(before, tagged_cases.count_recent_tags(connection, model_id))

    def replace(connection: Connection) -> bool:
        if unchanged := segments.placed(connection, model_id) == before:  # or another replica was first
            segments.replace(connection, model_id, leaving, joining)
        return unchanged

    if len(joining) > 0 and database.write(replace, alone=True):
        _log.info("%d segments get a place, and %d quieter ones lose theirs.", len(joining), len(leaving))


def choose_changes(placed: Collection[str], counts: Counter[str]) -> tuple[list[str], list[str]]:
    """The tags that lose their place, and those that get one."""
    waiting = [tag for tag, _ in counts.most_common() if tag not in placed]
    room = MAX_MONITORED_SEGMENTS - len(placed)
    quietest_first = sorted(placed, key=counts.__getitem__)
    leaving = [
        holder
        for holder, rival in zip(quietest_first, waiting[room:], strict=False)
        if counts[rival] >= _LEAD_FACTOR * counts[holder] + _LEAD_CASES
    ]
    return leaving, waiting[: room + len(leaving)]


def backfill_some(database: Database, model_id: int) -> bool:
    """Takes one short step, and says whether there was any to take. Any process may take the next."""
    with database.read() as connection:
        if segments.backfill_position(connection, model_id) is None:
            return False

    def step(connection: Connection) -> bool:
        reached = segments.backfill_position(connection, model_id, lock=True)
        if reached is None:
            return False
        page = tagged_cases.next_page(connection, model_id, reached)
        Ledger(connection, model_id).renumber_segments(page)
        segments.advance_backfill(connection, model_id, page[-1].position if page else None)
        return not page

    if database.write(step):
        forget_all_unused(database, model_id)
    database.let_others_write()
    return True
