"""From the window that was asked for to the predictions in it, and their sums as the policy reads them."""

from dataclasses import replace

import numpy as np

from calibrant.analysis.figures import LABELLED
from calibrant.analysis.health.lineage import Versions
from calibrant.analysis.windows import (
    DEFAULT_WINDOW,
    Part,
    Sums,
    Window,
    check_window,
    earlier,
    positive_duration,
)
from calibrant.domain.selection import ALL_TRAFFIC
from calibrant.domain.tally import TALLY_SHAPE, Sum
from calibrant.domain.times import DAY, HOUR, to_micros
from calibrant.operations.monitoring.subject import Subject
from calibrant.schemas.windows import WindowQuery
from calibrant.stats.drift.counts import apply_policy
from calibrant.stats.drift.maturity import outside
from calibrant.storage import windows
from calibrant.storage.database import Connection
from calibrant.storage.labelled import Labelled, nth_newest


def read_sums(connection: Connection, window: Window) -> Sums:
    stored = np.zeros((len(Part), *TALLY_SHAPE))
    for part, selection in window.parts():
        stored[part] += windows.read_tally(connection, selection, window.first).sums
    return window.read_as(stored)


def labelled_in(window: Window) -> Labelled:
    """Returns the description of the rows whose labels count in the window."""
    return Labelled(
        window.mature, window.policy, not window.provisional, window.first, window.incomplete, window.counted
    )


def find_window(subject: Subject, versions: Versions, query: WindowQuery) -> Window:
    check_window(query)
    everything = subject.select(versions).during(None, subject.stated_as_of)
    maturity = subject.maturity
    window = Window(
        everything,
        subject.cutoff,
        maturity.incomplete,
        False,
        subject.policy,
        subject.now,
        counted=maturity.counted,
    )
    newest = _newest_labelled(subject, versions, window)
    if newest is None:
        window = replace(window, cutoff=None, incomplete=(), provisional=True, counted=(True, True))
        newest = _newest_labelled(subject, versions, window)

    if query.since is not None or query.until is not None:
        since, until = (None if time is None else to_micros(time) for time in (query.since, query.until))
        return window.during(since, earlier(until, everything.until))
    if query.last is not None:
        if newest is None:
            return window
        # Bounded above, so that a retired version's rows are found without passing those of later ones.
        first = nth_newest(subject.connection, labelled_in(window.during(None, newest + 1)), query.last)
        return window if first is None else replace(window.during(first[0], everything.until), first=first)
    if newest is None:
        newest = windows.newest_prediction(subject.connection, everything)
    length = DEFAULT_WINDOW if query.window is None else positive_duration(query.window, "window")
    return window.during((subject.now if newest is None else newest + 1) - length, everything.until)


def _newest_labelled(subject: Subject, versions: Versions, window: Window) -> int | None:
    """Rollups name the bucket to look in, so that no unlabelled backlog is passed row by row."""
    by_segment = subject.segment != ALL_TRAFFIC
    record = subject.segment_record(versions, subject.segment) if by_segment else subject.record(versions)
    totals = apply_policy(record.totals, subject.policy, mature=not window.provisional)
    has_labels = totals[:, np.array(window.counted)][:, :, LABELLED, Sum.COUNT].any(axis=(1, 2))
    starts: list[int] = record.starts[has_labels & outside(record.starts, window.incomplete)].tolist()
    buckets = [(start, start + (DAY if by_segment or start < subject.today else HOUR)) for start in starts]
    top = window.mature.until
    for since, until in reversed([*buckets, (subject.as_of, None)]):
        if top is None or since < top:
            found = nth_newest(subject.connection, labelled_in(window.during(since, earlier(until, top))), 1)
            if found is not None:
                return found[0]
    return None
