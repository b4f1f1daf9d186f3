"""One entry in the audit trail for a job of many transactions, with a count that each of them raises."""

from pydantic_core import from_json, to_json
from sqlalchemy import select, update

from calibrant.domain import times
from calibrant.storage import registry
from calibrant.storage.database import Connection
from calibrant.storage.tables import audit_trail


def add_cases(
    connection: Connection,
    model_id: int,
    actor: str,
    reason: str | None,
    action: str,
    *,
    job: str,
    cases: int,
    continues: bool,
) -> None:
    """`job` is a sentence. A step that `continues` it adds to the latest entry, if that is the job's."""
    query = select(*audit_trail.c["seq", "actor", "details"]).filter_by(model_id=model_id)
    latest = connection.execute(query.order_by(audit_trail.c.seq.desc()).limit(1).with_for_update()).first()
    earlier = from_json(latest.details) if continues and latest and latest.actor == actor else {}
    if is_same := earlier.get("job") == job:
        cases += earlier["cases"]
    details = {"summary": f"{job} Cases changed: {cases:,}.", "job": job, "cases": cases}
    if latest and is_same:
        row = update(audit_trail).filter_by(seq=latest.seq)
        connection.execute(row.values(details=to_json(details).decode()))
    else:
        entry = registry.AuditEntry(times.now(), actor, action, None, reason, details)
        registry.add_audit_entry(connection, model_id, entry)
