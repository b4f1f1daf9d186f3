"""Streams whose labels come late or never, as a server would hold them on each successive day."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from calibrant.domain.tally import DELAYS_SHAPE, MAX_DELAY_DAYS, TALLY_SHAPE, Feed, Series, State
from calibrant.domain.times import DAY
from tests.support.scenarios import FLAGGED, START

# The share of one class's labels that is in by the start of `today`, by day of prediction, or day and cell.
Schedule = Callable[[np.ndarray, int], np.ndarray]


def after(days, early=0.0, share=1.0):
    """`share` of the labels come in the end: `early` of those overnight, and the rest after `days`."""
    return lambda day, today: share * np.where(today - day > days, 1.0, early)


def gradually(mean_days, share=1.0):
    return lambda day, today: -share * np.expm1(-(today - day) / mean_days)


def evenly_within(days):
    return lambda day, today: np.minimum((today - day) / days, 1.0)


def in_files(every, schedule):
    return lambda day, today: np.where(day < (sent := today // every * every), schedule(day, sent), 0.0)


def until(last_day, schedule):
    return lambda day, today: np.where(day < (sent := min(today, last_day)), schedule(day, sent), 0.0)


def by_side(unflagged, flagged):
    return lambda day, today: np.where(FLAGGED, flagged(day, today)[:, None], unflagged(day, today)[:, None])


OVERNIGHT = after(0)
NEVER = after(0, share=0.0)


@dataclass(frozen=True)
class Labelling:
    name: str
    positives: Schedule
    negatives: Schedule

    def mornings(self, rng, draw):
        """Yields the time, the days and the feed at each midnight. The days are changed in place."""
        length = len(draw.cases)
        day = np.arange(length)
        series = Series(
            START + DAY * day, np.zeros((length, *TALLY_SHAPE)), np.zeros((length, *DELAYS_SHAPE))
        )
        draw.add(series, State.UNLABELLED, draw.cases)
        waiting = np.array([draw.cases - draw.positives, draw.positives]).astype(int)
        share_in = np.zeros(waiting.shape)
        reports = np.zeros(length, int)
        for today in range(1, length + 1):
            for label, schedule in enumerate((self.negatives, self.positives)):
                share, before = schedule(day[:today], today).reshape(today, -1), share_in[label, :today]
                due = np.flatnonzero((share > before).any(axis=1))
                chance = np.minimum((share - before)[due] / np.maximum(1 - before[due], 1e-12), 1)
                arrived = rng.binomial(waiting[label, due], chance)
                waiting[label, due] -= arrived
                share_in[label, :today] = share
                draw.add(series, State.UNLABELLED, -arrived, due)
                draw.add(series, State.POSITIVE if label else State.NEGATIVE, arrived, due)
                series.delays[due, label, np.minimum(today - 1 - due, MAX_DELAY_DAYS)] += arrived.sum(axis=1)
                reports[today - 1] += arrived.sum()
            as_of, sent = START + today * DAY, np.flatnonzero(reports)
            feed = Feed(series.starts[sent], reports[sent], 0 * sent, series.starts[sent] + DAY - 1)
            yield as_of, series.between(None, as_of), feed


EARLY_POSITIVES = Labelling("Nightly, negatives after 30 days, 5% of them early", OVERNIGHT, after(30, 0.05))
SLOW_POSITIVES = Labelling(
    "Negatives overnight, positives after 30 days on average, 90% in all",
    gradually(30, 0.9),
    after(0, share=0.9),
)
LATE_LABELS = (
    Labelling("A weekly file with all labels", in_files(7, OVERNIGHT), in_files(7, OVERNIGHT)),
    Labelling("A weekly file, negatives after 21 days", in_files(7, OVERNIGHT), in_files(7, after(21))),
    EARLY_POSITIVES,
    Labelling("Negatives first, positives after 30 days", after(30), OVERNIGHT),
    Labelling("Mean delays of 3 days (positives) and 20 (negatives)", gradually(3), gradually(20)),
    Labelling("Negatives after 60 days, 10% of them early", OVERNIGHT, after(60, 0.1)),
    Labelling("Negatives after 90 days, half of them early", OVERNIGHT, after(90, 0.5)),
    Labelling("A random half, overnight", after(0, share=0.5), after(0, share=0.5)),
    Labelling("A random half, its positives after 14 days", after(14, share=0.5), after(0, share=0.5)),
    SLOW_POSITIVES,
)
