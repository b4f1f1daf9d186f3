"""The loops that notice changes of status, take tracking's steps and deliver webhooks."""

import time

from calibrant.domain.estimator import Unloadable
from calibrant.errors import NotFound, Unavailable
from calibrant.operations.alerts.status import record_status
from calibrant.operations.alerts.webhooks import Receiver, deliver_next
from calibrant.operations.monitoring.health import SegmentDrift
from calibrant.operations.tracking.steps import Tracker
from calibrant.runtime.repeater import Repeater
from calibrant.settings import Settings
from calibrant.storage import registry
from calibrant.storage.database import Database

_DELIVERY_SECONDS = 1.0  # the pause between turns, and the longest that a turn starts new attempts


def alert_loops(database: Database, settings: Settings, segment_drift: SegmentDrift) -> list[Repeater]:
    """Judging and delivering get a thread each, so that a slow receiver never delays a verdict."""
    url, secret = settings.webhook_url, settings.webhook_secret
    tracker = Tracker(database, announce=url is not None)
    watch = Repeater(
        "alerts",
        lambda: record_statuses(database, segment_drift, announce=url is not None, tracker=tracker),
        settings.alert_interval,
    )
    if url is None or secret is None:
        return [watch]
    receiver = Receiver(url.get_secret_value(), secret.get_secret_value(), settings.webhook_format)
    return [watch, Repeater("webhooks", lambda: _deliver(database, receiver), _DELIVERY_SECONDS)]


def record_statuses(
    database: Database, segment_drift: SegmentDrift, *, announce: bool, tracker: Tracker | None = None
) -> None:
    """A model's failure is raised only once the others have had their turn."""
    with database.read() as connection:
        models = registry.list_models(connection)
    if tracker:
        tracker.keep_only(models)
    failure: Exception | None = None
    for model in models:
        try:
            health = record_status(database, model, segment_drift, announce=announce)
            if tracker and health:
                tracker.look(model, health)
        except Unloadable as error:
            failure = failure or error
        except Unavailable:
            raise
        except NotFound:
            continue  # deleted a moment ago
        except Exception as error:
            failure = failure or error
    if failure is not None:
        raise failure


def _deliver(database: Database, receiver: Receiver) -> None:
    deadline = time.monotonic() + _DELIVERY_SECONDS  # a shutdown waits for the turn to end
    while deliver_next(database, receiver) and time.monotonic() < deadline:
        pass
