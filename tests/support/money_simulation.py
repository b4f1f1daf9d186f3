"""Cases with log-normal amounts, summed as rollups sum them."""

import numpy as np
from scipy.special import expit, logit

from calibrant.analysis.decisions import Pricing
from calibrant.analysis.stakes import report_money
from calibrant.analysis.windows import Part, Window
from calibrant.domain.cells import CELLS, cell_of
from calibrant.domain.selection import Selection
from calibrant.domain.stakes import Stake, Stakes
from calibrant.domain.tally import Cases, State, Tally, slots_as_read
from calibrant.domain.threshold import ThresholdRule
from calibrant.stats.money import Losses
from tests.support.holdout_simulation import BASE_RATE, SHARE, WITH_HOLDOUT
from tests.support.scenarios import SCORE_SD, START, population

RULE = ThresholdRule(fp_cost=20, fn_cost=0, fn_cost_per_amount=1)


def draw(rng, cases, spread, large_odds=1.0):
    """Scores, amounts and true probabilities. The largest tenth has `large_odds`; the rest make up for it."""
    scores = expit(rng.normal(population(BASE_RATE).mean_logit, SCORE_SD, cases))
    sizes = rng.normal(size=cases)
    factor = np.where(sizes > 1.2816, large_odds, 1 - (large_odds**0.85 - 1) / 9)
    return scores, np.exp(4 + spread * sizes), expit(logit(scores) + np.log(factor))


def warned_days(rng, days, per_day, spread, large_odds=1.0):
    """For each day, whether the last 30 or the last 120 are wrong by money."""
    scores, amounts, truth = draw(rng, days * per_day, spread, large_odds)
    state = State.NEGATIVE + (rng.random(len(truth)) < truth)
    places = (np.arange(days).repeat(per_day) * CELLS + cell_of(scores)) * len(State) + state
    ones = np.ones(len(scores))
    summands = (ones, scores, ones, ones, amounts, amounts * scores, amounts**2)
    daily = np.stack([np.bincount(places, each, days * CELLS * len(State)) for each in summands], axis=-1)
    running = np.insert(daily.reshape(days, CELLS, len(State), len(Stake)).cumsum(axis=0), 0, 0, axis=0)
    return [
        any(Losses.of(running[day] - running[max(day - span, 0)]).is_wrong(1.2, 1) for span in (30, 120))
        for day in range(1, days + 1)
    ]


def intervals_hold(rng, cases, spread):
    """Whether those of the loss and the cost do, when a rule by amount blocks all but a hold-out."""
    scores, amounts, truth = draw(rng, cases, spread)
    flagged = scores * amounts >= (1 - scores) * RULE.fp_cost
    held_out = flagged & (rng.random(cases) < SHARE)
    state = np.where(flagged & ~held_out, State.TREATED, State.NEGATIVE + (rng.random(cases) < truth))
    stakes = Stakes(flagged.astype(int), amounts, np.where(flagged, held_out / SHARE, np.nan))
    slots, values = Cases(0 * state, scores, flagged, state, 0 * state, stakes).all_summands()
    tally = Tally.from_slots(slots_as_read(False)[slots.ravel()], values.ravel())
    sums = Window(Selection(1), None, (), False, WITH_HOLDOUT, START).read_tallies([(Part.COUNTED, tally)])
    cost = np.where(flagged, (1 - truth) * RULE.fp_cost, truth * amounts).mean()
    found = report_money(sums).labelled.interval, Pricing(sums, RULE).realised(sums.as_served).cost_interval
    return [
        lowest <= true <= highest
        for true, (lowest, highest) in zip((truth @ amounts, cost), found, strict=True)
    ]
