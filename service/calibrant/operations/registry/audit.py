"""The trail of who changed what, when and why."""

from calibrant.domain import times
from calibrant.domain.model import Model
from calibrant.operations.registry.options import Author
from calibrant.schemas.gate import GateResult
from calibrant.schemas.models import Action, AuditEvent
from calibrant.storage import registry
from calibrant.storage.database import Connection

TRACKER = Author("tracker")


def record(
    connection: Connection,
    model: Model,
    author: Author,
    action: Action,
    version: int | None,
    summary: str,
    gate: GateResult | None = None,
) -> None:
    """Call it in the transaction that makes the change."""
    details = {"summary": summary, "gate": gate and gate.model_dump(mode="json")}
    entry = registry.AuditEntry(times.now(), author.actor, action, version, author.reason, details)
    registry.add_audit_entry(connection, model.id, entry)


def read_trail(connection: Connection, model: Model) -> list[AuditEvent]:
    return [
        AuditEvent.model_validate(entry._asdict() | entry.details | {"at": times.to_datetime(entry.at)})
        for entry in registry.read_audit_trail(connection, model.id)
    ]
