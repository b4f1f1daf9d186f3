from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calibrant.domain.model import Policy
from calibrant.domain.tally import State, Sum
from calibrant.domain.times import DAY, HOUR
from calibrant.stats.drift.assessment import assess
from calibrant.stats.drift.counts import apply_policy
from calibrant.stats.drift.reference import ServingPeriod, fit_reference
from calibrant.stats.drift.streams import joined
from tests.support.scenarios import (
    DOUBLED,
    PERFECT,
    Draw,
    Scenario,
    odds_times,
    slope,
    thirty_delivers_eleven,
)
from tests.support.simulated_series import assess_draw, day, reference_at, series_of, steady, stretches

HALVED = Scenario("", odds_times(0.5))


def test_a_calibrated_year_is_quiet():
    found = assess_draw(steady(0.02, 365), 0.02)
    assert (found.drift.state, found.drift.episodes, found.shortfall) == ("quiet", (), None)
    assert (found.base_rate_shift, found.score_shift, found.coverage.share) == (None, None, 1)


def test_a_level_drift_is_dated_and_measured():
    draw = stretches(0.1, (PERFECT, 50), (DOUBLED, 20))
    found = assess_draw(draw, 0.1)
    deviation = found.drift.deviation
    assert (found.drift.state, deviation.pattern, deviation.direction) == ("drift", "level", "higher")
    assert (deviation.since, deviation.score_range, deviation.from_first_day) == (day(50), (0, 1), False)
    assert deviation.observed == draw.positives[50:].sum()
    assert deviation.expected == pytest.approx(draw.expected[50:].sum())
    assert found.base_rate_shift.miscalibration > 10 * abs(found.base_rate_shift.case_mix)
    assert found.score_shift is None


def test_a_version_that_was_never_right_is_told_from_one_that_drifted():
    deviation = assess_draw(stretches(0.1, (HALVED, 20)), 0.1).drift.deviation
    assert (deviation.from_first_day, deviation.direction) == (True, "lower")


@pytest.mark.parametrize(("factor", "overconfident"), [(0.6, True), (1.5, False)])
def test_a_wrong_slope_is_named(factor, overconfident):
    deviation = assess_draw(stretches(0.4, (Scenario("", slope(factor)), 60)), 0.4).drift.deviation
    assert (deviation.pattern, deviation.overconfident) == ("slope", overconfident)


def test_an_error_among_rare_flagged_scores_is_found():
    drift = assess_draw(stretches(0.02, (Scenario("", thirty_delivers_eleven), 365)), 0.02).drift
    assert (drift.alarmed, drift.deviation.pattern, drift.deviation.direction) == (True, "local", "lower")
    assert (drift.deviation.mean_score, drift.deviation.observed_rate) == pytest.approx((0.3, 0.11), abs=0.03)


def test_an_error_in_a_sliver_of_unflagged_scores_is_not_material():
    sliver = Scenario("", lambda model: np.log(2) * (model.scores < 0.001), per_day=10**6)
    assert assess_draw(stretches(0.1, (sliver, 100)), 0.1).drift.state == "quiet"


def test_a_changed_mix_that_is_priced_correctly_warns_and_is_no_drift():
    found = assess_draw(stretches(0.1, (PERFECT, 40), (Scenario("", mix_factor=2), 20)), 0.1)
    assert found.drift.state == "quiet"
    assert (found.score_shift.direction, found.score_shift.since) == ("higher", day(40))
    assert found.base_rate_shift.case_mix > 10 * abs(found.base_rate_shift.miscalibration)


def test_scores_warn_before_any_label():
    times, scores = day(np.arange(5000) % 5), np.full(5000, 0.3)
    days = series_of(times, scores, None, state=np.full(5000, State.UNLABELLED))
    found = assess(days, None, reference_at(0.1), Policy(), day(5))
    assert (found.score_shift.predicted, found.shortfall) == (pytest.approx(0.3), "few_labels")


def test_a_risky_night_is_no_shift_in_scores():
    days = stretches(0.1, (Scenario("", per_day=100_000), 20)).series()
    night = stretches(0.25, (Scenario("", per_day=1000), 5)).series(HOUR)
    found = assess(
        days, replace(night, starts=night.starts + 20 * DAY), reference_at(0.1), Policy(), day(20) + 5 * HOUR
    )
    assert (found.score_shift, found.base_rate_shift) == (None, None)


def test_labelling_only_flagged_cases_is_no_shift():
    days = steady(0.1, 100).series()
    days.sums[:, :, 0, State.UNLABELLED] = days.sums[:, :, 0].sum(axis=2)
    days.sums[:, :, 0, State.NEGATIVE :] = 0
    found = assess(days, None, reference_at(0.1), Policy(), day(100))
    assert (found.drift.state, found.shortfall, found.base_rate_shift) == ("quiet", None, None)


