"""Finding the window that was asked for, and reading its sums."""

from dataclasses import replace

from calibrant.analysis.health.lineage import Versions
from calibrant.analysis.health.snapshot import Record, Snapshot
from calibrant.analysis.windows import DEFAULT_WINDOW, Sums, Window, check_window, earlier, positive_duration
from calibrant.domain.selection import ALL_TRAFFIC, Selection
from calibrant.domain.times import DAY, HOUR, to_micros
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
    return None
