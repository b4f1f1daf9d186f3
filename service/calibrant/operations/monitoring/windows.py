"""Finding the window that was asked for, and reading its sums."""

from dataclasses import replace

from calibrant.analysis.health.lineage import Versions
from calibrant.analysis.health.snapshot import Record, Snapshot
from calibrant.analysis.windows import DEFAULT_WINDOW, Sums, Window, check_window, earlier, positive_duration
from calibrant.domain.selection import ALL_TRAFFIC, Selection
from calibrant.domain.times import DAY, HOUR, ceil_to, floor_to, to_micros
from calibrant.schemas.windows import WindowQuery
from calibrant.storage import labelled, windows
from calibrant.storage.database import Connection


def labelled_in(window: Window) -> labelled.Labelled:
    """Returns the description of the rows whose labels count in the window."""
    return labelled.Labelled(
        window.mature, window.policy, not window.provisional, window.first, window.incomplete, window.counted
    )


def read_sums(connection: Connection, window: Window) -> Sums:
    return window.read_tallies(
        (part, windows.read_tally(connection, selection, window.first)) for part, selection in window.parts()
    )


def find_window(connection: Connection, snapshot: Snapshot, versions: Versions, query: WindowQuery) -> Window:
    """A window ends at the newest label that counts. While none is mature, all count provisionally."""
    check_window(query)
    window, removed_until = _as_asked(connection, snapshot, versions, query), snapshot.model.removed_until
    if removed_until is None:
        return window
    if query.last is not None:
        return window if window.first else among_kept_cases(snapshot, window)
    # Part of a day is added up from its cases, so removed days count whole.
    since, until = window.selection.since, window.selection.until
    if since is not None and since < removed_until:
        since = floor_to(since, DAY)
    if until is not None and until < removed_until:
        until = ceil_to(until, DAY)
    return window.during(since, until)


def among_kept_cases(snapshot: Snapshot, window: Window) -> Window:
    """Leaves out the days whose cases have been removed, for a report that rollups alone cannot give."""
    since, removed_until = window.selection.since, snapshot.model.removed_until
    if removed_until is None or window.first or (since is not None and since >= removed_until):
        return window
    return window.during(min(removed_until, window.until), window.selection.until)


def _as_asked(connection: Connection, snapshot: Snapshot, versions: Versions, query: WindowQuery) -> Window:
    segment, maturity, now = snapshot.segment, snapshot.maturity_of(snapshot.segment), snapshot.now
    number, end = segment.number if segment else ALL_TRAFFIC, now if snapshot.is_past else None
    everything, record = (
        Selection(snapshot.model.id, snapshot.lineage.stored_as(versions), number, until=end),
        snapshot.record(versions, segment),
    )
    cutoff = maturity.cutoff if maturity.cutoff < snapshot.as_of else None
    window = Window(
        everything, cutoff, maturity.incomplete, False, snapshot.policy, now, counted=maturity.counted
    )
    if (newest := _newest_labelled(connection, snapshot, record, window)) is None:
        window = Window(everything, None, (), True, snapshot.policy, now)
        newest = _newest_labelled(connection, snapshot, record, window)
    if (shadowing := snapshot.lineage.shadowing) and snapshot.lineage.shadows_other_scores():
        window = replace(window, shadowed=((shadowing.since, shadowing.until),))

    if query.since is not None or query.until is not None:
        since, until = (None if time is None else to_micros(time) for time in (query.since, query.until))
        return window.during(since, earlier(until, end))
    if query.last is not None:
        if newest is None:
            return window
        # Bounded above, so that a retired version's rows are found without passing those of later ones.
        first = labelled.nth_newest(connection, labelled_in(window.during(None, newest + 1)), query.last)
        return window if first is None else replace(window.during(first[0], end), first=first)
    if newest is None:
        newest = windows.newest_prediction(connection, everything)
    length = DEFAULT_WINDOW if query.window is None else positive_duration(query.window, "window")
    return window.during((now if newest is None else newest + 1) - length, end)


def _newest_labelled(
    connection: Connection, snapshot: Snapshot, record: Record, window: Window
) -> int | None:
    """Rollups name the bucket to look in, so that no unlabelled backlog is passed row by row."""
    starts, top = window.labelled_buckets(record.starts, record.totals), window.mature.until
    buckets = [
        (start, start + (DAY if snapshot.segment or start < snapshot.today else HOUR)) for start in starts
    ]
    for since, until in reversed([*buckets, (snapshot.as_of, None)]):
        rows = labelled_in(window.during(since, earlier(until, top))) if top is None or since < top else None
        if rows and (found := labelled.nth_newest(connection, rows, 1)):
            return found[0]
        if rows and until is not None and until <= (snapshot.model.removed_until or since):
            return min(until, top or until) - 1
    return None
