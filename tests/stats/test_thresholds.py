import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from calibrant.domain.threshold import ThresholdRule
from calibrant.stats.thresholds import Sweep, choose_threshold

ROWS = st.lists(
    st.tuples(st.sampled_from([0, 0.1, 0.25, 0.3, 0.8, 1]), st.booleans()), min_size=1, max_size=30
)


def columns(rows):
    probability, labels = zip(*rows, strict=True)
    return np.array(probability, float), np.array(labels)


def test_a_probability_equal_to_the_threshold_is_flagged():
    sweep = Sweep.of(np.array([0.1, 0.25, 0.25]), np.array([False, False, True]))
    at = sweep.position(0.25)
    assert (sweep.flag_rate[at], sweep.false_positives[at], sweep.false_negatives[at]) == (2 / 3, 1, 0)


@given(ROWS, st.floats(0, 1))
def test_every_stored_point_equals_a_direct_count(rows, kept):
    probability, labels = columns(rows)
    sweep = Sweep.of(probability, labels).thinned(kept)
    assert kept in sweep.thresholds
    flagged = probability >= sweep.thresholds[:, None]
    assert sweep.flag_rate == pytest.approx(flagged.mean(axis=1))
    assert sweep.false_positives.tolist() == (flagged & ~labels).sum(axis=1).tolist()
    assert sweep.false_negatives.tolist() == (~flagged & labels).sum(axis=1).tolist()


@given(ROWS)
def test_no_threshold_is_cheaper_than_the_sweeps(rows):
    probability, labels = columns(rows)
    sweep = Sweep.of(probability, labels)

    def cost(threshold):
        return np.where(labels, 3, 1) @ ((probability >= threshold) != labels)

    chosen = choose_threshold(ThresholdRule(1, 3, sweep=True), sweep, sweep, None)
    assert cost(chosen) == min(map(cost, np.linspace(0, 1.1, 45)))


@given(ROWS, st.floats(0.01, 1))
def test_a_cap_holds_with_ties_and_flags_as_many_as_it_may(rows, cap):
    probability, labels = columns(rows)
    sweep = Sweep.of(probability, labels)
    flagged = probability >= choose_threshold(ThresholdRule(max_flag_rate=cap), sweep, sweep, cap)
    assert flagged.mean() <= cap + 1e-9
    assert flagged.all() or (probability >= probability[~flagged].max()).mean() > cap


@pytest.mark.parametrize(("cap", "expected"), [(None, 0.2), (0.9, 0.2), (0.1, 0.9)])
def test_a_cap_only_ever_raises_the_threshold_of_the_costs(cap, expected):
    sweep = Sweep.of(np.arange(100) / 100, np.arange(100) % 2 == 0)
    assert choose_threshold(ThresholdRule(1, 4, max_flag_rate=cap), sweep, sweep, cap) == expected
