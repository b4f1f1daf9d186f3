"""Reading how a shadow version compares with the versions that answered."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from calibrant.analysis.shadow import Sample, disagreements, flag_table, report_comparison, weighted_sample
from calibrant.analysis.windows import Window, earlier
from calibrant.domain import times
from calibrant.domain.estimator import Unloadable
from calibrant.domain.model import Model
from calibrant.domain.selection import ALL_TRAFFIC, Selection
from calibrant.domain.times import DAY, HOUR, floor_to
from calibrant.errors import NotFound
from calibrant.operations.monitoring.snapshot import read_snapshot
from calibrant.operations.monitoring.windows import find_window, labelled_in, read_sums
from calibrant.schemas.shadow import MAX_COMPARED, ShadowComparison
from calibrant.schemas.windows import WindowQuery
from calibrant.stats.metrics import ratio
from calibrant.storage import registry, shadowed, version_history, windows
from calibrant.storage.database import Connection, Database

_LATEST_CASES = 1000


class ShadowReadings(NamedTuple):
    """What is cheap enough to read at every scrape."""

    version: int
    unscored_ratio: float | None  # of the newest cases
    disagreement_ratio: float | None  # of the last day's cases


def read_comparison(database: Database, query: WindowQuery) -> ShadowComparison:
    """Without a version, this reads the present shadow, or else the latest one."""
    with database.read() as connection:
        model = registry.get_model(connection, query.model)
        number = query.version or model.shadow_version or _latest_shadow(connection, model)
        snapshot = read_snapshot(connection, model, query.model_copy(update={"version": number}), times.now())
        shadowing, is_current = snapshot.lineage.shadowing, number == model.shadow_version
        if not (is_current or _has_shadowed(connection, model, number)):
            raise _no_shadow(model, f"Version {number} has scored no case as a shadow.")
        window = find_window(connection, snapshot, (-number,), query)
        scored = _narrowed(connection, window) or window.during(window.until, window.until)
        # A decision is about the top class, so no one class's stream has the shadow's.
        decided = replace(scored.selection, segment=max(scored.selection.segment, ALL_TRAFFIC))
        flags = flag_table(windows.read_tally(connection, decided, scored.first))
        answering = shadowed.versions_answering(connection, scored.selection, MAX_COMPARED)
        sample = _read_sample(connection, scored, answering)
        until = earlier(window.selection.until, shadowing.until if shadowing and not is_current else None)
        traffic = replace(window.selection, versions=None, segment=decided.segment, until=until)
        _, unscored = shadowed.count_attempts(connection, traffic, number, MAX_COMPARED, window.first)
        active = snapshot.lineage.foremost(set(answering)) if answering else model.active_version
        rule = registry.get_version(connection, model.id, active).rule
    return report_comparison(snapshot, window, answering, rule, sample, flags, unscored)


def comparison_for_page(database: Database, query: WindowQuery) -> ShadowComparison | None:
    """A page shows the present shadow, or the version that it is about if that one was a shadow."""
    with database.read() as connection:
        model = registry.get_model(connection, query.model)
        number = query.version or model.shadow_version
        if number is None or not (number == model.shadow_version or _has_shadowed(connection, model, number)):
            return None
    with suppress(Unloadable):  # a shadow that cannot be read must not hide the model
        return read_comparison(database, query)
    return None


def _has_shadowed(connection: Connection, model: Model, number: int) -> bool:
    return bool(version_history.days_served(connection, Selection(model.id, (-number,))))


def read_shadow_readings(connection: Connection, model: Model) -> ShadowReadings | None:
    if (number := model.shadow_version) is None:
        return None
    scored, unscored = shadowed.count_attempts(connection, Selection(model.id), number, _LATEST_CASES)
    lately = Selection(model.id, (-number,), since=floor_to(times.now() - DAY, HOUR))
    differing = disagreements(flag_table(windows.read_tally(connection, lately)))
    return ShadowReadings(number, ratio(unscored, scored + unscored), differing.share)


def _latest_shadow(connection: Connection, model: Model) -> int:
    shadows = Selection(model.id, tuple(range(-model.latest_version, 0)))
    if not (days := version_history.days_served(connection, shadows)):
        raise _no_shadow(model, "This model has no shadow version.")
    newest = {each: windows.newest_prediction(connection, Selection(model.id, (each,))) or 0 for each in days}
    return -max(newest, key=newest.__getitem__)


def _no_shadow(model: Model, cause: str) -> NotFound:
    return NotFound(f"{cause} Choose one with: calibrant shadow {model.name} VERSION", code="no_shadow")


def _narrowed(connection: Connection, window: Window) -> Window | None:
    """Cuts the window to the shadow's first and last case, or its rows would be sought among all others."""
    oldest = windows.oldest_prediction(connection, window.selection)
    newest = windows.newest_prediction(connection, window.selection)
    if oldest is None or newest is None:
        return None
    return replace(window, selection=window.selection.during(oldest, newest + 1))


def _read_sample(connection: Connection, window: Window, answering: list[int]) -> Sample:
    rows = shadowed.read_labelled(connection, labelled_in(window), MAX_COMPARED)
    if len(rows) == MAX_COMPARED:
        window = window.during(int(rows.times.min()), window.selection.until)
    answered = replace(window, selection=replace(window.selection, versions=tuple(answering)))
    return weighted_sample(rows, read_sums(connection, answered))
