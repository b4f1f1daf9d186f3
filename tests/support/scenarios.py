"""Simulated models, and the ways in which their outcomes go right or wrong.

Cases are drawn a cell at a time, each with its cell's mean score, so a million a day cost no more than 500.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.optimize import brentq
from scipy.signal import lfilter
from scipy.special import expit, logit

from calibrant.domain.cells import CELLS, EDGES, cell_of
from calibrant.domain.tally import DELAYS_SHAPE, TALLY_SHAPE, Series, State, Sum
from calibrant.domain.times import DAY
from calibrant.stats.drift.counts import Counts
from calibrant.stats.drift.reference import fit_reference

START = 20_000 * DAY
SCORE_SD = 1.5
FIT_POSITIVES = 400
FLAG_FROM = 0.1  # the threshold when a miss costs nine times a false alarm
FLAGGED = EDGES[:-1] >= FLAG_FROM

_GRID = np.linspace(-6, 6, 4001)
_DENSITY = np.exp(-(_GRID**2) / 2) / np.exp(-(_GRID**2) / 2).sum()


@dataclass(frozen=True)
class Population:
    """Scores whose logits are normal. `shares` and `scores` are by cell."""

    mean_logit: float
    shares: np.ndarray
    scores: np.ndarray

    @property
    def centre(self):
        variance = self.shares * self.scores * (1 - self.scores)
        return variance @ logit(self.scores) / variance.sum()

    def fit_rows(self, rng):
        """Probabilities and labels of a calibrator's fit rows."""
        rows = round(FIT_POSITIVES / (self.shares @ self.scores))
        probability = expit(rng.normal(self.mean_logit, SCORE_SD, rows))
        return probability, rng.random(rows) < probability

    def reference(self, rng):
        """Of fit rows without times, so the overdispersion factor starts with no knowledge."""
        return fit_reference(*self.fit_rows(rng))


@cache
def population(base_rate):
    mean_logit = brentq(lambda mean: _DENSITY @ expit(mean + SCORE_SD * _GRID) - base_rate, -15, 15)
    scores = expit(mean_logit + SCORE_SD * _GRID)
    cell = cell_of(scores)
    shares, sums = np.bincount(cell, _DENSITY, CELLS), np.bincount(cell, _DENSITY * scores, CELLS)
    means = np.divide(sums, shares, out=(EDGES[:-1] + EDGES[1:]) / 2, where=shares > 0)
    return Population(mean_logit, shares, means)


def odds_times(factor):
    return lambda model: np.full(CELLS, np.log(factor))


NO_ERROR = odds_times(1)


def slope(factor):
    return lambda model: (factor - 1) * (logit(model.scores) - model.centre)


def thirty_delivers_eleven(model):
    """Only the cell of scores from 0.267 to 0.333 is wrong."""
    return np.where(np.arange(CELLS) == cell_of(0.3), logit(0.11) - logit(0.3), 0.0)


