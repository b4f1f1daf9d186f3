"""Which of a model's inputs have been broken, and when, from their daily summaries.

Serving pays nothing for the summaries. A day whose count of cases in the rollups differs from that in its
summary is summarised again: by a server in the background, by the commands that change cases, and by any
reader that finds it behind. So back-dated and erased cases need no bookkeeping.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

from calibrant.analysis.explain.input_breaks import NOT_KEPT, SCORE_ONLY, Inputs, find_breaks
from calibrant.analysis.explain.input_days import count_cases
from calibrant.analysis.health.snapshot import Snapshot
from calibrant.domain.estimator import Unloadable
from calibrant.domain.inputs import InputDay
from calibrant.domain.model import Model
from calibrant.domain.selection import Selection
from calibrant.domain.times import DAY
from calibrant.domain.version import Version
from calibrant.errors import NotFound, Unavailable
from calibrant.operations.monitoring.input_days import DayReader, SummarisedDay
from calibrant.storage import input_days, registry, version_history
from calibrant.storage.database import Connection, Database
from calibrant.storage.input_days import Watched

# A reader takes a summary that lacks no more than this share of its day's cases, so that on a busy server
# health reads no cases at all.
_MAY_LACK = 0.02
_DAYS_WORTH_KEEPING = 3  # a reader that had to summarise this many stores them for the next


@dataclass
class Backlog:
    """Collects the days that a reader had to summarise, to store them once its transaction is over."""

    days: dict[tuple[Watched, int], SummarisedDay] = field(default_factory=dict)

    def store(self, database: Database) -> None:
        if len(self.days) >= _DAYS_WORTH_KEEPING:
            with suppress(Unavailable, NotFound):  # the reader has its answer, whether or not this works
                database.write(partial(_put, days=self.days))


def read_inputs(database: Database, model: Model, version: Version) -> Inputs:
    """The breaks in the inputs of this version's estimator, up to its very latest case."""
    summarise_inputs(database, model, version)
    with database.read() as connection:
        days = input_days.read_days(connection, Watched(model.id, version.scores_of))
    return _inputs_of(model, version, days, None)


def inputs_at(connection: Connection, snapshot: Snapshot, backlog: Backlog | None = None) -> Inputs:
    """The breaks in the inputs of the snapshot's version, as they were known at its moment. It only reads."""
    model, version, today = snapshot.model, snapshot.version, snapshot.today
    if version.estimator is None:
        return Inputs(unwatched=SCORE_ONLY)
    summaries, watched = snapshot.lineage.summaries.values(), Watched(model.id, version.scores_of)
    numbers = tuple(each.number for each in summaries if each.scores_of == version.scores_of)
    traffic = Selection(model.id, numbers)
    latest = version_history.read_rollups(connection, traffic.during(today, today + DAY), DAY)
    counts = count_cases(snapshot.days, numbers) | count_cases(latest, numbers)
    stored = input_days.read_days(connection, watched)
    days = {day: each for day, each in stored.items() if day in counts or day < snapshot.since}
    # The decisions that a break moves cannot be counted without the estimator, whose fault has its own alarm.
    with suppress(Unloadable):
        for day, summarised in _catch_up(connection, traffic, version, counts, days, _MAY_LACK):
            days[day] = summarised.found
            if backlog is not None:
                backlog.days[watched, day] = summarised
    return _inputs_of(model, version, days, snapshot.now if snapshot.is_past else None)


def summarise_inputs(
    database: Database, model: Model, version: Version, most_days: int | None = None
) -> bool:
    """Brings the stored summaries of this version's estimator up to date. Returns whether it got through."""
    if version.estimator is None:
        return True
    watched = Watched(model.id, version.scores_of)
    with database.read() as connection:
        summaries = registry.list_versions(connection, model.id)
        numbers = tuple(each.number for each in summaries if each.scores_of == version.scores_of)
        traffic = Selection(model.id, numbers)
        counts = count_cases(version_history.read_rollups(connection, traffic, DAY), numbers)
        stored = input_days.read_days(connection, watched)
        days = {day: each for day, each in stored.items() if day in counts}
        fresh = dict(islice(_catch_up(connection, traffic, version, counts, days, 0.0), most_days))

    def store(connection: Connection) -> None:
        input_days.drop_days(connection, watched, sorted(stored.keys() - counts.keys()))
        _put(connection, {(watched, day): each for day, each in fresh.items()})

    if fresh or len(days) < len(stored):
        database.write(store)
    return len(fresh) != most_days


def summarise_all_inputs(database: Database, model: Model, most_days: int | None = None) -> bool:
    """As `summarise_inputs`, for each of the model's estimators that has scored cases and can be loaded."""
    with database.read() as connection:
        served = version_history.days_served(connection, Selection(model.id))
        firsts = {
            each.scores_of for each in registry.list_versions(connection, model.id) if each.number in served
        }
    finished = True
    for number in sorted(firsts, reverse=True):
        with suppress(Unloadable):
            with database.read() as connection:
                version = registry.get_version(connection, model.id, number)
            finished &= summarise_inputs(database, model, version, most_days)
    return finished


def _inputs_of(model: Model, version: Version, days: Mapping[int, InputDay], as_of: int | None) -> Inputs:
    if version.estimator is None:
        return Inputs(unwatched=SCORE_ONLY)
    breaks = find_breaks(days, as_of)
    if as_of is None and not model.policy.store_features:  # nothing could show that a break has been mended
        return Inputs(
            tuple(replace(each, mended_at=each.mended_at or each.until) for each in breaks), NOT_KEPT
        )
    latest = max((day for day in days if as_of is None or day < as_of), default=None)
    return Inputs(breaks, None if latest is None or days[latest].with_features else NOT_KEPT)


def _catch_up(
    connection: Connection,
    traffic: Selection,
    version: Version,
    counts: Mapping[int, int],
    stored: Mapping[int, InputDay],
    may_lack: float,
) -> Iterator[tuple[int, SummarisedDay]]:
    """Summarises, oldest first, each day that is behind or that follows a change in the open breaks."""
    assert version.estimator is not None
    reader, watched = (
        DayReader(connection, traffic, version.estimator),
        Watched(traffic.model_id, version.scores_of),
    )
    latest: SummarisedDay | None = None  # of the day before, if it was summarised just now
    yesterday = max((day for day in stored if day < min(counts, default=day)), default=None)
    follows_change = False
    for day, count in sorted(counts.items()):
        old = stored.get(day)
        if old and not follows_change and 0 <= count - old.cases <= may_lack * count:
            latest, yesterday = None, day
            continue
        before = latest.summaries if latest else None
        if latest is None and yesterday is not None:
            before = input_days.read_summaries(connection, watched, yesterday)
        latest = reader.summarise(day, count, before, old)
        if latest is None and old and old.with_features:  # pruned since
            latest = SummarisedDay(
                replace(old, cases=count), input_days.read_summaries(connection, watched, day)
            )
        latest = latest or SummarisedDay(InputDay(count, 0), before)
        follows_change = _open(latest.found) != _open(old)
        yield day, latest


def _open(day: InputDay | None) -> set[tuple[str, str, int]]:
    sightings = day.sightings if day else ()
    return {(each.feature, each.symptom, each.since) for each in sightings if each.mended_at is None}


def _put(connection: Connection, days: Mapping[tuple[Watched, int], SummarisedDay]) -> None:
    for (watched, day), summarised in days.items():
        input_days.put_day(connection, watched, day, *summarised)
