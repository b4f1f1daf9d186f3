from dataclasses import replace

import numpy as np
import pytest

from calibrant.domain.model import Policy
from calibrant.domain.tally import Feed, State
from calibrant.domain.times import DAY, HOUR
from calibrant.stats.drift.assessment import assess
from calibrant.stats.drift.feed import Unmatched, find_stale, find_unmatched
from tests.support.labelling import NEVER, OVERNIGHT, Labelling, after, in_files, until
from tests.support.scenarios import PERFECT, Scenario
from tests.support.simulated_series import DEFAULT, day, reference_at, series_of, steady, stretches

IDLE = Scenario("", per_day=0)
CHARGEBACKS = Policy(label_maturity=10 * DAY, missing_label="negative")


def stale_days(draw, positives, negatives=None, policy=DEFAULT, seed=0):
    mornings = Labelling("", positives, negatives or positives).mornings(np.random.default_rng(seed), draw)
    return [len(days) for now, days, feed in mornings if find_stale(feed, days, policy, now)]


@pytest.mark.parametrize("delay", [0, 30])
def test_a_nightly_feed_is_stale_from_a_week_after_it_dies(delay):
    assert stale_days(steady(0.1, 150), until(100, after(delay))) == list(range(107, 151))


def test_a_stated_limit_is_used():
    assert stale_days(steady(0.1, 30), until(20, OVERNIGHT), policy=Policy(stale_after=2 * DAY))[0] == 22


def test_a_limit_of_hours_does_not_wait_for_midnight():
    times = day(0) + HOUR * np.arange(20)
    state = np.where(times <= day(0) + 5 * HOUR, State.NEGATIVE, State.UNLABELLED)
    hours = series_of(times, np.full(20, 0.1), None, state=state, span=HOUR)
    feed = Feed(np.array([day(0)]), np.array([6]), np.array([0]), np.array([day(0) + 5 * HOUR + 1]))
    no_days, policy = hours.between(None, 0), Policy(stale_after=6 * HOUR)
    assert find_stale(feed, no_days, policy, day(0) + 10 * HOUR, hours) is None
    assert find_stale(feed, no_days, policy, day(0) + 13 * HOUR, hours).overdue == 7


@pytest.mark.parametrize("files", [1, 2, 4])
def test_a_monthly_file_is_stale_only_after_two_are_missed(files):
    stale = stale_days(steady(0.1, 200), until(30 * files, in_files(30, OVERNIGHT)))
    assert stale[0] == pytest.approx(30 * files + 60, abs=2)
    assert stale[-1] == 200


def test_a_monthly_file_that_takes_three_days_is_still_monthly():
    def in_parts(days, today):
        return np.clip((today - (days // 30 + 1) * 30 + 1) / 3, 0, 1)

    assert stale_days(steady(0.1, 200), in_parts) == []


def test_one_positive_a_week_is_not_stale_until_it_stops():
    rare = Scenario("", per_day=50)
    for seed in range(3):
        draw = stretches(0.003, (rare, 300), seed=seed)
        assert stale_days(draw, after(3), NEVER, CHARGEBACKS, seed) == []
    assert stale_days(draw, until(150, after(3)), NEVER, CHARGEBACKS)[-1] == 300


def test_a_model_that_is_idle_or_just_resumed_is_not_stale():
    assert stale_days(stretches(0.1, (PERFECT, 30), (IDLE, 90), (PERFECT, 20)), after(3)) == []


def test_a_retired_model_does_not_stay_stale():
    stale = stale_days(stretches(0.1, (PERFECT, 60), (IDLE, 60)), until(40, OVERNIGHT))
    assert (stale[0], stale[-1] < 75) == (47, True)


def test_with_no_outcome_ever_only_a_stated_maturity_makes_it_stale():
    assert stale_days(steady(0.1, 60), NEVER) == []
    assert stale_days(steady(0.1, 60), NEVER, policy=Policy(label_maturity=30 * DAY))[0] == 37


def with_outage(backfilled):
    """Labels take five days, and nothing is sent from day 60 to day 100."""

    def schedule(days, today):
        lost = (days + 5 >= 60) & (days + 5 < 100)
        return after(5)(days, today) * (~lost | (backfilled and today > 100))

    return schedule


@pytest.mark.parametrize("backfilled", [False, True])
def test_outcomes_lost_in_an_outage_are_not_negatives(backfilled):
    mornings = Labelling("", with_outage(backfilled), NEVER).mornings(
        np.random.default_rng(0), steady(0.02, 140)
    )
    for now, days, feed in mornings:
        if len(days) % 7 == 0:
            found = assess(days, None, reference_at(0.02), CHARGEBACKS, now, feed=feed)
            assert not found.drift.alarmed
    assert found.maturity.incomplete == (() if backfilled else ((day(50), day(100)),))
    assert bool(assess(days, None, reference_at(0.02), CHARGEBACKS, now).drift.episodes) != backfilled


def test_a_strict_limit_does_not_make_every_quiet_day_an_outage():
    *_, (now, days, feed) = Labelling("", after(5), NEVER).mornings(
        np.random.default_rng(0), steady(0.003, 90)
    )
    policy = replace(CHARGEBACKS, stale_after=6 * HOUR)
    assert assess(days, None, reference_at(0.003), policy, now, feed=feed).maturity.incomplete == ()


def test_one_long_outage_does_not_excuse_the_next():
    stale = stale_days(steady(0.1, 140), until(120, with_outage(backfilled=True)))
    assert stale == [*range(67, 101), *range(127, 141)]


def test_replayed_history_is_not_stale():
    *_, (now, days, feed) = Labelling("", *[until(10, OVERNIGHT)] * 2).mornings(
        np.random.default_rng(0), steady(0.1, 60)
    )
    posted_later = replace(feed, days=feed.days + 900 * DAY, newest=feed.newest + 900 * DAY)
    assert find_stale(feed, days, DEFAULT, now).last_outcome == day(10) - 1
    assert find_stale(posted_later, days, DEFAULT, now) is None


@pytest.mark.parametrize(
    ("pending", "expected"),
    [([0, 0, 400], Unmatched(day(20), 400, 200)), ([400, 0, 0], None), ([0, 4, 5], None), ([0, 0, 15], None)],
)
def test_unmatched_outcomes_are_a_large_share_of_the_latest_week(pending, expected):
    days = day(np.array([0, 20, 22]))
    assert find_unmatched(Feed(days, np.full(3, 100), np.array(pending), days), day(23)) == expected