@dataclass(frozen=True)
class Scenario:
    name: str
    error: Callable[[Population], np.ndarray] = NO_ERROR  # true minus stated log-odds, by cell
    ramp_days: int = 0  # over which the error grows to its full size
    mix_factor: float = 1.0  # on the odds of the base rate; the scores follow it, so they stay true
    shock_sd: float = 0.0  # of each day's own error in log-odds
    shock_memory: float = 0.0  # the share of a day's shock that is left the next day
    weekend_factor: float = 1.0  # on the weekdays' odds; the week as a whole stays right
    per_day: int = 500
    days_apart: int = 1  # of the batches

    def draw(self, rng, base_rate, days, onset, per_day_buckets=1):
        """Cases, the sum of their scores and positives, each (buckets, cells). `onset` is in days."""
        before = population(base_rate)
        after = population(expit(logit(base_rate) + np.log(self.mix_factor)))
        ends = np.arange(1, days * per_day_buckets + 1)[:, None] / per_day_buckets
        changed = np.clip((ends - onset) * per_day_buckets, 0, 1)  # the share of a bucket after the onset
        shares, scores = (
            np.where(changed > 0, getattr(after, name), getattr(before, name))
            for name in ("shares", "scores")
        )
        size = np.clip((ends - onset) / self.ramp_days, 0, 1) if self.ramp_days else 1.0
        shocks = np.repeat(self._shocks(rng, before, days)[:, None], per_day_buckets, axis=0)
        steady = logit(scores) + shocks
        true_rate = (1 - changed) * expit(steady) + changed * expit(steady + size * self.error(before))
        is_scored = (np.ceil(ends) - 1) % self.days_apart == 0
        cases = rng.poisson(shares * self.per_day / per_day_buckets * is_scored)
        return Draw(cases.astype(float), cases * scores, rng.binomial(cases, true_rate).astype(float))

    def _shocks(self, rng, model, days):
        fresh = rng.normal(0, self.shock_sd, days)
        fresh[1:] *= np.sqrt(1 - self.shock_memory**2)
        shocks = lfilter([1], [1, -self.shock_memory], fresh)
        if self.weekend_factor == 1:
            return shocks
        week = np.log(self.weekend_factor) * (np.arange(7) >= 5)

        def weekly_error(shift):
            return (expit(logit(model.scores) + (week + shift)[:, None]) - model.scores).sum(0) @ model.shares

        # A model may start on any weekday.
        return shocks + (week + brentq(weekly_error, -5, 5))[(np.arange(days) + rng.integers(7)) % 7]


@dataclass(frozen=True)
class Customers:
    """The same customers are scored again and again for leaving within `horizon` days.

    Each has a steady daily hazard, and one who leaves is replaced by a like one the next day.
    """

    name: str
    customers: int
    days_apart: int = 1
    staggered: bool = False  # each customer has a day of their own, rather than one batch for all
    scored_share: float = 1.0  # the chance that a customer who is due is scored
    horizon: int = 30
    odds: float = 1.0  # of leaving within the horizon, once the hazard has changed at the onset

    @property
    def per_day(self):
        return self.customers

    def draw(self, rng, base_rate, days, onset):
        model = population(base_rate)
        seats = rng.multinomial(self.customers, model.shares)
        cell, day, previous = self._departures(rng, model, seats, days + self.horizon, onset)
        # A departure labels its customer's rows of the last `horizon` days.
        scored_on = day[:, None] - np.arange(self.horizon)
        turn = rng.integers(self.days_apart, size=(len(day), 1)) * self.staggered
        is_theirs = (scored_on > previous[:, None]) & (scored_on < days)

        def by_day_and_cell(rows):
            return np.bincount((scored_on * CELLS + cell[:, None])[rows], None, days * CELLS).reshape(
                days, -1
            )

        leaving = by_day_and_cell(is_theirs & (scored_on % self.days_apart == turn))
        if self.staggered:
            staying = rng.binomial(seats - by_day_and_cell(is_theirs), 1 / self.days_apart)
        else:
            staying = seats * (np.arange(days)[:, None] % self.days_apart == 0) - leaving
        positives, negatives = (rng.binomial(each, self.scored_share) for each in (leaving, staying))
        cases = (positives + negatives).astype(float)
        return Draw(cases, cases * model.scores, positives.astype(float))

    def _departures(self, rng, model, seats, days, onset):
        """The cell and the day of each, and the day on which that customer's forerunner left."""
        cells = np.repeat(np.arange(CELLS), seats)
        before, after = (
            -np.log1p(-expit(logit(model.scores) + shift)) / self.horizon for shift in (0, np.log(self.odds))
        )
        found, previous = [], np.full(len(cells), -1)
        while len(cells):
            start, wait = previous + 1, rng.exponential(size=len(cells))
            early = np.minimum(wait / before[cells], np.maximum(onset - start, 0))
            day = np.minimum(start + early + (wait - early * before[cells]) / after[cells], days).astype(int)
            found.append(np.array([cells, day, previous])[:, day < days])
            cells, previous = found[-1][:2]
        return np.concatenate(found, axis=1)


