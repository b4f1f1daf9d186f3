"""Undoing a wrong import: the outcomes or the predictions that were received in a span of time."""

from collections import Counter
from collections.abc import Iterable

from calibrant.domain import times
from calibrant.domain.outcome import standing_of, without_received
from calibrant.errors import InvalidInput
from calibrant.operations.maintenance.segments import forget_all_unused, forget_unused
from calibrant.operations.maintenance.tags import After
from calibrant.operations.registry.options import Author
from calibrant.schemas.maintenance import UndoCounts, Undone, UndoRequest
from calibrant.schemas.models import Action
from calibrant.storage import audit_counts, pruning, registry, segments, stored_text, undoing
from calibrant.storage.database import Connection, Database
from calibrant.storage.ledger import history_from
from calibrant.storage.undoing import Span

_UNDO: Action = "undo"


def undo_some(
    database: Database, name: str, request: UndoRequest, after: After, author: Author
) -> tuple[Undone, int | None]:
    """Takes one short step, or only counts it. Returns that, and the next `after` unless it was the last.

    Give each later step the first one's `received_until`, so that what arrives meanwhile is left alone.
    """
    now = times.now()
    until = now if request.received_until is None else min(times.to_micros(request.received_until), now)
    span, of_outcomes = (times.to_micros(request.received_since), until), request.what == "outcomes"
    if span[0] >= span[1]:
        raise InvalidInput(
            "`received_since` must be in the past, and before `received_until`. A time with no offset is UTC."
        )
    with database.read() as connection:
        model = registry.get_model(connection, name)
        find = undoing.find_outcomes if of_outcomes else undoing.find_predictions
        found = find(connection, model.id, span, after)
    since, end = (times.to_datetime(each) for each in span)

    def undo(connection: Connection) -> list[str | None]:
        take_back = undoing.undo_outcomes if of_outcomes else undoing.undo_predictions
        if undone := take_back(connection, model.id, span, [row.id for row in found.rows]):
            job = f"Undid the {request.what} received from {since.isoformat()} until {end.isoformat()}."
            audit_counts.add_cases(
                connection,
                model.id,
                author.actor,
                author.reason,
                _UNDO,
                job=job,
                cases=len(undone),
                continues=after > 0,
            )
        if undone and not of_outcomes:
            tags = {tag for row in found.rows for tag in segments.tags_of(row.segments)}
            forget_unused(connection, model.id, tags - segments.placed(connection, model.id).keys())
            stored_text.forget_slices(connection, model.id)
        return undone

    reports = [row.reports for row in found.rows]
    if request.apply and of_outcomes and after == 0:
        # First, or a file could be taken for imported after an undo that was stopped had removed its labels.
        list(pruning.idempotency_key_drops(database, model.id, "", until, since=span[0]))
    if request.apply and found.rows:
        # Alone on SQLite, where a large request is stored in steps and could otherwise be undone in part.
        reports = database.write(undo, alone=database.is_sqlite)
        database.let_others_write()
    if request.apply and not of_outcomes and found.reached is None:
        forget_all_unused(database, model.id)
        database.drop_old_pages()
    undone = Undone(
        model=model.name,
        what=request.what,
        received_since=since,
        received_until=end,
        applied=request.apply,
        counts=_count_outcomes(reports, span) if of_outcomes else _count_predictions(reports),
        removed_until=None if model.removed_until is None else times.to_datetime(model.removed_until),
    )
    return undone, found.reached


def _count_outcomes(stored: Iterable[str | None], span: Span) -> UndoCounts:
    counts: Counter[str] = Counter()
    for history in map(history_from, stored):
        before, after = standing_of(history), standing_of(without_received(history, *span))
        counts["cases"] += 1
        counts["labels_removed" if after.label is None else "labels_restored"] += after.label != before.label
        counts["treatment_marks_changed"] += after.treated != before.treated
    return UndoCounts(**counts)


def _count_predictions(stored: list[str | None]) -> UndoCounts:
    return UndoCounts(cases=len(stored), outcomes_kept=sum(map(bool, stored)))
