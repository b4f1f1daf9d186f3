"""Looking after a model's segments: giving its hundred places to the busiest, and counting a newcomer's
earlier cases. A segment's name is forgotten with its last case, since a tag can be personal data.
"""

import logging
import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterable

from calibrant.operations.alerts.chat import inert
from calibrant.schemas.base import MAX_MONITORED_SEGMENTS
from calibrant.storage import segments, stored_text, tagged_cases
from calibrant.storage.database import Connection, Database
from calibrant.storage.ledger import Ledger

_log = logging.getLogger(__name__)

# A tag takes another's place with twice its cases and ten more, so that equals do not swap by chance.
_LEAD_FACTOR, _LEAD_CASES = 2, 10
_IN_ITS_PLACE = "an erased segment"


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


def forget_unused(connection: Connection, model_id: int, tags: Collection[str]) -> None:
    """Call it with an erased case's tags, in a write that runs alone.

    Nothing says cheaply whether a tag that is not monitored has other cases, so its mentions go regardless.
    """
    monitored = segments.monitored(connection, model_id)
    unused = _without_cases(connection, model_id, {tag: monitored[tag] for tag in tags if tag in monitored})
    for tag in unused:
        segments.remove(connection, model_id, monitored.pop(tag))
    if erased := _spellings(tag for tag in tags if tag not in monitored):
        kept = _spellings(monitored)
        # Longest first and with those that stay, so that shop=1 is not found inside shop=1.5.
        choices = "|".join(map(re.escape, sorted(erased | kept, key=len, reverse=True)))
        mention = re.compile(rf"(?<!\w)(?:{choices})(?!\w)")

        def without_them(text: str) -> str:
            return mention.sub(lambda found: found[0] if found[0] in kept else _IN_ITS_PLACE, text)

        stored_text.reword(connection, model_id, without_them)


def forget_all_unused(database: Database, model_id: int) -> None:
    """Finds the segments whose last case went during their backfill, or under a release that kept names."""
    with database.read() as connection:
        unused = _without_cases(connection, model_id, segments.monitored(connection, model_id))
    if unused:
        database.write(lambda connection: forget_unused(connection, model_id, unused), alone=True)
        database.drop_old_pages()


def _without_cases(connection: Connection, model_id: int, numbers: dict[str, int]) -> list[str]:
    return [tag for tag, number in numbers.items() if not segments.has_cases(connection, model_id, number)]


def _spellings(tags: Iterable[str]) -> set[str]:
    """As in a sentence, a command and a chat message, and in a summary that ends at the tag's full stop."""
    plain = {spelling for tag in tags for spelling in (tag, re.split(r"(?<=\.) (?=[A-Z])", tag)[0])}
    return plain | set(map(shlex.quote, plain)) | set(map(inert, plain))
