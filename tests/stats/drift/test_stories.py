"""Two teams, each with the policy that the manual advises, polled as time passes."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from calibrant.domain.model import Policy
from calibrant.domain.tally import State
from calibrant.domain.times import DAY
from calibrant.stats.drift.assessment import assess
from calibrant.stats.drift.feed import find_stale
from calibrant.stats.drift.reference import ServingPeriod
from tests.support.labelling import NEVER, Labelling, after, evenly_within, until
from tests.support.scenarios import FLAGGED, Scenario, odds_times, population
from tests.support.simulated_series import day, stretches

CHANGE, END = 150, 270


def with_flagged_treated(days):
    """The days as storage reads them under that policy."""
    sums = days.sums.copy()
    sums[:, :, 1] = 0
    sums[:, :, 1, State.TREATED] = days.sums[:, :, 1].sum(axis=2)
    return replace(days, sums=sums)


@dataclass(frozen=True)
class Team:
    base_rate: float
    per_batch: int
    days_apart: int
    days_a_version: int
    labelling: Labelling
    policy: Policy

    def statuses(self, odds=1, feed_ends=END):
        def batches(factor, days):
            batch = Scenario("", odds_times(factor), per_day=self.per_batch)
            return [(batch, 1), (Scenario("", per_day=0), self.days_apart - 1)] * (days // self.days_apart)

        draw = stretches(self.base_rate, *batches(1, CHANGE), *batches(odds, END - CHANGE))
        if self.policy.flagged_are_treated:
            draw = replace(draw, positives=draw.positives * ~FLAGGED)  # a blocked payment is never disputed
        rng = np.random.default_rng(1)
        fits = [population(self.base_rate).reference(rng) for _ in range(4)]
        pool = [
            ServingPeriod(fits[number % 4], day(first), day(first + self.days_a_version))
            for number, first in enumerate(range(0, END, self.days_a_version))
        ]
        labelling = Labelling(
            "", *(until(feed_ends, s) for s in (self.labelling.positives, self.labelling.negatives))
        )
        statuses = {}
        for now, days, feed in labelling.mornings(rng, draw):
            if len(days) % 5 == 0:
                days = with_flagged_treated(days) if self.policy.flagged_are_treated else days
                found = assess(days, None, fits[0], self.policy, now, feed=feed, pool=pool)
                stale = find_stale(feed, days, self.policy, now)
                statuses[len(days)] = (
                    "drift" if found.drift.alarmed else "stale" if stale else found.shortfall or "ok"
                )
        return statuses


FRAUD = Team(
    base_rate=0.003,
    per_batch=5000,
    days_apart=1,
    days_a_version=7,
    labelling=Labelling("", evenly_within(90), NEVER),
    policy=Policy(label_maturity=90 * DAY, missing_label="negative", flagged_are_treated=True),
)
CHURN = Team(
    base_rate=0.1,
    per_batch=5000,
    days_apart=30,
    days_a_version=END,
    labelling=Labelling("", after(30, share=0.97), after(30, share=0.97)),
    policy=Policy(label_maturity=30 * DAY),
)
each_team = pytest.mark.parametrize("team", [FRAUD, CHURN], ids=["fraud", "churn"])


def from_day(first, statuses):
    return {status for today, status in statuses.items() if today >= first}


@each_team
def test_a_calibrated_model_is_neither_drifting_nor_stale(team):
    statuses = team.statuses()
    assert not from_day(0, statuses) & {"drift", "stale"}
    assert from_day(95, statuses) == {"ok"}


@pytest.mark.parametrize(("team", "within"), [(FRAUD, 70), (CHURN, 35)], ids=["fraud", "churn"])
def test_tripled_odds_are_drift(team, within):
    statuses = team.statuses(odds=3)
    assert statuses[CHANGE] == "ok"
    assert from_day(CHANGE + within, statuses) == {"drift"}


@pytest.mark.parametrize(("team", "within"), [(FRAUD, 10), (CHURN, 35)], ids=["fraud", "churn"])
def test_a_dead_feed_is_stale_and_never_drift(team, within):
    statuses = team.statuses(feed_ends=CHANGE)
    assert "drift" not in statuses.values()
    assert from_day(CHANGE + within, statuses) == {"stale"}


def test_the_fraud_team_is_told_what_is_missing_before_it_states_a_policy():
    statuses = replace(FRAUD, policy=Policy(flagged_are_treated=True)).statuses()
    assert from_day(10, statuses) == {"one_class_reported"}
