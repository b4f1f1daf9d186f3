"""When the product's detector would raise its alarm on a fully labelled stream, from one replay.

Within a year, the evidence after a day does not depend on later days, so one replay holds every daily poll's
answer. An hourly poll continues the previous midnight's wealth through the hours so far.
"""

import numpy as np

from benchmarks.detection_scenarios import START
from calibrant.domain.model import Policy
from calibrant.domain.times import DAY, HOUR
from calibrant.stats.drift.bets import bet_weights
from calibrant.stats.drift.calibration import CalibrationTest
from calibrant.stats.drift.episodes import find_spells
from calibrant.stats.drift.evidence import ALARM, HOUR_ALARM, Clock, Replay
from calibrant.stats.drift.swing import Swing


def _test(reference, today):
    return CalibrationTest(Clock(today), reference, Policy().tolerance)


def _replay_days(draw, reference):
    counts = draw.counts()
    return find_spells(_test(reference, START + len(counts) * DAY).replay(counts))[0]


def daily_alarms(draw, reference):
    """For each midnight, whether the evidence is at the alarm line."""
    return _replay_days(draw, reference).evidence >= ALARM


def hourly_evidence(hours, reference, first_day=0):
    """(days, 24): the evidence at the end of each hour from `first_day` on. The last hour ends the day."""
    days = hours.in_days(24)
    midnights = _replay_days(days, reference)
    by_day, by_hour = days.counts(), hours.counts(HOUR)
    swing = _swing_of_hours(by_day, by_hour, first_day, reference)
    by_hour = by_hour.take(slice(24 * first_day, None))
    gains = _test(reference, START).gains(by_hour)
    evidence = np.zeros((len(by_day), 24))
    for day in range(first_day, len(by_day)):
        today = slice(24 * (day - first_day), 24 * (day - first_day) + 23)
        opening = (int(by_day.starts[day - 1]), midnights.wealth[day - 1]) if day else None
        clock = Clock(START + day * DAY)
        weights = bet_weights(reference)
        evidence[day, :23] = Replay.run(
            clock, by_hour.starts[today], gains[today], swing.take(today), weights, opening
        ).evidence
    evidence[first_day:, 23] = midnights.evidence[first_day:]
    return evidence


def _swing_of_hours(by_day, by_hour, first_day, reference):
    """Each hour's factors, from the days before its own."""
    both = by_day.followed_by(by_hour.take(slice(24 * first_day, None)))
    days_before = np.concatenate([np.arange(len(by_day)), np.arange(first_day, len(by_day)).repeat(24)])
    return Swing.measure(
        (both.positives - both.labelled_sum).sum(axis=1),
        both.variance.sum(axis=1),
        days_before,
        reference.calibration_residuals,
        reference.daily_share * reference.weight,
    ).take(slice(len(by_day), None))


def hourly_alarms(hours, reference, first_day=0):
    return (hourly_evidence(hours, reference, first_day) >= [*[HOUR_ALARM] * 23, ALARM]).ravel()
