"""Rewording the stored sentences that can quote a caller's values: results, gates and unsent webhooks."""

from collections.abc import Callable
from typing import Any

from pydantic_core import from_json, to_json
from sqlalchemy import select, update

from calibrant.storage import results
from calibrant.storage.database import Connection
from calibrant.storage.tables import audit_trail, outbox, status_changes

_PAYLOADS = select(outbox.c.seq, outbox.c.payload)
# Only the gate's check by segment names a tag in the audit trail.
_GATES = select(audit_trail.c.seq, audit_trail.c.details).where(audit_trail.c.details.contains('"segments"'))


def reword(connection: Connection, model_id: int, change: Callable[[str], str]) -> None:
    """Call it in a write that runs alone. A result that would change is dropped, to be judged again."""
    results.note_change(connection, model_id, erasure=True)
    for result in map(from_json, results.read_documents(connection, model_id).values()):
        if _throughout(result, change) != result:
            results.drop(connection, model_id)
    summaries = select(status_changes.c.number, status_changes.c.summary).filter_by(model_id=model_id)
    for number, summary in connection.execute(summaries).all():
        if (changed := change(summary)) != summary:
            row = update(status_changes).filter_by(model_id=model_id, number=number)
            connection.execute(row.values(summary=changed))
    for query, column in ((_PAYLOADS, outbox.c.payload), (_GATES, audit_trail.c.details)):
        for seq, text in connection.execute(query.filter_by(model_id=model_id)).all():
            document = from_json(text)
            if (changed := _throughout(document, change)) != document:
                row = update(column.table).filter_by(seq=seq)
                connection.execute(row.values({column: to_json(changed).decode()}))


def forget_slices(connection: Connection, model_id: int) -> None:
    """Takes the slice, which quotes values, out of unsent alerts. It is the last line of their text."""
    for seq, payload in connection.execute(_PAYLOADS.filter_by(model_id=model_id)).all():
        event = from_json(payload)
        if event.get("data", {}).get("slice"):
            event["text"], event["data"]["slice"] = event["text"].rpartition("\n")[0], None
            connection.execute(update(outbox).filter_by(seq=seq).values(payload=to_json(event).decode()))


def _throughout(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _throughout(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [_throughout(each, change) for each in value]
    return change(value) if isinstance(value, str) else value
