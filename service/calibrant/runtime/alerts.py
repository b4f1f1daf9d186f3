"""The loops that refresh results, notice changes of status, take tracking's steps and deliver webhooks."""

import random
import time
from collections.abc import Callable

from calibrant.domain import times
from calibrant.domain.estimator import Unloadable
from calibrant.errors import NotFound, Unavailable
from calibrant.operations.alerts.status import record_status
from calibrant.operations.tracking.steps import Tracker
from calibrant.runtime.repeater import Repeater
from calibrant.settings import Settings
from calibrant.storage import registry
from calibrant.storage.database import Database

_DELIVERY_SECONDS = 1.0  # the pause between turns, and the longest that a turn starts new attempts
_REST_FACTOR = 2  # a rest is this many times the work before it, so judging takes a third of a core at most


def alert_loops(database: Database, settings: Settings) -> list[Repeater]:
    """Judging and delivering get a thread each, so that a slow receiver never delays a verdict."""
    url, secret = settings.webhook_url, settings.webhook_secret
    tracker = Tracker(database, announce=url is not None)
    max_age = int(settings.alert_interval * times.SECOND / 2)

    def look() -> None:
        record_statuses(
            database, announce=url is not None, tracker=tracker, max_age=max_age, rest=watch.stopping.wait
        )

    watch = Repeater("alerts", look, settings.alert_interval)
    if url is None or secret is None:
        return [watch]
    from calibrant.operations.alerts.webhooks import Receiver, deliver_next  # it brings an HTTP client

    receiver = Receiver(url.get_secret_value(), secret.get_secret_value(), settings.webhook_format)

    def deliver() -> None:
        deadline = time.monotonic() + _DELIVERY_SECONDS  # a shutdown waits for the turn to end
        while deliver_next(database, receiver) and time.monotonic() < deadline:
            pass

    return [watch, Repeater("webhooks", deliver, _DELIVERY_SECONDS)]


def record_statuses(
    database: Database,
    *,
    announce: bool,
    tracker: Tracker | None = None,
    max_age: int = 0,
    rest: Callable[[float], bool] | None = None,
) -> None:
    """A model's failure is raised only once the others have had their turn.

    `rest` waits for some seconds between models, and returns whether to stop.
    """
    with database.read() as connection:
        models = registry.list_models(connection)
    if tracker:
        tracker.keep_only(models)
    failure: Exception | None = None
    if max_age:
        random.shuffle(models)  # so that workers share the models out, rather than all judge the same one
    worked = time.thread_time()
    for model in models:
        if rest and rest(_REST_FACTOR * (time.thread_time() - worked)):
            break
        worked = time.thread_time()
        try:
            health = record_status(database, model, announce=announce, max_age=max_age)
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
