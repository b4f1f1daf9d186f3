"""A team that blocks what is flagged, but for a random hold-out. Sums are drawn, so no database is needed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, logit, ndtri

from calibrant.analysis.decisions import Pricing
from calibrant.analysis.windows import Part, Window
from calibrant.domain.cells import CELLS, cell_of
from calibrant.domain.decision import Action
from calibrant.domain.model import Policy
from calibrant.domain.selection import Selection
from calibrant.domain.stakes import STAKES_SHAPE, Arm
from calibrant.domain.tally import DELAYS_SHAPE, TALLY_SHAPE, Series, State, Sum, Tally
from calibrant.domain.threshold import ThresholdRule
from calibrant.domain.times import DAY
from calibrant.stats.drift.assessment import assess
from calibrant.stats.drift.flagged import days_to_detect
from tests.support.scenarios import SCORE_SD, START, population

PER_DAY, BASE_RATE, SHARE = 10_000, 0.03, 0.05
WITH_HOLDOUT = Policy(holdout=SHARE)
_QUANTILES = ndtri((np.arange(200_000) + 0.5) / 200_000)


@dataclass(frozen=True)
class Blocking:
    flag_rate: float

    @cached_property
    def threshold(self):
        return expit(population(BASE_RATE).mean_logit + SCORE_SD * ndtri(1 - self.flag_rate))

    @cached_property
    def rule(self):
        return ThresholdRule(fp_cost=1, fn_cost=(1 - self.threshold) / self.threshold)

    @cached_property
    def strata(self):
        """The share of traffic and the mean score, by cell and side."""
        scores = expit(population(BASE_RATE).mean_logit + SCORE_SD * _QUANTILES)
        stratum = 2 * cell_of(scores) + (scores >= self.threshold)
        cases, sums = (np.bincount(stratum, each, 2 * CELLS).reshape(CELLS, 2) for each in (None, scores))
        return cases / len(scores), sums / np.maximum(cases, 1)

    def true_rates(self, odds):
        """`odds` multiplies those of the flagged cases alone."""
        return expit(logit(self.strata[1]) + np.log([1, odds]))

    def truth(self, odds):
        """The base rate, recall and cost per case."""
        shares = self.strata[0]
        missed, caught = (shares * self.true_rates(odds)).sum(axis=0)
        cost = shares[:, 1].sum() - caught + self.rule.fn_cost * missed
        return np.array([missed + caught, caught / (missed + caught), cost])

    def draw(self, rng, days, odds=1.0, share=SHARE):
        """Each day's sums. With a share of 0, no flagged case has a label."""
        shares, scores = self.strata
        cases = rng.multinomial(PER_DAY, shares.ravel(), days).reshape(days, CELLS, 2)
        labelled = rng.binomial(cases, [1, share])
        positives = rng.binomial(labelled, self.true_rates(odds))
        counts = np.stack([0 * cases, labelled - positives, positives, cases - labelled], axis=-1)
        sums = np.zeros((days, *TALLY_SHAPE))
        sums[..., Sum.COUNT], sums[..., Sum.PROBABILITY] = counts, counts * scores[..., None]
        return sums

    def tally(self, rng, days, odds=1.0, share=SHARE):
        sums, stakes = self.draw(rng, days, odds, share).sum(axis=0), np.zeros(STAKES_SHAPE)
        if share:
            flagged, arms = (
                sums[:, 1][..., [Sum.COUNT, Sum.PROBABILITY, Sum.COUNT]],
                stakes[:, :, Action.FLAG],
            )
            arms[:, Arm.BLOCKED, State.TREATED, :3] = flagged[:, State.TREATED]
            arms[:, Arm.HELD_OUT, : State.TREATED, :3] = flagged[:, : State.TREATED]
            arms[:, Arm.WEIGHTED, :, :3] = arms[:, Arm.HELD_OUT, :, :3] / [share, share, share**2]
        return Tally(sums, np.zeros(DELAYS_SHAPE), stakes)

    def estimates(self, rng, stretches):
        """Of a window made of (days, odds, share): each figure of `truth`, and the ends of its interval."""
        window = Window(Selection(1), None, (), False, WITH_HOLDOUT, START)
        sums = window.read_tallies((Part.COUNTED, self.tally(rng, *each)) for each in stretches)
        rate, errors = sums.base_rate(None), Pricing(sums, self.rule).realised(sums.as_served)
        return [
            (rate.observed, *rate.interval),
            (errors.recall, *errors.recall_interval),
            (errors.cost_per_case, *errors.cost_interval),
        ]

    def coverage(self, rng, runs, stretches):
        """For each figure: how often its interval holds the truth, its widest side and its relative bias."""
        found, lowest, highest = np.array([self.estimates(rng, stretches) for _ in range(runs)]).T
        positives = [days * self.truth(odds)[0] for days, odds, _ in stretches]
        truths = np.array([self.truth(odds) for _, odds, _ in stretches])
        truth = np.average(truths, axis=0, weights=[days for days, *_ in stretches])[:, None]
        truth[1] = np.average(truths[:, 1], weights=positives)
        holds = ((lowest <= truth) & (truth <= highest)).mean(axis=1)
        widest = (np.maximum(found - lowest, highest - found) / found).max(axis=1)
        return holds, widest, (found / truth).mean(axis=1) - 1

    def alarm_days(self, rng, calm_days, doubled_days, *, policy=WITH_HOLDOUT):
        """The days on which `drift` was raised, where 1 is the first with doubled odds among the flagged."""
        sums = np.concatenate([self.draw(rng, calm_days), self.draw(rng, doubled_days, 2.0)])
        days = Series(START + DAY * np.arange(len(sums)), sums, np.zeros((len(sums), *DELAYS_SHAPE)))
        reference = population(BASE_RATE).reference(rng)
        drift = assess(days, None, reference, policy, START + DAY * len(sums)).drift
        return [(episode.start - START) // DAY + 1 - calm_days for episode in drift.episodes]

    def delays(self, rng, runs, days=60, **options):
        """After two calm months. A false alarm during those counts as a miss."""
        firsts = np.array([min(self.alarm_days(rng, 60, days, **options), default=0) for _ in range(runs)])
        return np.where(firsts > 0, firsts, np.inf)

    def quiet_years(self, rng, runs):
        return np.mean([not self.alarm_days(rng, 365, 0) for _ in range(runs)])

    def stated_delay(self, rng):
        shares, scores = self.strata
        labels = PER_DAY * SHARE * shares[:, 1]
        fits = [population(BASE_RATE).reference(rng) for _ in range(9)]
        return int(np.median([days_to_detect(labels, labels * scores[:, 1], fit, 1.2) for fit in fits]))
