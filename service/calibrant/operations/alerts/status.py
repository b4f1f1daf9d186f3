"""Recording each new status or reason of a model once, however many replicas look, with its webhook."""

import logging
import uuid

from calibrant.domain import times
from calibrant.domain.model import Model
from calibrant.operations.alerts.chat import inert
from calibrant.operations.monitoring.explain import read_explanation
from calibrant.operations.monitoring.results import refresh_result
from calibrant.schemas.alerts import StatusChanged, StatusEvent
from calibrant.schemas.explanation import EXPLAINED_REASONS
from calibrant.schemas.health import ModelHealth, Reason, ReasonCode, Status
from calibrant.schemas.windows import WindowQuery
from calibrant.storage import outbox, status_changes
from calibrant.storage.database import Connection, Database
from calibrant.storage.status_changes import Change, KnownReasons

_log = logging.getLogger(__name__)

_AT_BIRTH: Status = "insufficient_data"
_CLOCK_SKEW = 5 * times.MINUTE
# A reason that returns within this time is not new, so one that hovers at its limit is announced once.
_REASON_MEMORY = times.DAY
_AWAITING_LABELS: tuple[ReasonCode, ...] = ("few_labels", "labels_immature")


def record_status(
    database: Database, model: Model, *, announce: bool, max_age: int = 0
) -> ModelHealth | None:
    """Returns the health that it read.

    The last change is read before health is, so a verdict never follows one that saw newer data.
    """
    with database.read() as connection:
        last = status_changes.latest_change(connection, model.id)
    if last and 0 < last.at - times.now() < _CLOCK_SKEW:
        return None  # a replica whose clock runs ahead may have judged an hour that has not begun here
    previous, known = (last.status, _remembered(last.reasons)) if last else (_AT_BIRTH, {})
    # A result that another worker stored lately may say that nothing changed, but never that something did.
    for age in (max_age, 0) if last and max_age else (0,):
        found = refresh_result(database, model, age).health
        assert found is not None  # a failure is raised
        health = found
        reasons = _updated(known, health)
        if last and health.status == previous and reasons == known:
            return health
    new = [reason for reason in health.reasons if _key(reason) in reasons.keys() - known.keys()]
    is_news = health.status != previous or bool(new)
    change = Change(
        last.number + 1 if last else 1, times.now(), health.version, health.status, health.summary, reasons
    )
    event = _explained(database, _event(health, previous, new, change)) if announce and is_news else None

    def store(connection: Connection) -> bool:
        if status_changes.latest_change(connection, model.id) != last:
            return False
        if last and not is_news:
            status_changes.set_reasons(connection, model.id, last.number, reasons)
            return False
        status_changes.append_change(connection, model.id, change)
        if event is not None:
            queued = outbox.Event(f"msg_{uuid.uuid4().hex}", event.model_dump_json(), change.at)
            outbox.add_event(connection, model.id, queued)
        return True

    if database.write(store):
        codes = "".join(f" New reason: {reason.code}." for reason in new)
        _log.info("The status of %s is now %s.%s", model.name, health.status, codes)
    return health


def _remembered(reasons: KnownReasons) -> KnownReasons:
    horizon = times.now() - _REASON_MEMORY
    return {code: ended for code, ended in reasons.items() if ended is None or ended > horizon}


def _updated(known: KnownReasons, health: ModelHealth) -> KnownReasons:
    """Returns `known` after this verdict. Reasons that only say labels are awaited raise no alert."""
    holding = [] if health.status == "insufficient_data" else health.reasons
    ended: KnownReasons = {code: ended or times.now() for code, ended in known.items()}
    return ended | {_key(reason): None for reason in holding if reason.code not in _AWAITING_LABELS}


def _key(reason: Reason) -> str:
    """Each broken input is news of its own, and so is each class that leads a drift or is unknown."""
    name = reason.class_name if reason.code in ("miscalibrated", "unknown_class") else reason.feature
    return reason.code if name is None else f"{reason.code}:{name}"


def _event(health: ModelHealth, previous: Status, new: list[Reason], change: Change) -> StatusEvent:
    codes = list(dict.fromkeys(reason.code for reason in new))
    if health.status == previous:
        named, details = ", ".join(codes), " ".join(each.detail for each in new)
        text = f"is still {previous}, and now has {named}. {inert(details)}"
    else:
        text = f"is now {health.status} (was {previous}). {inert(health.summary)}"
        unsaid = [each.detail.removeprefix(health.summary).strip() for each in new if each.feature]
        text = " ".join([text, *map(inert, unsaid)])
    return StatusEvent(
        type="model.reason_added" if health.status == previous else "model.status_changed",
        timestamp=times.to_datetime(change.at),
        text=f"Calibrant: {health.model} {text}",
        data=StatusChanged(
            model=health.model,
            version=health.version,
            sequence=change.number,
            previous_status=previous,
            status=health.status,
            summary=health.summary,
            reasons=health.reasons,
            new_reasons=codes,
            drift=health.drift,
        ),
    )


def _explained(database: Database, event: StatusEvent) -> StatusEvent:
    """Adds the advice and the first slice. An alert goes out even if its explanation fails."""
    if not any(reason.code in EXPLAINED_REASONS for reason in event.data.reasons):
        return event
    try:
        found = read_explanation(database, WindowQuery(model=event.data.model))
    except Exception as error:
        _log.error("The alert for %s has no explanation (%s).", event.data.model, type(error).__name__)
        return event
    if found.advice.code != "too_few_labels":
        event.text += f" {inert(found.advice.detail)}"
    event.data.advice = found.advice
    if found.slices:  # on a line of its own, where `stored_text.forget_slices` finds it
        event.text += f"\n{inert(found.slices[0].detail)}"
        event.data.slice = found.slices[0]
    return event
