"""Stored predictions as arrays, read in short transactions and in bounded memory."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from calibrant.analysis.health.judgement import UsableLabels
from calibrant.domain.arrays import Floats, Ints
from calibrant.domain.calibrator import Calibrator
from calibrant.domain.model import Model
from calibrant.domain.selection import Selection
from calibrant.domain.tally import Sum
from calibrant.domain.threshold import ThresholdRule
from calibrant.domain.times import DAY, HOUR, WEEK
from calibrant.domain.version import Version
from calibrant.errors import Conflict
from calibrant.operations.monitoring.capacity import days_covered, read_hours
from calibrant.stats.batches import LONGEST_BATCH, runs_of
from calibrant.stats.fingerprints import scrambled
from calibrant.stats.thresholds import Sweep, choose_threshold
from calibrant.stats.weights import stratum_of
from calibrant.storage import registry, replay, windows
from calibrant.storage.database import Database
from calibrant.storage.labelled import Labelled

# Reading stops at the first of these once it has that many positives, which fix the odds to about 2%.
_ROWS, _POSITIVES, _MOST_ROWS = 500_000, 2_500, 2_000_000
# A cap is measured on the week that health judges it by, or for want of predictions on a longer stretch.
_RECENT = (WEEK, 30 * DAY, 365 * DAY)
_ENOUGH_PREDICTIONS = 1000
_FEWEST_PREDICTIONS = 100  # with fewer, the fit rows are the better guide to a flag rate


@dataclass(frozen=True)
class Traffic:
    """Recent predictions, labelled or not."""

    scores: Floats
    a_day: float

    def sweep(self, calibrator: Calibrator) -> Sweep:
        """Only its flag rates mean anything."""
        return Sweep.of(calibrator(self.scores), np.zeros(len(self.scores), np.bool_))


def sharing_scores(database: Database, model: Model, version: Version) -> tuple[int, ...]:
    """The versions whose stored scores are this one's too."""
    with database.read() as connection:
        summaries = registry.list_versions(connection, model.id)
    return tuple(each.number for each in summaries if each.scores_of == version.scores_of)


def pages(database: Database, rows: Labelled | Selection, *, features: bool = False) -> Iterator[replay.Page]:
    """Newest first. It ends early, though not inside a batch, when older rows would add little but memory."""
    after, read, positives, stop = None, 0, 0, None
    selection = rows if isinstance(rows, Selection) else rows.selection
    while True:
        with database.read() as connection:
            page = replay.read_page(connection, rows, after, features=features)
        if page is None:
            return
        after, read, positives = page.end, read + len(page.seq), positives + sum(page.label)
        if stop is None and read >= (_ROWS if positives >= _POSITIVES or rows is selection else _MOST_ROWS):
            stop = min(batch_start(database, selection, time) for time in (after[0], after[0] + 1))
        if stop is not None and after[0] < stop:
            if page.predicted_at[0] >= stop:
                yield page.where(np.array(page.predicted_at) >= stop)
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


def strata_of(page: replay.Page) -> Ints:
    return stratum_of(np.array(page.probability), np.array(page.decision, np.bool_))


def draws_of(page: replay.Page) -> Ints:
    """An order for cases of one instant. That in which they came could be by label, as in a sorted file."""
    return scrambled(np.array(page.seq, np.int64))


def read_scores(database: Database, selection: Selection) -> Floats:
    return np.concatenate([np.empty(0), *(np.array(page.score) for page in pages(database, selection))])


def recent_traffic(database: Database, model: Model, version: Version) -> Traffic | None:
    everything = Selection(model.id, sharing_scores(database, model, version))
    with database.read() as connection:
        if (newest := windows.newest_prediction(connection, everything)) is None:
            return None
        for length in _RECENT:
            recent = everything.during(newest + 1 - length, newest + 1)
            predictions = float(windows.read_tally(connection, recent).sums[..., Sum.COUNT].sum())
            if predictions >= _ENOUGH_PREDICTIONS:
                break
        days = days_covered(connection, recent) or 1.0
    scores = read_scores(database, recent)
    return Traffic(scores, predictions / days) if len(scores) else None


def threshold_for(
    rule: ThresholdRule, calibrator: Calibrator, labelled: Sweep, traffic: Traffic | None
) -> float:
    """Caps are held on recent predictions, since the labelled rows may be older, or only the flagged ones."""
    caps = [] if rule.max_flag_rate is None else [rule.max_flag_rate]
    if rule.max_flags_per_day is not None:
        if traffic is None:
            raise Conflict(
                "`max_flags_per_day` is measured on recent predictions, and the active version has made "
                "none. Use `max_flag_rate` until it has.",
                code="no_predictions",
            )
        caps.append(rule.max_flags_per_day / traffic.a_day)
    measured = labelled
    if caps and traffic is not None and len(traffic.scores) >= _FEWEST_PREDICTIONS:
        measured = traffic.sweep(calibrator)
    return choose_threshold(rule, labelled, measured, min(caps, default=None))
