from dataclasses import replace

import numpy as np
import pytest

from calibrant.domain.model import Policy
from calibrant.domain.times import DAY, HOUR
from calibrant.stats.drift.assessment import assess
from tests.support.labelling import LATE_LABELS, NEVER, OVERNIGHT, Labelling, after, until
from tests.support.scenarios import DOUBLED, PERFECT, Scenario, odds_times
from tests.support.simulated_series import DEFAULT, day, reference_at, steady, stretches

HALF = after(0, share=0.5)


def polls(labelling, draw, base_rate=0.1, policy=DEFAULT, every=4):
    """Assessments by day, counted back from the last."""
    return {
        len(days): assess(days, None, reference_at(base_rate), policy, now, feed=feed)
        for now, days, feed in labelling.mornings(np.random.default_rng(1), draw)
        if (len(draw.cases) - len(days)) % every == 0
    }


def finally_(labelling, draw, **options):
    return polls(labelling, draw, every=10_000, **options)[len(draw.cases)]


@pytest.mark.parametrize("base_rate", [0.02, 0.4])
@pytest.mark.parametrize("labelling", LATE_LABELS, ids=lambda labelling: labelling.name)
def test_late_labels_give_a_verdict_and_no_false_alarm(labelling, base_rate):
    verdicts = polls(labelling, steady(base_rate, 160), base_rate, every=6)
    assert not any(found.drift.alarmed for found in verdicts.values())
    assert verdicts[160].shortfall is None


def test_the_same_late_labels_look_like_drift_if_counted_at_once():
    assert finally_(LATE_LABELS[2], steady(0.1, 20), policy=Policy(label_maturity=0)).drift.alarmed


@pytest.mark.parametrize("labelling", LATE_LABELS, ids=lambda labelling: labelling.name)
def test_a_fall_is_still_found_once_its_labels_are_in(labelling):
    draw = stretches(0.1, (PERFECT, 60), (Scenario("", odds_times(0.5)), 120))
    drift = finally_(labelling, draw).drift
    assert (drift.state, drift.deviation.direction) == ("drift", "lower")


def test_the_age_and_the_delays_are_those_of_the_slower_class():
    found = finally_(Labelling("", after(2), after(30)), steady(0.1, 100))
    assert (found.maturity.age, found.maturity.cutoff, found.maturity.stated) == (31 * DAY, day(70), False)
    assert (found.coverage.positive_delay.median_days, found.coverage.negative_delay.p90_days) == (2, 30)


def test_positives_alone_are_named_as_such_even_with_a_stated_maturity():
    for policy in (DEFAULT, Policy(label_maturity=7 * DAY)):
        found = finally_(Labelling("", OVERNIGHT, NEVER), steady(0.1, 100), policy=policy)
        assert (found.shortfall, found.drift.state) == ("one_class_reported", "quiet")


def test_all_positives_with_a_sample_of_negatives_is_never_drift():
    verdicts = polls(Labelling("", OVERNIGHT, HALF), steady(0.1, 400), every=40)
    assert {(found.shortfall, found.drift.state) for found in verdicts.values()} == {
        ("labels_immature", "quiet")
    }


def test_a_class_that_is_reported_less_often_for_good_is_never_drift():
    verdicts = polls(Labelling("", HALF, after(0, share=0.8)), steady(0.1, 300), every=50)
    assert {(found.shortfall, found.drift.state) for found in verdicts.values()} == {
        ("labels_immature", "quiet")
    }


def test_negatives_that_stop_are_no_drift():
    verdicts = polls(Labelling("", OVERNIGHT, until(150, OVERNIGHT)), steady(0.1, 400), every=20)
    assert not any(found.drift.alarmed for found in verdicts.values())
    assert verdicts[400].shortfall == "one_class_reported"


def test_a_coverage_that_falls_for_both_classes_does_not_blind_it():
    def thinning(days, today):
        return np.where(days < 150, 1.0, 0.3)

    found = finally_(Labelling("", thinning, thinning), stretches(0.1, (PERFECT, 170), (DOUBLED, 20)))
    assert (found.drift.state, found.drift.early_warning) == ("drift", False)


def test_an_alarm_on_sampled_labels_does_not_vanish_as_the_drift_ages():
    verdicts = polls(Labelling("", HALF, HALF), stretches(0.1, (PERFECT, 20), (DOUBLED, 300)), every=20)
    assert all(found.drift.alarmed for today, found in verdicts.items() if today >= 60)


@pytest.mark.parametrize(("odds", "share"), [(1 / 3, 0.9), (2, 0.5)])
def test_a_random_sample_shows_a_version_that_was_wrong_from_its_first_day(odds, share):
    sample = after(0, share=share)
    drift = finally_(
        Labelling("", sample, sample), stretches(0.1, (Scenario("", odds_times(odds)), 50))
    ).drift
    assert (drift.state, drift.deviation.from_first_day) == ("drift", True)


def test_history_whose_labels_were_all_posted_years_later_counts_in_full():
    days = steady(0.1, 200).series()
    days.delays[:, :, -1] = 250
    assert assess(days, None, reference_at(0.1), DEFAULT, day(200)).maturity.cutoff == day(200)


@pytest.mark.parametrize("policy", [DEFAULT, Policy(label_maturity=21 * DAY)])
def test_immature_days_can_prove_a_rise(policy):
    late_negatives = Labelling("", OVERNIGHT, after(21))
    draw = stretches(0.02, (PERFECT, 60), (Scenario("", odds_times(2.5)), 15))
    drift = finally_(late_negatives, draw, base_rate=0.02, policy=policy).drift
    assert (drift.state, drift.early_warning, drift.deviation.direction) == ("drift", True, "higher")
    assert abs(drift.deviation.since - day(60)) <= 2 * DAY
    assert drift.episodes[-1].end is None


@pytest.mark.parametrize(
    ("age", "cutoff"),
    [(0, day(9) + 5 * HOUR + 7), (2 * HOUR, day(9) + 3 * HOUR), (6 * HOUR, day(8)), (3 * DAY, day(6))],
)
def test_a_stated_cut_off_falls_on_the_edge_of_a_bucket(age, cutoff):
    policy, now = replace(DEFAULT, label_maturity=age), day(9) + 5 * HOUR + 7
    assert assess(steady(0.1, 9).series(), None, reference_at(0.1), policy, now).maturity.cutoff == cutoff
