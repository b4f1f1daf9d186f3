"""Living through a history day by day, with the sums and the decisions that a server would have had."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from calibrant.analysis.tracking.history import ServedDays, first_day_read
from calibrant.analysis.tracking.review import Pause, Review, Situation, review_labels
from calibrant.analysis.tracking.step import next_step
from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.correction import Correction
from calibrant.domain.inputs import Break
from calibrant.domain.model import Policy
from calibrant.domain.reference import FittedRanking, Reference
from calibrant.domain.tally import DELAYS_SHAPE, TALLY_SHAPE, Cases, Feed, Series, State
from calibrant.domain.times import DAY
from calibrant.stats.drift.counts import Counts
from calibrant.stats.drift.feed import find_stale
from calibrant.stats.drift.maturity import find_maturity
from calibrant.stats.drift.reference import fit_reference
from calibrant.stats.drift.separation import auc_of_cells
from calibrant.stats.tracking import DailyLabels, Filters

NEVER = np.iinfo(np.int64).max
_OPENING_CLASS = 100  # labels of each class that fix the ranking of scores whose fit is unknown


@dataclass(frozen=True)
class PastCases:
    """Predictions in time order, with the probabilities of the fitted model and what became of them."""

    times: Ints
    probability: Floats
    state: Ints
    known_at: Ints  # when the state became known; NEVER for a case without a label
    decision: Bools  # the one that was really made, since labels may depend on it


@dataclass(frozen=True)
class Start:
    """What is known of the fitted model. Without a reference, the first cases stand in for its fit rows."""

    policy: Policy = field(default_factory=Policy)
    reference: Reference | None = None
    ranking: FittedRanking | None = None
    mature_until: int = NEVER  # the labels of later predictions are still coming, and judge no strategy
    breaks: Sequence[Break] = ()  # in the estimator's inputs


class Look(NamedTuple):
    """A midnight, and what was served from then until the next."""

    at: int
    rows: slice
    correction: Correction | None
    pause: Pause | None
    labels: DailyLabels


def replay(cases: PastCases, start: Start) -> Iterator[Look]:
    """Yields a look for each day from the first prediction to the last."""
    rollups, filters = _Rollups(cases), Filters()
    correction: Correction | None = None
    reference = start.reference or _opening_reference(cases)
    ranking = start.ranking
    for midnight in range(int(rollups.starts[0]), int(rollups.starts[-1]) + 1, DAY):
        served, feed = rollups.as_of(midnight)
        sides = Counts.by_side(served.days, None)
        maturity = find_maturity(sides, served.days, reference, start.policy, midnight, feed)
        is_stale = find_stale(feed, served.days, start.policy, midnight) is not None
        breaks = [each for each in start.breaks if each.noticed_at < midnight]
        broken = [each.feature for each in breaks if each.mended_at is None or each.mended_at >= midnight]
        spans = [each.span for each in breaks]
        review = review_labels(
            Situation(midnight, start.policy, served, maturity, reference, ranking, is_stale, broken, spans)
        )
        if start.reference is None and ranking is None:
            ranking = _opening_ranking(review)
        if step := next_step(review, correction, midnight, filters):
            correction = step.correction
        yield Look(midnight, rollups.serve(midnight, correction), correction, review.pause, review.labels)


def _opening_reference(cases: PastCases) -> Reference:
    """Describes the first day's probabilities, and uses no label: it takes the probabilities for true."""
    first = cases.probability[: cases.times.searchsorted((cases.times[0] // DAY + 1) * DAY)]
    labels = np.repeat([True, False], len(first))
    reference = fit_reference(np.tile(first, 2), labels, weights=np.append(first, 1 - first))
    # One day's spread is no standard for later days, so only labels may show a fall in the ranking.
    return Reference(reference.base_rate, len(first), 1.0, reference.centre, 0.0, calibrated=False)


def _opening_ranking(review: Review) -> FittedRanking | None:
    positives = review.labels.positives.sum(axis=0)
    negatives = review.labels.labelled.sum(axis=0) - positives
    classes = float(positives.sum()), float(negatives.sum())
    auc = auc_of_cells(positives, negatives)
    return None if auc is None or min(classes) < _OPENING_CLASS else FittedRanking(auc, classes)


class _Rollups:
    """The daily sums and the feed as a server keeps them, brought forward one midnight at a time."""

    def __init__(self, cases: PastCases) -> None:
        self._cases, self._served = cases, cases.probability.copy()
        self.starts, self._day = np.unique(cases.times // DAY * DAY, return_inverse=True)
        self._corrections: list[Correction] = []
        self._sums = np.zeros((len(self.starts), *TALLY_SHAPE))
        self._delays = np.zeros((len(self.starts), *DELAYS_SHAPE))
        # No label is read before its own day is over, since only finished days are.
        self._read_at = np.maximum(cases.known_at, self.starts[self._day] + DAY)
        self._by_arrival = self._read_at.argsort(kind="stable")
        self._arrivals, self._arrived = self._read_at[self._by_arrival], 0
        self._feed: dict[int, tuple[int, int]] = {}

    def serve(self, midnight: int, correction: Correction | None) -> slice:
        rows = slice(*self._cases.times.searchsorted([midnight, midnight + DAY]).tolist())
        if rows.stop > rows.start:
            if correction:
                self._served[rows] = correction(self._cases.probability[rows])
            self._corrections.append(correction or Correction())
            self._add(np.arange(rows.start, rows.stop), 1, labelled=False)
        return rows

    def as_of(self, midnight: int) -> tuple[ServedDays, Feed]:
        end = int(self._arrivals.searchsorted(midnight, side="right"))
        new, self._arrived = self._by_arrival[self._arrived : end], end
        if len(new):
            self._add(new, -1, labelled=False)
            self._add(new, 1, labelled=True)
            self._note_arrivals(self._cases.known_at[new[self._cases.state[new] != State.TREATED]])
        count = len(self._corrections)
        read = slice(self.starts.searchsorted(first_day_read(int(self.starts[max(count - 1, 0)]))), count)
        days = Series(self.starts[read], self._sums[read], self._delays[read])
        feed = np.array([(day, *each) for day, each in sorted(self._feed.items())], np.int64).reshape(-1, 3)
        arrivals, matched, newest = feed.T
        return ServedDays(days, self._corrections[read]), Feed(arrivals, matched, 0 * matched, newest)

    def _add(self, rows: Ints, sign: int, *, labelled: bool) -> None:
        cases = self._cases
        times = cases.times[rows]
        state = cases.state[rows] if labelled else np.full(len(rows), State.UNLABELLED)
        delays = (cases.known_at[rows] - times) // DAY if labelled else 0 * times
        change = Series.from_cases(Cases(times, self._served[rows], cases.decision[rows], state, delays), DAY)
        days = self.starts.searchsorted(change.starts)
        self._sums[days] += sign * change.sums
        self._delays[days] += sign * change.delays

    def _note_arrivals(self, times: Ints) -> None:
        for day in np.unique(times // DAY).tolist():
            of_day = times[times // DAY == day]
            count, newest = self._feed.get(day * DAY, (0, 0))
            self._feed[day * DAY] = count + len(of_day), max(newest, int(of_day.max()))
