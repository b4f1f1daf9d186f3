"""Recording each change of a model's status once, however many replicas look, and queueing its webhook."""

import logging
import re
import uuid

from calibrant.domain import times
from calibrant.domain.model import Model
from calibrant.operations.monitoring.health import SegmentDrift, read_health
from calibrant.schemas.alerts import StatusChanged, StatusEvent
from calibrant.schemas.health import HealthQuery, ModelHealth, Status
from calibrant.storage import outbox, status_changes
from calibrant.storage.database import Connection, Database
from calibrant.storage.status_changes import Change

_log = logging.getLogger(__name__)

_AT_BIRTH: Status = "insufficient_data"
_CLOCK_SKEW = 5 * times.MINUTE
# A summary can quote a caller's segment tag, and chat tools make mentions, links and styles of these.
_LOOKALIKES = str.maketrans("<>@[]*`~|\\", "‹›＠［］∗ˋ∼∣∖")  # noqa: RUF001
_INSIDE_A_LINK = re.compile(r"(?<=:)(?=//)|(?<=\.)(?=[^\W\d])")


def record_status(database: Database, model: Model, segment_drift: SegmentDrift, *, announce: bool) -> None:
    """The last change is read before health is, so a verdict never follows one that saw newer data."""
    with database.read() as connection:
        last = status_changes.latest_change(connection, model.id)
    if last and 0 < last.at - times.now() < _CLOCK_SKEW:
        return  # a replica whose clock runs ahead may have judged an hour that has not begun here
    query = HealthQuery(model=model.name)
    # Replicas' caches differ in age. One may say that nothing changed, but never that something did.
    for cache in (segment_drift, None) if last else (None,):
        (health,) = read_health(database, query, cache).models
        if last and health.status == last.status:
            return
    change = Change(
        last.number + 1 if last else 1, times.now(), health.version, health.status, health.summary
    )
    previous = last.status if last else _AT_BIRTH

    def store(connection: Connection) -> bool:
        if status_changes.latest_change(connection, model.id) != last:
            return False
        status_changes.append_change(connection, model.id, change)
        if announce and health.status != previous:
            outbox.add_event(connection, model.id, _event(health, previous, change))
        return True

    if database.write(store):
        _log.info("The status of %s is now %s.", model.name, health.status)


def inert(text: str) -> str:
    return _INSIDE_A_LINK.sub("\N{ZERO WIDTH SPACE}", text.translate(_LOOKALIKES))


def _event(health: ModelHealth, previous: Status, change: Change) -> outbox.Event:
    event = StatusEvent(
        timestamp=times.to_datetime(change.at),
        text=f"Calibrant: {health.model} is now {health.status} (was {previous}). {inert(health.summary)}",
        data=StatusChanged(
            model=health.model,
            version=health.version,
            sequence=change.number,
            previous_status=previous,
            status=health.status,
            summary=health.summary,
            reasons=health.reasons,
            drift=health.drift,
        ),
    )
    return outbox.Event(f"msg_{uuid.uuid4().hex}", event.model_dump_json(), change.at)
