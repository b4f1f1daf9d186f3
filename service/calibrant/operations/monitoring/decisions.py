"""Reading what a rule or a threshold does to a window's cases, and what was at stake."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from calibrant.analysis.decisions import among_flagged, among_flagged_at, cell_holding, cut_at
from calibrant.analysis.figures import LABELLED
from calibrant.analysis.health.assessment import assess_model
from calibrant.analysis.health.lineage import Versions
from calibrant.analysis.health.snapshot import Snapshot
from calibrant.analysis.stakes import count_actions, report_holdout, report_money
from calibrant.analysis.windows import Sums, Window
from calibrant.domain.cells import EDGES
from calibrant.domain.decision import Action
from calibrant.domain.estimator import Unloadable
from calibrant.domain.tally import Tally, slots_as_read
from calibrant.domain.version import Version
from calibrant.operations.monitoring.capacity import days_covered
from calibrant.operations.monitoring.snapshot import open_snapshot
from calibrant.operations.monitoring.windows import among_kept_cases, find_window, labelled_in, read_sums
from calibrant.schemas.reliability import AmongFlagged
from calibrant.schemas.stakes import StakeFigures
from calibrant.schemas.windows import WindowQuery
from calibrant.stats.estimates import Decided
from calibrant.storage import cases, labelled, registry, score_range
from calibrant.storage.database import Connection, Database

# Health is polled, so it reads no more rows than this to divide the cell that the threshold lies in.
_MOST_ROWS = 200_000


def read_decided(connection: Connection, snapshot: Snapshot, window: Window, sums: Sums) -> Decided:
    """Returns exactly what the version's rule does. Rows are read only if some were served with another."""
    version, others = snapshot.version, _served_otherwise(snapshot, window, sums)
    if snapshot.class_name is not None:  # a case's own decision is about its top class, whichever that is
        return read_cut(connection, window, sums, version.threshold)
    others = tuple(number for number in others if not _decides_alike(connection, snapshot, number))
    if not others:
        return sums.as_served
    if version.rule.has_one_threshold:
        return read_cut(connection, window, sums, version.threshold)
    own = tuple(number for number in window.selection.versions or () if number not in others)
    decided = np.array(read_sums(connection, _of_versions(window, own)).as_served)
    for action, part in _decide_again(connection, _of_versions(window, others), version):
        decided[:, action] += np.sum(part.as_served, axis=1)
    return Decided(*decided)


def window_to_decide(
    connection: Connection, snapshot: Snapshot, window: Window, *, reads_cases: bool
) -> Window:
    """Removed cases cannot be decided again, so their days are left out where they would have to be."""
    kept = among_kept_cases(snapshot, window)
    if kept is window or reads_cases or snapshot.class_name is not None:
        return kept
    others = _served_otherwise(snapshot, window, read_sums(connection, window))
    return window if all(_decides_alike(connection, snapshot, number) for number in others) else kept


def _of_versions(window: Window, versions: Versions) -> Window:
    return replace(window, selection=replace(window.selection, versions=versions))


def _served_otherwise(snapshot: Snapshot, window: Window, sums: Sums) -> Versions:
    """Returns the window's versions whose decisions may differ from those of the snapshot's."""
    version, selection, lineage = snapshot.version, window.selection, snapshot.lineage
    is_plain = version.rule.has_one_threshold and sums.stakes is None
    return tuple(
        number
        for number, (first, end) in lineage.served.items()
        if number in (selection.versions or ())
        and number != version.number
        and not (is_plain and lineage.summaries[number].threshold == version.threshold)
        and selection.overlaps(first, end)
    )


def _decides_alike(connection: Connection, snapshot: Snapshot, number: int) -> bool:
    """Only its document tells whether a version with the same threshold has the same rule."""
    if snapshot.lineage.summaries[number].threshold != snapshot.version.threshold:
        return False
    try:
        return registry.get_version(connection, snapshot.model.id, number).choice == snapshot.version.choice
    except Unloadable:
        return False


def _decide_again(connection: Connection, window: Window, version: Version) -> Iterator[tuple[Action, Sums]]:
    """Yields the sums of each action, chunk by chunk. A case with no amount has the typical thresholds."""
    for part, selection in window.parts():
        for chunk in cases.scan_cases(connection, selection, window.first):
            assert chunk.stakes is not None
            actions = version.choice.actions(chunk.probability, chunk.stakes.amount)
            for action in map(Action, np.unique(actions)):
                slots, values = (each.ravel() for each in chunk.take(actions == action).all_summands())
                tally = Tally.from_slots(slots_as_read(selection.flagged_are_treated)[slots], values)
                yield action, window.read_tallies([(part, tally)])


def read_cut(connection: Connection, window: Window, sums: Sums, threshold: float) -> Decided:
    """Returns exactly what one threshold for all cases does."""
    cell = cell_holding(threshold)
    if not sums.values[cell].any():
        return cut_at(sums, cell)
    in_cell = window.read_tallies(
        (part, score_range.sum_from(connection, selection, threshold, cell, window.first))
        for part, selection in window.parts()
    )
    return cut_at(sums, cell, in_cell)


def read_among_flagged(
    connection: Connection, snapshot: Snapshot, window: Window, sums: Sums
) -> AmongFlagged:
    """Sets the flagged cases' labels against their probabilities, in bounded time."""
    is_recut = snapshot.version.rule.has_one_threshold and _served_otherwise(snapshot, window, sums)
    if not is_recut and snapshot.class_name is None:
        return among_flagged(sums.as_served)
    cell = cell_holding(threshold := snapshot.version.threshold)
    limit = _MOST_ROWS if sums.values[cell][:, LABELLED].any() else 0
    rows = labelled.read_newest(connection, labelled_in(window), limit, (EDGES[cell], EDGES[cell + 1]))
    return among_flagged_at(sums, threshold, *rows)


def read_stakes(connection: Connection, snapshot: Snapshot, window: Window, sums: Sums) -> StakeFigures:
    """A shadow lets no case through, so it has no hold-out of its own. A class has no stakes of its own."""
    if snapshot.class_name is not None:
        return StakeFigures()
    holdout = None
    if snapshot.policy.holdout and min(window.selection.versions or (0,)) >= 0:
        holdout = report_holdout(snapshot, sums, days_covered(connection, window.selection))
    return StakeFigures(actions=count_actions(sums), money=report_money(sums), holdout=holdout)


def explain_holdout(database: Database, model: str) -> str | None:
    """Says what the policy's hold-out costs, and how soon it catches a change. Returns None if it is off."""
    query = WindowQuery(model=model)
    with open_snapshot(database, query) as (connection, snapshot):
        window = find_window(connection, snapshot, assess_model(snapshot).versions, query)
        holdout = read_stakes(connection, snapshot, window, read_sums(connection, window)).holdout
    return None if holdout is None else holdout.summary
