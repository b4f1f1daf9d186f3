"""Simulated models of many classes, as the streams that the detector reads: the top class, then each."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from calibrant.domain.cells import CELLS, cell_of
from calibrant.domain.model import Policy
from calibrant.domain.times import DAY
from calibrant.stats.drift.calibration import CalibrationTest
from calibrant.stats.drift.evidence import Schedule
from calibrant.stats.drift.reference import fit_reference
from calibrant.stats.drift.streams import TOP_CLASS_SHARERS, class_sharers, worst_first
from tests.support.polling import daily_alarms
from tests.support.scenarios import FIT_POSITIVES, START, Draw

_POOL = 50_000  # score vectors, from which the cases are drawn


@dataclass(frozen=True)
class ManyClasses:
    """Logits are normal. `skew` makes later classes rarer, and `kinship` ties them in confusable pairs."""

    name: str
    classes: int = 10
    spread: float = 3.0
    skew: float = 0.0
    kinship: float = 0.0
    per_day: int = 500

    @cached_property
    def pool(self):
        rng = np.random.default_rng(0)
        pairs = rng.normal(0, self.kinship, (_POOL, self.classes // 2)).repeat(2, axis=1)
        logits = rng.normal(0, self.spread, pairs.shape) + pairs - np.linspace(0, self.skew, self.classes)
        return softmax(logits, axis=1)

    @property
    def sharers(self):
        return [TOP_CLASS_SHARERS] + [class_sharers(self.classes)] * self.classes

    def references(self, rng):
        rows = self.pool[rng.integers(_POOL, size=FIT_POSITIVES * self.classes)]
        return [fit_reference(*stream) for stream in _streams(rows, _labels(rng, rows))]

    def draw(self, rng, days, *, odds=1.0, onset=0.0, shock_sd=0.0):
        """From `onset` on, `odds` multiplies each class's. Each day's shock moves every class on its own."""
        times = np.arange(days * self.per_day) / self.per_day
        rows, day = self.pool[rng.integers(_POOL, size=len(times))], times.astype(int)
        truth = rows * np.exp(rng.normal(0, shock_sd, (days, self.classes)))[day]
        truth[times >= onset] *= odds
        draws = []
        for probability, labels in _streams(rows, _labels(rng, truth)):
            places = day * CELLS + cell_of(probability)
            sums = (np.bincount(places, each, days * CELLS) for each in (None, probability, labels))
            draws.append(Draw(*(each.reshape(days, CELLS).astype(float) for each in sums)))
        return draws

    def alarms(self, draws, references):
        """(streams, days): whether each day's labels leave the stream at its alarm line."""
        return np.array([daily_alarms(*each) for each in zip(draws, references, self.sharers, strict=True)])

    def named(self, draws, references, days):
        """The class that health names after so many days, or None for the top class's confidence."""
        drifts = []
        for draw, reference, sharers in zip(draws, references, self.sharers, strict=True):
            schedule, counts = Schedule(START + days * DAY, segments=sharers), draw.counts()
            test = CalibrationTest(schedule, reference, Policy().tolerance)
            drifts.append(test.judge(counts.take(slice(days)), counts.take(slice(0))))
        first = worst_first(drifts)[0]
        return first - 1 if first else None

    def doubled(self, index):
        return np.where(np.arange(self.classes) == index, 2.0, 1.0)


def _labels(rng, weights):
    running = weights.cumsum(axis=1)
    return (running < rng.random((len(weights), 1)) * running[:, -1:]).sum(axis=1)


def _streams(rows, labels):
    yield rows.max(axis=1), rows.argmax(axis=1) == labels
    for index, column in enumerate(np.ascontiguousarray(rows.T)):
        yield column, labels == index


EVEN = ManyClasses("Ten even classes")
SKEWED = ManyClasses("Ten uneven classes", skew=7)
PAIRED = ManyClasses("Five confusable pairs", spread=2, kinship=12)
