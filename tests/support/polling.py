"""When the product's detector would raise its alarm on a fully labelled stream, from one replay.

After the first two weeks, the evidence after a day does not depend on later days, so one replay holds every
later daily poll's answer. An hourly poll continues the previous midnight's wealth through the hours so far.
"""

import numpy as np

from calibrant.domain.model import Policy
from calibrant.domain.times import DAY, HOUR
from calibrant.stats.drift.bets import bet_weights, portfolio_gains
from calibrant.stats.drift.calibration import CalibrationTest, _Labels
from calibrant.stats.drift.evidence import ALARM, CAP, HOUR_ALARM, Schedule, accumulate
from calibrant.stats.drift.overdispersion import HINDSIGHT_DAYS, WEEK_DAYS
from calibrant.stats.drift.overlap import Overlap, measure_overlap
from calibrant.stats.drift.reference import cell_band
from tests.support.scenarios import START

_TOLERANCE = Policy().tolerance


def _test(reference, today, sharers=1):
    return CalibrationTest(Schedule(today, segments=sharers), reference, _TOLERANCE)


def _replay(test, counts):
    """The course of the evidence, less what cleared episodes left behind."""
    labels = _Labels(test, counts)
    return labels.episodes(labels.gains)[0]


def daily_alarms(draw, reference, sharers=1):
    """For each day, whether its labels leave the evidence at the alarm line."""
    test, counts = _test(reference, START + len(draw.cases) * DAY, sharers), draw.counts().with_labels()
    line = ALARM * sharers
    high, alarms = _replay(test, counts).evidence >= line, np.zeros(len(draw.cases), bool)
    high[:WEEK_DAYS] = _replay(test, counts.take(slice(WEEK_DAYS))).evidence >= line
    for last in range(WEEK_DAYS, min(HINDSIGHT_DAYS + 1, len(counts))):
        high[last] = _replay(test, counts.take(slice(last + 1))).evidence.max() >= line
    alarms[(counts.starts - START) // DAY] = high
    return alarms


def hourly_evidence(hours, reference, first_day=0, *, exact=True):
    """(days, 24): the evidence at the end of each hour from `first_day` on. The last hour ends the day.

    Unless `exact`, an hour that could not alarm even with every loss forgiven is left at 0.
    """
    days = hours.in_days(24)
    by_day, by_hour = days.counts(), hours.counts(HOUR)
    midnights = _replay(_test(reference, START + len(by_day) * DAY), by_day)
    overlap = np.array(measure_overlap(by_day, np.arange(len(by_day))))
    weights, evidence = bet_weights(reference), np.zeros((len(by_day), 24))
    for day in range(first_day, len(by_day)):
        test, today = _test(reference, START + day * DAY), by_hour.take(slice(24 * day, 24 * day + 23))
        gains = portfolio_gains(today, cell_band(reference, _TOLERANCE), reference.centre)
        starts = np.append(by_day.starts[:day][-1:], today.starts)
        stakes = test.schedule.capital(starts)[-23:, None] * weights
        opening = midnights.wealth[day - 1] if day else 0 * weights
        running = gains.cumsum(axis=0)
        best = running - np.minimum(np.minimum.accumulate(running), 0)
        ceiling = np.exp(np.minimum(best, 300)) @ (opening + stakes.sum(axis=0))
        for hour in np.flatnonzero(exact | (ceiling >= HOUR_ALARM)):
            so_far = by_day.take(slice(day)).followed_by(today.take(slice(hour + 1)))
            factors = test.overdispersion(
                so_far, Overlap(*overlap[:, np.minimum(np.arange(len(so_far)), day)])
            ).take(slice(day, None))
            wealth = accumulate(factors.discount(gains[: hour + 1]), stakes[: hour + 1], CAP, opening)
            evidence[day, hour] = wealth[-1].sum()
        if not exact and evidence[day].max() >= HOUR_ALARM:
            break  # only the first alarm is asked for
    evidence[first_day:, 23] = midnights.evidence[first_day:]
    return evidence


def hourly_alarms(hours, reference, first_day=0):
    evidence = hourly_evidence(hours, reference, first_day, exact=False)
    return (evidence >= [*[HOUR_ALARM] * 23, ALARM]).ravel()


def states_in_dips(draw, reference):
    """The state at each midnight, after the first alarm, at which the evidence is under the alarm line."""
    counts, alarms = draw.counts(), daily_alarms(draw, reference)
    for day in np.flatnonzero(np.logical_or.accumulate(alarms) & ~alarms):
        test = _test(reference, START + (day + 1) * DAY)
        yield test.judge(counts.take(slice(day + 1)), counts.take(slice(0))).state
