"""Simulated series for the drift detector's tests."""

from functools import cache

import numpy as np

from calibrant.domain.model import Policy
from calibrant.domain.tally import Cases, Series, State
from calibrant.domain.times import DAY
from calibrant.stats.drift.assessment import assess
from tests.support.scenarios import PERFECT, START, Draw, population

DEFAULT = Policy()


@cache
def reference_at(base_rate):
    return population(base_rate).reference(np.random.default_rng(0))


def day(number):
    return START + number * DAY


def stretches(base_rate, *parts, seed=0):
    """One draw from (scenario, days) parts, each in full force from its first day."""
    rng = np.random.default_rng(seed)
    draws = [scenario.draw(rng, base_rate, days, 0) for scenario, days in parts]
    columns = ("cases", "expected", "positives")
    return Draw(*(np.concatenate([getattr(draw, name) for draw in draws]) for name in columns))


def steady(base_rate, days, seed=0):
    return stretches(base_rate, (PERFECT, days), seed=seed)


def assess_draw(draw, base_rate, policy=DEFAULT, **options):
    return assess(draw.series(), None, reference_at(base_rate), policy, day(len(draw.cases)), **options)


def series_of(times, probability, labels, *, state=None, decision=None, span=DAY):
    state = np.where(labels, State.POSITIVE, State.NEGATIVE) if state is None else state
    decision = probability >= 0.5 if decision is None else decision
    return Series.from_cases(Cases(times, probability, decision, state, np.zeros(len(times), int)), span)
