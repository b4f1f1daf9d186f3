import numpy as np

from calibrant.stats.splits import hold_out

ROWS = np.arange(1000)
LABELS = ROWS % 20 == 0


def test_a_fifth_of_each_class_is_held_out():
    held = hold_out(LABELS, None, None, 0).rows
    assert (held.sum(), LABELS[held].sum()) == (200, 10)
    assert (held != hold_out(LABELS, None, None, 1).rows).any()


def test_the_newest_rows_are_held_out_in_whole_days_whatever_the_order():
    days = np.random.default_rng(0).integers(0, 30, 1000)
    holdout = hold_out(LABELS, days, None, 0)
    assert holdout.is_newest
    assert days[holdout.rows].min() == days[~holdout.rows].max() + 1 == 24


def test_a_group_is_never_split():
    groups = ROWS % 70
    for times in (None, ROWS, ROWS // 70):
        held = hold_out(LABELS, times, groups, 0).rows
        assert 100 < held.sum() < 300
        assert not set(groups[held]) & set(groups[~held])


def test_time_gives_way_when_it_cannot_split_the_rows():
    assert not hold_out(LABELS, np.zeros(1000, int), None, 0).is_newest
    assert not hold_out(ROWS >= 950, ROWS, None, 0).is_newest


def test_nothing_is_held_out_if_the_rest_would_lack_a_class():
    assert hold_out(ROWS == 0, None, None, 0) is None
    assert hold_out(LABELS, None, np.zeros(1000, int), 0) is None