@dataclass(frozen=True)
class Draw:
    """Fully labelled buckets from START on."""

    cases: np.ndarray
    expected: np.ndarray
    positives: np.ndarray

    def in_days(self, per_day_buckets):
        columns = (self.cases, self.expected, self.positives)
        return Draw(*(column.reshape(-1, per_day_buckets, CELLS).sum(axis=1) for column in columns))

    def counts(self, span=DAY):
        """What the detector reads from `series`, without the cost of building that."""
        return Counts(
            starts=START + span * np.arange(len(self.cases)),
            labelled=self.cases,
            labelled_sum=self.expected,
            positives=self.positives,
            untreated=self.cases,
            untreated_sum=self.expected,
            flagged=self.cases * FLAGGED,
            predictions=self.cases,
            predictions_sum=self.expected,
        )

    def series(self, span=DAY):
        buckets = len(self.cases)
        series = Series(
            START + span * np.arange(buckets),
            np.zeros((buckets, *TALLY_SHAPE)),
            np.zeros((buckets, *DELAYS_SHAPE)),
        )
        for state, count in ((State.POSITIVE, self.positives), (State.NEGATIVE, self.cases - self.positives)):
            self.add(series, state, count)
        return series

    def add(self, series, state, count, buckets=slice(None)):
        """Adds `count` (buckets, cells) of these buckets' cases to `series` in the given state."""
        score = self.expected[buckets] / np.maximum(self.cases[buckets], 1)
        for decision, cells in enumerate((~FLAGGED, FLAGGED)):
            series.sums[buckets, :, decision, state, Sum.COUNT] += count * cells
            series.sums[buckets, :, decision, state, Sum.PROBABILITY] += count * cells * score


def to_draw(series):
    """The labelled cases of a series."""
    counts = Counts.of(series, None)
    return Draw(counts.labelled, counts.labelled_sum, counts.positives)


PERFECT = Scenario("Perfect")
DOUBLED = Scenario("Odds x2", odds_times(2))
STEADY = (
    PERFECT,
    Scenario("Odds x1.1", odds_times(1.1)),
    Scenario("Mix shift, odds of the base rate x2", mix_factor=2),
    Scenario("Daily shocks, sd 0.2", shock_sd=0.2),
    Scenario("Daily shocks, sd 0.2, 10,000 a day", shock_sd=0.2, per_day=10_000),
    Scenario("Daily shocks, sd 0.2, 100,000 a day", shock_sd=0.2, per_day=100_000),
    Scenario("Daily shocks, sd 0.2, a million a day", shock_sd=0.2, per_day=1_000_000),
    Scenario("Shocks and weekend odds x2, 10,000 a day", shock_sd=0.2, weekend_factor=2, per_day=10_000),
    Scenario("Shocks and weekend odds x2, 100,000 a day", shock_sd=0.2, weekend_factor=2, per_day=100_000),
    Scenario("Monthly batches of 20,000, shocks of sd 0.2", shock_sd=0.2, per_day=20_000, days_apart=30),
    Customers("500 customers, daily", 500),
    Customers("2,000 customers, daily", 2000),
    Customers("20,000 customers, daily", 20_000),
    Customers("500 customers, weekly", 500, days_apart=7),
    Customers("2,000 customers, weekly", 2000, days_apart=7),
    Customers("2,000 customers, weekly, a seventh each day", 2000, days_apart=7, staggered=True),
    Customers("2,000 customers, on three days in ten", 2000, scored_share=0.3),
    Scenario("Wander, sd 0.2", shock_sd=0.2, shock_memory=0.8),
    Scenario("Wander, sd 0.2, 10,000 a day", shock_sd=0.2, shock_memory=0.8, per_day=10_000),
)
DRIFTING = (
    Scenario("Odds x1.5", odds_times(1.5)),
    DOUBLED,
    Scenario("Odds x0.5", odds_times(0.5)),
    Scenario("Slope 0.7", slope(0.7)),
    Scenario("0.30 delivers 0.11", thirty_delivers_eleven),
    Scenario("Ramp to x2 over 60 days", odds_times(2), ramp_days=60),
)
