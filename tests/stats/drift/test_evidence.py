import itertools
import math

import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import binom

from calibrant.domain.cells import CELLS, MID_LOGITS, cell_of
from calibrant.domain.model import Policy
from calibrant.domain.reference import Reference
from calibrant.domain.times import DAY, HOUR
from calibrant.stats.drift.assessment import assess
from calibrant.stats.drift.bets import bet_weights, portfolio_gains
from calibrant.stats.drift.evidence import Schedule, accumulate
from calibrant.stats.drift.reference import cell_band
from tests.support.polling import daily_alarms, hourly_evidence
from tests.support.scenarios import DOUBLED, START, Draw, Scenario, odds_times
from tests.support.simulated_series import day, reference_at, series_of

FIT = Reference(base_rate=0.2, rows=2000, weight=250.0, centre=-1.1, spread=400.0)


def documented_bets():
    """(stakes by cell, weight, penalty, lowest cell), written out from docs/method.md."""
    bets = []
    for stake, share in ((0.1, 0.1), (0.25, 0.2), (0.5, 0.5), (1, 0.2)):
        bets += [([sign * stake] * CELLS, 0.65 * share / 2, 0, 0) for sign in (1, -1)]
    for slope, share in ((-0.3, 0.45), (-0.6, 0.25), (0.3, 0.2), (0.6, 0.1)):
        errors = [slope * (x - FIT.centre) for x in MID_LOGITS]
        bets.append(([math.copysign(min(max(abs(e) - 0.2, 0), 2), e) for e in errors], 0.2 * share, 0.005, 0))
    reach_of_fit = 2.5 * math.sqrt(FIT.spread / FIT.weight)
    shares = [1 if abs(x - FIT.centre) <= reach_of_fit else 0.1 for x in MID_LOGITS]
    for (stake, reach), sign, centre in itertools.product(((1, 0), (0.5, 2)), (1, -1), range(CELLS)):
        stakes = [sign * stake * (abs(cell - centre) <= reach) for cell in range(CELLS)]
        bets.append((stakes, 0.15 * shares[centre] / sum(shares) / 4, 0.005, max(centre - reach, 0)))
    return bets


def documented_evidence(times, probability, labels, flagged, buckets):
    """The recursion over every bucket, empty or not, from rows. Too few days to measure overdispersion."""
    bets, cells = documented_bets(), cell_of(probability)
    wealth = [0.0] * len(bets)
    for start, span in buckets:
        inside = (times >= start) & (times < start + span)
        first_flagged = cells[flagged & (times < start + span)].min(initial=CELLS)
        sums = {
            cell: (rows.sum(), labels[rows].sum(), probability[rows].mean())
            for cell in set(cells[inside])
            for rows in [inside & (cells == cell)]
        }
        today = (times >= start - start % DAY) & (times < start - start % DAY + DAY)
        phi = 1 + 0.25**2 * sum(
            rows.sum() * probability[rows].mean() * (1 - probability[rows].mean())
            for time, cell in set(zip(times[today], cells[today], strict=True))
            for rows in [(times == time) & (cells == cell)]
        )
        capital = 0.8 / 365 * (start % DAY == 0) + 0.2 / 8760 * (span == HOUR)
        for k, (stakes, weight, penalty, lowest) in enumerate(bets):
            z = 0.0
            for cell, (n, y, p) in sums.items():
                error = math.sqrt(1 / FIT.weight + (MID_LOGITS[cell] - FIT.centre) ** 2 / FIT.spread)
                q = expit(logit(p) + math.copysign(max(math.log(1.2), 2 * error), stakes[cell]))
                z += stakes[cell] * y - n * math.log(1 + q * (math.exp(stakes[cell]) - 1))
                z -= penalty * n * p * (1 - p) * (lowest < first_flagged or cell >= first_flagged)
            wealth[k] = (wealth[k] + capital * weight) * math.exp(z / phi)
        total = sum(wealth)
        wealth = [value * min(1, 1000 / total) for value in wealth]
    return sum(wealth)