def test_an_episode_recovers_and_then_ends():
    draw = stretches(0.1, (PERFECT, 30), (DOUBLED, 15), (PERFECT, 30))
    days = draw.series()
    drifts = [assess(days, None, reference_at(0.1), Policy(), day(n)).drift for n in range(30, 76)]
    states = [drift.state for drift in drifts if drift.state != "suspected"]
    assert [s for s, before in zip(states, [None, *states], strict=False) if s != before] == [
        *("quiet", "drift", "recovering", "quiet")
    ]
    (episode,) = drifts[-1].episodes
    assert day(29) <= episode.since <= episode.start <= day(34)
    assert (drifts[-1].daily_evidence[(episode.end - day(6)) // DAY :][:7] < 1).all()
    assert episode.peak == pytest.approx(1000)


def test_an_episode_starts_when_the_verdict_says():
    rising = (
        (PERFECT, 20),
        (Scenario("", odds_times(1.3)), 30),
        (DOUBLED, 8),
        (Scenario("", odds_times(1.5)), 60),
    )
    days = stretches(0.1, *rising).series()
    drifts = [assess(days, None, reference_at(0.1), Policy(), day(n)).drift for n in range(58, 118, 10)]
    starts = [(each.episodes[-1].since, each.deviation.since) for each in drifts if each.alarmed]
    assert starts
    assert all(shaded == said for shaded, said in starts)


def test_the_joined_episode_of_two_streams_starts_when_the_verdict_says():
    sharp = assess_draw(stretches(0.1, (PERFECT, 30), (Scenario("", odds_times(3)), 30)), 0.1).drift
    slow = assess_draw(stretches(0.1, (PERFECT, 22), (DOUBLED, 38)), 0.1).drift
    slow = replace(slow, episodes=(replace(slow.episodes[0], start=day(40)),))
    assert slow.deviation.since < sharp.deviation.since <= sharp.episodes[0].start < slow.episodes[0].start
    for worst in (sharp, slow):
        assert [each.since for each in joined(worst, [sharp, slow]).episodes] == [worst.deviation.since]


def test_a_second_episode_is_dated_after_the_first():
    tripled = Scenario("", odds_times(3))
    drift = assess_draw(stretches(0.1, (tripled, 60), (PERFECT, 30), (tripled, 10)), 0.1).drift
    assert [episode.since for episode in drift.episodes] == [day(0), day(90)]
    assert drift.deviation.since == day(90)


def test_monthly_batches_clear_after_two_calm_ones():
    month = [(Scenario("", per_day=0), 29), (Scenario("", per_day=5000), 1)]
    wrong = (Scenario("", odds_times(5), per_day=5000), 1)
    states = [assess_draw(stretches(0.1, wrong, *month * calm), 0.1).drift.state for calm in range(3)]
    assert states == ["drift", "recovering", "quiet"]


def test_hours_and_segments_need_more_evidence():
    draw = stretches(0.1, (PERFECT, 10), (DOUBLED, 10))
    drift = assess_draw(draw, 0.1).drift
    last = int(np.flatnonzero(drift.daily_evidence > 0.5)[0])
    # Just enough positives on the last day to pass 20.
    cut = Draw(draw.cases[: last + 1], draw.expected[: last + 1], draw.positives[: last + 1].copy())
    cut.positives[last] = np.floor(cut.expected[last])
    while assess_draw(cut, 0.1).drift.evidence < 25:
        cut.positives[last, (cut.expected[last] * 2 - cut.positives[last]).argmax()] += 1

    assert assess_draw(cut, 0.1).drift.state == "drift"
    unfinished = assess(cut.series(), None, reference_at(0.1), Policy(), day(last) + 23 * HOUR).drift
    assert unfinished.state == "suspected"
    among_ten = assess_draw(cut, 0.1, segments=10).drift
    assert (among_ten.state, among_ten.alarm_at) == ("suspected", 200)
    assert assess_draw(draw, 0.1, segments=100).drift.state == "drift"


def test_only_the_last_year_is_replayed():
    draw = stretches(0.1, (DOUBLED, 20), (PERFECT, 400))
    assert assess_draw(draw, 0.1).drift.episodes == ()
    assert len(assess(draw.series(), None, reference_at(0.1), Policy(), day(365)).drift.episodes) == 1


def test_each_version_of_a_pool_is_held_to_its_own_band():
    draw = stretches(0.1, (Scenario("", odds_times(1.6)), 40), (PERFECT, 3))
    precise = reference_at(0.1)
    rough = replace(precise, weight=10.0, spread=20.0)

    def alarmed(first, second):
        pool = [ServingPeriod(first, day(0), day(40)), ServingPeriod(second, day(40), day(43))]
        return assess_draw(draw, 0.1, pool=pool).drift.alarmed

    assert (alarmed(precise, rough), alarmed(rough, precise)) == (True, False)


@pytest.mark.parametrize(("marked", "state"), [("each", "quiet"), ("not", "drift")])
def test_treated_cases_are_left_out(marked, state):
    rng = np.random.default_rng(0)
    times, scores, treated = day(rng.integers(0, 20, 8000)), np.full(8000, 0.6), rng.random(8000) < 0.5
    labels = rng.random(8000) < np.where(treated, 0.3, 0.6)
    states = np.where(treated & (marked == "each"), State.TREATED, State.NEGATIVE + labels)
    days = series_of(times, scores, labels, state=states, decision=treated)
    fit = fit_reference(scores, rng.random(8000) < 0.6)
    found = assess(days, None, fit, Policy(), day(20))
    assert (found.drift.state, found.shortfall) == (state, None)
    assert found.coverage.treated == (0 if marked == "not" else treated.sum())


def test_a_policy_moves_cases_between_states_and_loses_none():
    states, flagged = np.tile(np.arange(4), 2), np.repeat([False, True], 4)
    sums = series_of(np.zeros(8, int), np.full(8, 0.3), None, state=states, decision=flagged).sums.sum(axis=0)
    policy = Policy(label_maturity=DAY, missing_label="negative")

    def by_state(**options):
        return apply_policy(sums, policy, **options)[..., Sum.COUNT].sum(axis=(0, 1)).tolist()

    assert (by_state(), by_state(mature=False)) == ([0, 4, 2, 2], [2, 2, 2, 2])
    assert sums[..., Sum.COUNT].sum(axis=(0, 1)).tolist() == [2, 2, 2, 2]


_CASE = st.tuples(
    st.integers(0, 24 * 200),
    st.sampled_from([0.0, 1e-9, 0.02, 0.5, 1.0]),
    st.integers(0, 3),
    st.integers(1, 300),
)
_POLICIES = [
    Policy(),
    Policy(tolerance=1.0, label_maturity=0),
    Policy(label_maturity=3 * HOUR),
    Policy(label_maturity=30 * DAY, missing_label="negative"),
]


@pytest.mark.filterwarnings("error")
@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(_CASE, max_size=25), st.sampled_from(_POLICIES), st.sampled_from([[0.0, 1.0], [0.1, 0.2]]))
def test_any_stream_gets_a_coherent_verdict(groups, policy, fit_scores):
    hour, score, state, size = (np.array([group[i] for group in groups]) for i in range(4))
    times, scores, states = (np.repeat(column, size.astype(int)) for column in (hour, score, state))
    times, states = day(0) + times.astype(int) * HOUR, states.astype(int)
    now = int(times.max(initial=day(0))) + HOUR // 2
    days, hours = (
        series_of(times[rows], scores[rows], None, state=states[rows], span=span)
        for rows, span in ((times < now - now % DAY, DAY), (times >= now - now % DAY, HOUR))
    )
    found = assess(days, hours, fit_reference(np.array(fit_scores), np.array([False, True])), policy, now)

    drift, coverage = found.drift, found.coverage
    assert 0 <= drift.evidence <= 1000.001
    assert (drift.deviation is None) == (drift.state == "quiet")
    assert drift.deviation is None or drift.deviation.labelled > 0
    assert drift.alarmed == bool(drift.episodes and drift.episodes[-1].end is None)
    assert all(episode.since <= episode.start for episode in drift.episodes)
    assert coverage.mature + coverage.immature + coverage.treated == len(times)


@pytest.mark.parametrize("base_rate", [0.02, 0.1])
def test_a_slight_drift_that_lasts_is_never_said_to_recover_or_to_end(base_rate):
    dips = 0
    for seed in range(4):
        days = stretches(base_rate, (Scenario("", odds_times(1.5)), 365), seed=seed).series()
        year = assess(days, None, reference_at(base_rate), Policy(), day(365)).drift
        (episode,) = year.episodes
        for low in year.days[(year.daily_evidence < 20) & (year.days > max(episode.start, day(14)))][::3]:
            assert assess(days, None, reference_at(base_rate), Policy(), low + DAY).drift.state == "drift"
            dips += 1
    assert dips > 3


def test_an_error_that_a_small_fit_could_explain_is_named_as_such():
    small = replace(reference_at(0.1), weight=16.0, spread=25.0)
    drifts = [
        assess(
            stretches(0.1, (Scenario("", odds_times(odds)), 200)).series(), None, fit, Policy(), day(200)
        ).drift
        for odds, fit in ((1, small), (1.5, small), (3, small), (1.5, replace(small, calibrated=False)))
    ]
    assert [drift.state for drift in drifts] == ["quiet", "small_fit", "drift", "drift"]
    assert 1.65 < drifts[1].band < 2.1
    assert drifts[3].band == pytest.approx(1.2)
