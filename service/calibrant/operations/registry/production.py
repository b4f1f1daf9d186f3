"""Stored predictions as arrays, read in short transactions and in bounded memory."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from calibrant.analysis.health.assessment import UsableLabels
from calibrant.analysis.traffic import Traffic, WeightedRows, strata_of
from calibrant.analysis.windows import Window
from calibrant.domain.arrays import Ints
from calibrant.domain.model import Model
from calibrant.domain.rows import ScoredRows, StoredRows
from calibrant.domain.selection import Selection, Spans
from calibrant.domain.tally import Sum
from calibrant.domain.times import DAY, HOUR, WEEK
from calibrant.domain.version import Version
from calibrant.operations.monitoring.capacity import days_covered, read_hours
from calibrant.operations.monitoring.windows import read_sums
from calibrant.stats.batches import LONGEST_BATCH, runs_of
from calibrant.stats.drift.maturity import outside
from calibrant.storage import registry, replay, windows
from calibrant.storage.database import Database
from calibrant.storage.labelled import Labelled

# Reading stops at the first of these once it has that many positives, which fix the odds to about 2%.
_ROWS, _POSITIVES, _MOST_ROWS = 500_000, 2_500, 2_000_000
_SCORES_A_ROW = 10  # with more classes, a row counts as several, so that memory stays bounded
# A cap is measured on the week that health judges it by, or for want of predictions on a longer stretch.
_RECENT = (WEEK, 30 * DAY, 365 * DAY)
_ENOUGH_PREDICTIONS = 1000


def sharing_scores(database: Database, model: Model, version: Version) -> tuple[int, ...]:
    """Returns the versions whose stored scores are this one's too."""
    with database.read() as connection:
        summaries = registry.list_versions(connection, model.id)
    return tuple(each.number for each in summaries if each.scores_of == version.scores_of)


def pages(database: Database, rows: Labelled | Selection, *, features: bool = False) -> Iterator[StoredRows]:
    """Yields rows newest first. It stops, though not inside a batch, once older rows would add little."""
    after, read, positives, stop = None, 0, 0, None
    selection = rows if isinstance(rows, Selection) else rows.selection
    while True:
        with database.read() as connection:
            page = replay.read_page(connection, rows, after, features=features)
        if page is None:
            return
        after = int(page.times[-1]), int(page.seqs[-1])
        read, positives = (
            read + max(len(page), page.scores.size // _SCORES_A_ROW),
            positives + int(page.labels.sum()),
        )
        if stop is None and read >= (_ROWS if positives >= _POSITIVES or rows is selection else _MOST_ROWS):
            stop = min(batch_start(database, selection, time) for time in (after[0], after[0] + 1))
        if stop is not None and after[0] < stop:
            yield page.take(page.times >= stop)
            return
        yield page


def batch_start(database: Database, selection: Selection, time: int) -> int:
    """Returns when the batch began that a cut at `time` would divide, or `time` if it would divide none."""
    around = selection.during(time - 2 * LONGEST_BATCH, time + 2 * LONGEST_BATCH)
    with database.read() as connection:
        before = windows.newest_prediction(connection, around.during(around.since, time))
        after = windows.oldest_prediction(connection, around.during(time, around.until))
        hours = read_hours(connection, around)
    if before is None or after is None:
        return time
    first, last = (ends[hours.searchsorted(before, "right") - 1] for ends in runs_of(hours))
    return int(first) if after < last + HOUR and last - first <= LONGEST_BATCH else time


def mature_labels(database: Database, model: Model, selection: Selection, usable: UsableLabels) -> Labelled:
    """Returns the selection's rows whose labels count, without a batch that is only partly mature."""
    until = batch_start(database, selection, usable.mature_until)
    mature = selection.during(
        selection.since, until if selection.until is None else min(until, selection.until)
    )
    return Labelled(mature, model.policy, skipping=usable.incomplete, counted=usable.counted)


def has_callers(database: Database, model: Model) -> bool:
    with database.read() as connection:
        return windows.newest_prediction(connection, Selection(model.id)) is not None


def recent_traffic(
    database: Database, model: Model, version: Version, skipping: Spans = ()
) -> Traffic | None:
    """`skipping` leaves out the predictions of some times, such as those of a broken input.

    Until the estimator has answered a case, those that it scored as the shadow stand in.
    """
    numbers = sharing_scores(database, model, version)
    everything = Selection(model.id, numbers)
    with database.read() as connection:
        newest = windows.newest_prediction(connection, everything)
        if as_shadow := newest is None:
            everything = Selection(model.id, tuple(-number for number in numbers))
            newest = windows.newest_prediction(connection, everything)
        for since, until in reversed(skipping):
            if newest is not None and since <= newest < until:
                newest = windows.newest_prediction(connection, everything.during(None, since))
        if newest is None:
            return None
        for length in _RECENT:
            recent = everything.during(newest + 1 - length, newest + 1)
            predictions = float(windows.read_tally(connection, recent).sums[..., Sum.COUNT].sum())
            if predictions >= _ENOUGH_PREDICTIONS:
                break
        days = days_covered(connection, recent) or 1.0
    found = (page.take(outside(page.times, skipping)) for page in pages(database, recent, features=as_shadow))
    if as_shadow:
        found = (
            replace(page, scores=page.shadow_scores, candidate_scores=page.shadow_scores) for page in found
        )
    rows = ScoredRows.join(found)
    return Traffic(rows, predictions / days) if len(rows) else None


def weighted(
    database: Database,
    source: Labelled,
    rows: StoredRows,
    *,
    same_scores: bool,
    rescore: Callable[[StoredRows], StoredRows] = lambda page: page,
) -> WeightedRows[StoredRows]:
    """Weights some of the rows of `source` to the traffic of their time, unless they are a fair sample of it.

    For a candidate with the `same_scores`, the active version's probabilities are a better guide to a cell
    without labels than its neighbours are, which may decide otherwise.
    """
    if not len(rows):
        return WeightedRows(rows)
    span, newest = _around(source.selection, rows.times), int(rows.times.max())
    window = Window(span, None, source.skipping, False, source.policy, newest, counted=source.counted)
    with database.read() as connection:
        sums = read_sums(connection, window)
    if (found := sums.weigh_rows(strata_of(rows), rows.holdout_weights, joining=not same_scores)) is None:
        return WeightedRows(rows)
    per_row, weights = found
    unchecked_cases = float(sums.mature_cases[weights.unchecked].sum())
    unchecked = ScoredRows.join(
        rescore(page.take(weights.unchecked.ravel()[strata_of(page)] & outside(page.times, source.skipping)))
        for page in (pages(database, span, features=not same_scores) if unchecked_cases else ())
    )
    return WeightedRows(rows, per_row, unchecked, unchecked_cases)


def _around(selection: Selection, times: Ints) -> Selection:
    """In a batch that is sorted by score, the cases without labels come before or after all the others."""
    since, until = int(times.min()) - LONGEST_BATCH, int(times.max()) + LONGEST_BATCH
    return selection.during(
        since if selection.since is None else max(since, selection.since),
        until if selection.until is None else min(until, selection.until),
    )
