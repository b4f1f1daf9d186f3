"""Keeping each model's stored result up to date, and reading them all for a scrape or the overview."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress

from calibrant.analysis.health.snapshot import Snapshot
from calibrant.domain import times
from calibrant.domain.estimator import Unloadable
from calibrant.domain.model import Model
from calibrant.errors import NotFound, Unavailable
from calibrant.operations.monitoring.health import judge_model
from calibrant.operations.monitoring.inputs import Backlog
from calibrant.operations.monitoring.shadow import read_shadow_readings
from calibrant.operations.monitoring.snapshot import read_snapshot
from calibrant.operations.monitoring.stored_result import RESULT, Result, Stored, expiry, read_stored
from calibrant.schemas.health import HealthQuery
from calibrant.storage import registry, results
from calibrant.storage.database import Connection, Database

_log = logging.getLogger(__name__)

Write = Callable[[Callable[[Connection], None]], object]

# Work is counted in days of one stream, about 0.06 ms each. A count, unlike a clock, is the same on a busy
# machine, so whether a scrape is fresh does not depend on luck.
_WORK_OF_A_READ = 5000
_WORK_TO_SHOW_A_MODEL, _WORK_TO_START_A_STREAM = 20, 100
_SECONDS_AFTER_A_FAILED_WRITE = 10  # a reader does not wait for a locked database again and again


def read_results(database: Database, *, refresh: bool = True) -> dict[str, Result | None]:
    """Returns each model's result by its name, in order of creation, or None if it has none yet.

    As far as a fixed budget goes, it judges the models that have no result, and then those that have changed,
    oldest result first. The rest are left to the alert loop.
    """
    with database.unguarded().read() as connection:  # no result is of a request stored in part
        models, stored, now = registry.list_models(connection), read_stored(connection), times.now()
    found = {key: each.current(now) or each.result for key, each in stored.items()}
    budget = budget_after_showing(sum(each is not None for each in found.values()))
    oldest_first = sorted(models, key=lambda model: getattr(found[model.id], "judged_at", 0))
    write = _until_locked(database)
    for model in oldest_first if refresh else ():
        result = found[model.id]
        # What a model costs is known only once it has been judged.
        if result is stored[model.id].result and (result.work if result else 1) <= budget:
            found[model.id] = result = _refreshed_or_failed(database, model, stored[model.id], write)
            if result is None:
                del found[model.id]
            budget = max(budget - (result.work if result else 0), 0)
    return {model.name: found[model.id] for model in models if model.id in found}


def _until_locked(database: Database) -> Write:
    """A scrape matters most while writers are stuck, so it goes on without storing its results."""
    is_free = True

    def write(work: Callable[[Connection], None]) -> None:
        nonlocal is_free
        is_free = is_free and database.write_if_free(work)

    return write


def budget_after_showing(models: int) -> int:
    """Returns the work that is left for judging. It is never 0, so that every read makes some headway."""
    return max(_WORK_OF_A_READ - _WORK_TO_SHOW_A_MODEL * models, 1)


def work_of(snapshot: Snapshot) -> int:
    streams = 2 + len(snapshot.segments) + len(snapshot.model.class_names)  # all traffic takes twice the work
    return streams * (_WORK_TO_START_A_STREAM + len(set(snapshot.days.starts.tolist())))


def refresh_result(database: Database, model: Model, max_age: int = 0, write: Write | None = None) -> Result:
    """Returns the model's current result, or the stored one if that is younger than `max_age`."""
    backlog, stored, now = Backlog(), None, times.now()
    try:
        with database.read() as connection:
            model = registry.get_model(connection, model.name)
            stored, now = read_stored(connection, model.id)[model.id], times.now()
            registry.get_version(connection, model.id, model.active_version)  # damage counts as no change
            if current := stored.current(now):
                return current
            if (last := stored.result) and last.health and 0 <= now - last.judged_at < max_age:
                return last
            snapshot, alarms = read_snapshot(connection, model, HealthQuery(), now), stored.segment_alarms()
            health = judge_model(connection, snapshot, HealthQuery(), alarms, backlog)
            shadow = read_shadow_readings(connection, model)
    except Exception as error:
        if stored and (isinstance(error, Unloadable) or not isinstance(error, Unavailable)):
            # Otherwise scrapes would show the last verdict.
            _store(database, model, Result(stored.state, now, now), write)
        raise
    result = Result(stored.state, now, expiry(snapshot, health), work_of(snapshot), health, shadow, alarms)
    backlog.store(database)
    _store(database, model, result, write)
    return result


def _refreshed_or_failed(database: Database, model: Model, stored: Stored, write: Write) -> Result | None:
    """One model's failure must not silence the alerts of the rest."""
    try:
        return refresh_result(database, model, write=write)
    except Unloadable:
        pass  # the log has said why, when the version was refused
    except Unavailable:
        raise
    except NotFound:
        return None  # deleted a moment ago
    except Exception:
        _log.exception("Cannot compute the health of %s.", model.name)
    return Result(stored.state, times.now(), times.now())


def _store(database: Database, model: Model, result: Result, write: Write | None) -> None:
    failure = database.write_failure
    if failure is None or time.monotonic() - failure.at > _SECONDS_AFTER_A_FAILED_WRITE:
        row = (model.id, result.state, result.judged_at, RESULT.dump_json(result).decode())
        with suppress(Unavailable, NotFound):  # the caller has its answer, whether or not this works
            (write or database.write)(lambda connection: results.put(connection, *row))
