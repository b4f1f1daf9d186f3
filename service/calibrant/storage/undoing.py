"""Taking back the outcomes or the predictions that were received in a span of time."""

from collections.abc import Sequence

from sqlalchemy import select

from calibrant.domain.outcome import without_received
from calibrant.domain.times import DAY, floor_to
from calibrant.storage import input_days, removal, sweep
from calibrant.storage.database import Connection
from calibrant.storage.ledger import Ledger, history_from
from calibrant.storage.tables import cases

Span = tuple[int, int]  # half-open


def find_outcomes(connection: Connection, model_id: int, span: Span, after: int) -> sweep.Found:
    found = sweep.find_rows(connection, model_id, after, cases.c.reports.is_not(None), "reports")
    return found._replace(rows=[row for row in found.rows if _was_reported(row.reports, span)])


def find_predictions(connection: Connection, model_id: int, span: Span, after: int) -> sweep.Found:
    received = removal.RECEIVED_AT.between(span[0], span[1] - 1)
    return sweep.find_rows(connection, model_id, after, received, "reports", "segments")


def undo_outcomes(connection: Connection, model_id: int, span: Span, ids: Sequence[str]) -> list[str | None]:
    """Returns the reports that each changed case had."""
    ledger = Ledger(connection, model_id)
    held = {key: case for key, case in ledger.lock(ids).items() if _was_reported(case.reports, span)}
    outcomes, emptied = {}, []
    for case in held.values():
        history = without_received(history_from(case.reports), *span)
        if history or case.version is not None:
            outcomes[case.id] = ledger.settle(history)
        else:
            emptied.append(case)
    removal.erase(connection, model_id, emptied)
    ledger.set_outcomes(ledger.plan_outcomes(outcomes, held))
    return [case.reports for case in held.values()]


def undo_predictions(
    connection: Connection, model_id: int, span: Span, ids: Sequence[str]
) -> list[str | None]:
    """Returns the reports of each erased case. They stay, and wait for a prediction with that id."""
    ledger = Ledger(connection, model_id)
    held = ledger.lock(ids).values()
    # An id may have been undone and predicted again since it was found.
    query = select(cases.c.seq, removal.RECEIVED_AT).where(cases.c.seq.in_([case.seq for case in held]))
    chosen = {seq for seq, at in connection.execute(query) if at is not None and span[0] <= at < span[1]}
    erased = [case for case in held if case.seq in chosen]
    removal.erase(connection, model_id, erased)
    # A corrected file brings as many cases as the wrong one did, so the counts would not show the change.
    input_days.mark_behind(connection, model_id, {floor_to(case.predicted_at, DAY) for case in erased})
    waiting = {case.id: ledger.settle(history_from(case.reports)) for case in erased if case.reports}
    ledger.set_outcomes(ledger.plan_outcomes(waiting, {}))
    return [case.reports for case in erased]


def _was_reported(reports: str | None, span: Span) -> bool:
    return any(span[0] <= report.received_at < span[1] for report in history_from(reports))
