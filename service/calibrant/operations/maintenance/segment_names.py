"""Forgetting a segment's name with its last case, since a tag can be personal data."""

import re
import shlex
from collections.abc import Collection, Iterable

from calibrant.operations.alerts.chat import inert
from calibrant.storage import segments, stored_text
from calibrant.storage.database import Connection, Database

_IN_ITS_PLACE = "an erased segment"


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