@pytest.mark.parametrize("first_days_error", [0.0, 0.6, 2.0])
def test_the_evidence_is_the_documented_recursion(first_days_error):
    rng = np.random.default_rng(1)
    busy = [day(0), day(1), day(4), day(6) + 3 * HOUR, day(6) + 7 * HOUR]
    times = np.repeat(busy, [300, 300, 60, 20, 20])
    probability = expit(rng.normal(-1.5, 1.3, len(times)))
    labels = rng.random(len(times)) < expit(logit(probability) + first_days_error * (times < day(2)))
    flagged, today = probability >= 0.3, times >= day(6)
    days, hours = (
        series_of(times[rows], probability[rows], labels[rows], decision=flagged[rows], span=span)
        for rows, span in ((~today, DAY), (today, HOUR))
    )
    buckets = [(day(i), DAY) for i in range(6)] + [(day(6) + i * HOUR, HOUR) for i in range(8)]

    found = assess(days, hours, FIT, Policy(), day(6) + 8 * HOUR).drift.evidence

    # The two differ in the sixth digit, where an empty day's stake meets the cap.
    assert found == pytest.approx(documented_evidence(times, probability, labels, flagged, buckets), rel=1e-5)


@pytest.mark.parametrize("sides", list(itertools.product((-1, 0.3, 1), repeat=2)))
def test_no_bet_expects_to_gain_anywhere_in_the_band(sides):
    """Exactly, over every outcome of two cells; the first holds two different scores."""
    scores, sizes = np.array([0.11, 0.13, 0.7]), np.array([4, 5, 6])
    cells, band = cell_of(scores), cell_band(FIT, 1.2)
    truth = expit(logit(scores) + np.array([sides[0], *sides]) * band[cells])
    outcomes = np.array(list(itertools.product(*(range(size + 1) for size in sizes))))
    to_cells = np.eye(CELLS)[cells]
    each = np.ones((len(outcomes), 1))
    counts = Draw(each * (sizes @ to_cells), each * (sizes * scores @ to_cells), outcomes @ to_cells).counts()

    expected = binom.pmf(outcomes, sizes, truth).prod(axis=1) @ np.exp(
        portfolio_gains(counts, band, FIT.centre)
    )

    assert expected.max() <= 1 + 1e-12
    if sides == (1, 1):
        assert expected.max() > 0.999  # and the band is no wider than stated


def test_a_year_stakes_one_unit_at_most():
    schedule = Schedule(today=day(364))
    starts = np.concatenate([day(np.arange(364)), day(364) + HOUR * np.arange(24)])
    assert schedule.capital(starts).sum() == pytest.approx(0.8 + 0.2 / 365)
    assert bet_weights(FIT).sum() == pytest.approx(1)


def test_years_at_the_edge_of_the_band_seldom_alarm():
    exact_fit = Reference(0.1, 10**7, weight=10**6, centre=-1.5, spread=10**6)
    rng, edge = np.random.default_rng(2), Scenario("", odds_times(1.2))
    assert sum(daily_alarms(edge.draw(rng, 0.1, 365, 0), exact_fit).any() for _ in range(100)) <= 5


def test_huge_gains_and_losses_neither_overflow_nor_stick():
    gains = np.array([[1e7, 1e7 - math.log(3), -1e7], [-1e7, -1e7, -1e7], [0, 0, 1.0]])
    wealth = accumulate(gains, np.full((3, 3), 0.01), cap=1000)
    assert wealth == pytest.approx(np.array([[750, 250, 0], [0, 0, 0], [0.01, 0.01, 0.01 * math.e]]))


def test_the_benchmarks_shortcut_gives_what_each_poll_would():
    shaky = Scenario("", DOUBLED.error, shock_sd=0.5)
    hours = shaky.draw(np.random.default_rng(3), 0.1, 40, onset=30.4, per_day_buckets=24)
    fit, days, by_hour = reference_at(0.1), hours.in_days(24).series(), hours.series(HOUR)
    path = hourly_evidence(hours, fit, first_day=20).ravel()
    for hour in range(20 * 24 + 1, 40 * 24 + 1, 17):
        now = START + hour * HOUR
        today = now - now % DAY
        polled = assess(days.between(None, today), by_hour.between(today, now), fit, Policy(), now)
        assert polled.drift.evidence == pytest.approx(path[hour - 1], rel=1e-5)
