"""Labels that depend on the decision, with the default policy."""

import numpy as np
import pytest

from calibrant.domain.cells import EDGES
from calibrant.domain.model import Policy
from calibrant.domain.times import DAY
from tests.stats.drift.test_maturity import finally_, polls
from tests.support.labelling import NEVER, OVERNIGHT, Labelling, after, by_side, gradually, until
from tests.support.scenarios import FLAGGED, PERFECT, Scenario, odds_times
from tests.support.simulated_series import day, steady, stretches


def odds_among(cells, factor):
    return Scenario("", lambda _: np.log(factor) * cells)


def both(schedule):
    return Labelling("", schedule, schedule)


ONLY_APPROVED, ONLY_FLAGGED = both(by_side(after(10), NEVER)), both(by_side(NEVER, OVERNIGHT))
SOME_POSITIVES = Labelling("", by_side(after(0, share=0.4), OVERNIGHT), by_side(NEVER, OVERNIGHT))


@pytest.mark.parametrize(("odds", "state"), [(1, "quiet"), (2, "drift"), (0.4, "drift")])
def test_approved_cases_are_judged_though_blocked_ones_never_get_a_label(odds, state):
    found = finally_(ONLY_APPROVED, stretches(0.1, (Scenario("", odds_times(odds)), 40)))
    assert (found.drift.state, found.shortfall, found.drift.early_warning) == (state, None, False)
    assert found.coverage.unchecked.side == 1


def test_a_side_without_labels_is_named_with_its_share():
    draw = stretches(0.02, (odds_among(~FLAGGED, 3), 60))
    found = finally_(ONLY_FLAGGED, draw, base_rate=0.02)
    assert (found.drift.state, found.shortfall, found.coverage.unchecked.side) == ("quiet", None, 0)
    assert found.coverage.unchecked.share == pytest.approx(
        draw.cases[:, ~FLAGGED].sum() / draw.cases.sum(), abs=0.01
    )


@pytest.mark.parametrize("policy", [Policy(), Policy(label_maturity=DAY)], ids=["automatic", "stated"])
def test_one_class_on_one_side_leaves_the_other_to_be_judged(policy):
    verdicts = polls(SOME_POSITIVES, steady(0.1, 200), policy=policy, every=20)
    assert {(found.drift.state, found.shortfall) for found in verdicts.values()} == {("quiet", None)}
    assert [side.state for side in verdicts[200].maturity.sides] == ["one_class", "fair"]
    assert verdicts[200].maturity.counted == (False, True)

    draw = stretches(0.1, (PERFECT, 40), (odds_among(FLAGGED, 0.4), 20))
    assert finally_(SOME_POSITIVES, draw, policy=policy).drift.deviation.direction == "lower"


def test_flagged_cases_that_are_reviewed_at_once_do_not_wait_for_the_others():
    reviewed = Labelling("", by_side(after(5), OVERNIGHT), by_side(after(40), OVERNIGHT))
    found = finally_(reviewed, stretches(0.1, (PERFECT, 90), (odds_among(FLAGGED, 0.4), 10)))
    assert (found.drift.state, found.drift.deviation.direction) == ("drift", "lower")
    assert [side.cutoff for side in found.maturity.sides] == [day(60), day(100)]
    assert (found.maturity.cutoff, found.coverage.unchecked) == (day(60), None)


def test_days_that_await_one_side_are_not_mature_for_all_traffic():
    found = finally_(both(by_side(after(30), OVERNIGHT)), steady(0.1, 100))
    assert (found.maturity.cutoff, found.drift.days[-1]) == (day(70), day(99))


@pytest.mark.parametrize(("odds", "state"), [(1, "quiet"), (3, "drift")])
def test_a_random_few_of_the_flagged_cases_are_enough_to_check_them(odds, state):
    found = finally_(
        both(by_side(OVERNIGHT, after(0, share=0.1))),
        stretches(0.1, (PERFECT, 50), (odds_among(FLAGGED, odds), 40)),
    )
    assert (found.drift.state, found.coverage.unchecked) == (state, None)


@pytest.mark.parametrize("per_day", [500, 100_000])
@pytest.mark.parametrize("negatives", [0.9, 1.0])
def test_positives_that_trickle_in_for_months_are_waited_for(per_day, negatives):
    slow = Labelling("", gradually(30, share=0.9), after(0, share=negatives))
    verdicts = polls(slow, stretches(0.1, (Scenario("", per_day=per_day), 200)), every=8)
    assert not any(found.drift.alarmed for found in verdicts.values())


def test_a_fall_shows_once_the_slow_positives_have_had_their_time():
    slow = Labelling("", gradually(30, share=0.9), after(0, share=0.9))
    found = finally_(slow, stretches(0.1, (PERFECT, 100), (Scenario("", odds_times(0.5)), 120)))
    assert (found.drift.state, found.drift.deviation.direction) == ("drift", "lower")


@pytest.mark.parametrize("days_blocking", [16, 50])
def test_a_team_that_starts_to_block_is_judged_on_its_newest_labels(days_blocking):
    blocking = both(by_side(OVERNIGHT, until(200, OVERNIGHT)))
    found = finally_(blocking, stretches(0.1, (PERFECT, 200), (odds_among(~FLAGGED, 3), days_blocking)))
    assert (found.drift.state, found.drift.early_warning) == ("drift", False)
    assert found.maturity.cutoff == day(200 + days_blocking)
    assert days_blocking < 30 or found.coverage.unchecked.side == 1


@pytest.mark.parametrize("labelled", [EDGES[1:] <= 0.05, EDGES[1:] <= 0.4, EDGES[:-1] >= 0.03])
def test_a_cut_off_of_the_teams_own_is_treated_as_the_threshold_is(labelled):
    draw = stretches(0.1, (Scenario("", odds_times(0.4), per_day=1000), 30))
    found = finally_(both(lambda days, _: np.ones((len(days), 1)) * labelled), draw)
    assert (found.drift.state, found.drift.deviation.direction) == ("drift", "lower")
    assert found.coverage.unchecked.share == pytest.approx(draw.cases[:, ~labelled].sum() / draw.cases.sum())
