from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.metrics import brier_score_loss, log_loss

from calibrant.analysis.tracking.backtest import Decisions, backtest
from calibrant.analysis.tracking.replay import NEVER, PastCases, Start, replay
from calibrant.analysis.tracking.thresholds import corrected_sweep
from calibrant.domain.correction import Correction
from calibrant.domain.model import Policy
from calibrant.domain.tally import State
from calibrant.domain.threshold import ThresholdRule
from calibrant.domain.times import DAY, HOUR
from calibrant.stats.thresholds import Sweep
from tests.support.shared_data import data_file
from tests.support.tracking import backtest_of, bank, simulated
from tests.support.traffic import START, draw


def cases_of(times, probability, labels, delay=6 * HOUR):
    state = np.where(labels, State.POSITIVE, State.NEGATIVE)
    return PastCases(times, probability, state, times + delay, np.zeros(len(times), bool))


def drawn(days, per_day=500, delay=6 * HOUR, **options):
    batch = draw(days, per_day, **options)
    return cases_of(batch.times, batch.scores, batch.labels, delay)


def shifts(looks):
    return np.array([float((look.correction or Correction()).shift(-2.0)) for look in looks])


def test_the_figures_are_scikit_learns_for_what_was_served():
    cases = drawn(30, odds=3)
    result = backtest(cases, Start(), Decisions(ThresholdRule(fp_cost=1, fn_cost=4)), None)
    labels, summary = cases.state == State.POSITIVE, result.summary
    for figures, served in (
        (summary.never, cases.probability),
        (summary.tracking, result.tracking.probability),
    ):
        assert figures.log_loss == pytest.approx(log_loss(labels, served))
        assert figures.brier == pytest.approx(brier_score_loss(labels, served))
        flagged = served >= 0.2
        assert figures.flags == flagged.sum()
        assert figures.cost_per_case == pytest.approx(
            (flagged & ~labels).mean() + 4 * (~flagged & labels).mean()
        )
    assert summary.verdict == "helps"
    assert summary.weekly_refit.log_loss_change < -0.05
    assert sum(day.tracking_saved for day in summary.days) == pytest.approx(
        len(labels) * (summary.never.log_loss - summary.tracking.log_loss)
    )


def test_labels_that_were_not_yet_known_change_nothing_that_was_served():
    cases, moment = drawn(45, delay=7 * DAY, odds=3), START + 30 * DAY
    other = np.random.default_rng(0).choice([State.NEGATIVE, State.POSITIVE], len(cases.times), p=[0.6, 0.4])
    changed = replace(cases, state=np.where(cases.known_at > moment, other, cases.state))
    decisions = Decisions(ThresholdRule(max_flag_rate=0.05))
    one, two = (backtest(each, Start(), decisions, None) for each in (cases, changed))
    by_then = cases.times < moment + DAY
    assert (one.tracking.probability[by_then] == two.tracking.probability[by_then]).all()
    assert (one.tracking.flagged[by_then] == two.tracking.flagged[by_then]).all()
    assert [day.weekly_refit for day in one.summary.days[:31]] == [
        day.weekly_refit for day in two.summary.days[:31]
    ]
    assert (one.tracking.probability[by_then] != cases.probability[by_then]).any()
    assert (one.tracking.probability != two.tracking.probability).any()


def test_a_large_shift_is_reached_in_steps_of_at_most_twice_the_odds():
    served = shifts(replay(drawn(25, odds=10, centre=-3), Start()))
    assert np.abs(np.diff(served)).max() <= np.log(2)
    assert served[-1] == pytest.approx(np.log(10), abs=0.3)


def test_a_cap_on_flags_still_holds_after_the_odds_have_risen():
    summary = backtest(
        drawn(30, odds=3), Start(), Decisions(ThresholdRule(1, 9, max_flag_rate=0.1)), None
    ).summary
    assert summary.tracking.versions
    assert summary.tracking.flags / summary.cases == pytest.approx(0.1, abs=0.015)


@pytest.mark.parametrize("name", ["Steady", "Daily shocks, sd 0.3"])
def test_it_says_so_when_it_would_have_made_no_version(name):
    summary = backtest_of(simulated(name, 0, days=100), 1)
    assert (summary.verdict, summary.tracking.versions) == ("no_gain", 0)
    assert summary.summary.startswith("Tracking would not have helped")


def test_a_season_is_not_chased_with_labels_a_month_late():
    summary = backtest_of(simulated("A season of 182 days, 0.5 high", 0, days=200), 30)
    assert summary.tracking.log_loss_change < 0.003 < summary.weekly_refit.log_loss_change


def test_the_log_loss_of_the_bank_calls_falls_by_a_fifth():
    assert backtest_of(bank(data_file("bank-full.csv.gz")), 7).tracking.log_loss_change < -0.2


@pytest.mark.parametrize("spread_days", [0, 6])
@pytest.mark.parametrize(
    ("fault", "cause"),
    [("flip", "labels_flipped"), (State.NEGATIVE, "labels_one_sided"), (State.POSITIVE, "labels_one_sided")],
)
def test_a_week_of_bad_labels_pauses_it_and_costs_at_most_one_step(fault, cause, spread_days):
    cases = drawn(52)
    known_at = cases.known_at + np.random.default_rng(0).integers(0, spread_days * DAY + 1, len(cases.times))
    bad = (known_at > START + 30.4 * DAY) & (known_at < START + 37.4 * DAY)
    if fault == "flip":
        state = np.where(bad, State.NEGATIVE + State.POSITIVE - cases.state, cases.state)
    else:
        state = np.where(bad & (cases.state == fault), State.UNLABELLED, cases.state)
    cases = replace(cases, state=state, known_at=np.where(state == State.UNLABELLED, NEVER, known_at))
    looks = list(replay(cases, Start()))
    assert np.abs(shifts(looks)).max() <= np.log(2)
    assert cause in {look.pause.cause for look in looks if look.pause}
    assert not any(look.pause for look in looks[:30])


def test_positives_that_come_first_are_neither_learnt_from_nor_a_fault():
    cases = drawn(70, 300)
    cases = replace(cases, known_at=cases.times + np.where(cases.state == State.POSITIVE, 1, 20) * DAY)
    looks = list(replay(cases, Start()))
    assert not shifts(looks).any()
    assert not any(look.pause for look in looks[25:])


def test_missing_labels_count_as_negatives_once_mature_if_the_policy_says_so():
    cases = drawn(35, odds=2)
    negative = cases.state == State.NEGATIVE
    cases = replace(cases, state=cases.state * ~negative, known_at=np.where(negative, NEVER, cases.known_at))
    assert not shifts(replay(cases, Start())).any()
    policy = Policy(missing_label="negative", label_maturity=3 * DAY)
    assert shifts(replay(cases, Start(policy)))[-1] == pytest.approx(np.log(2), abs=0.15)


def test_customers_who_are_scored_every_day_do_not_pass_for_a_shift():
    """A departure labels the thirty rows before it."""
    for seed in range(3):
        rng = np.random.default_rng(seed)
        probability = expit(rng.normal(-2.5, 0.8, 500))
        departs = rng.random((120, 500)) < 1 - (1 - probability) ** (1 / 30)
        labels = np.array([departs[day : day + 30].any(axis=0) for day in range(90)]).ravel()
        cases = cases_of(
            START + np.repeat(np.arange(90), 500) * DAY, np.tile(probability, 90), labels, 30 * DAY
        )
        assert not shifts(replay(cases, Start())).any()


def test_it_stands_still_once_the_scores_no_longer_rank():
    cases = drawn(80, spread=1.5)
    noise = np.where(np.random.default_rng(0).random(len(cases.times)) < 0.12, State.POSITIVE, State.NEGATIVE)
    looks = list(
        replay(replace(cases, state=np.where(cases.times > START + 30 * DAY, noise, cases.state)), Start())
    )
    assert {look.pause.cause for look in looks[60:]} == {"ranking_fell"}
    assert len({look.correction for look in looks[60:]}) == 1


def test_it_stands_still_when_the_feed_stops():
    cases = drawn(40, odds=2)
    lost = cases.known_at > START + 25 * DAY
    looks = list(
        replay(
            replace(cases, state=cases.state * ~lost, known_at=np.where(lost, NEVER, cases.known_at)), Start()
        )
    )
    assert {look.pause.cause for look in looks[34:]} == {"outcomes_stopped"}


@pytest.mark.parametrize("calibrated", [True, False])
def test_a_corrected_sweep_finds_the_threshold_that_the_costs_give(calibrated):
    """Uncalibrated scores were already wrong on the fit rows, and that must not count twice."""
    batch, correction = draw(1, 300_000, odds=1 if calibrated else 3), Correction(np.log(3))
    sweep = corrected_sweep(
        Sweep.of(batch.scores, batch.labels).thinned(), Correction(), correction, calibrated=calibrated
    )
    assert logit(sweep.cheapest(1, 4)) == pytest.approx(logit(0.2), abs=0.15)
    assert sweep.false_positives[0] + sweep.false_negatives[-1] == pytest.approx(300_000)
