import numpy as np
import pandas as pd
import pytest

from calibrant.domain.features import Feature, FeatureSchema
from calibrant.estimators.overlap import find_overlap

SCHEMA = FeatureSchema((Feature("a", "number"), Feature("b", "number")))


def draw(rng, rows, levels):
    values = rng.geometric(1 / levels, (rows, 2)).astype(float)
    return pd.DataFrame(np.where(values == 2, np.nan, values), columns=["a", "b"])


@pytest.mark.parametrize("levels", [2, 10, 100, 1000])
@pytest.mark.parametrize(("new", "old"), [(30, 30), (500, 2000), (2000, 200)])
def test_rows_that_repeat_by_chance_are_no_leak(levels, new, old):
    rng = np.random.default_rng(0)
    assert not any(
        find_overlap(draw(rng, new, levels), draw(rng, old, levels), SCHEMA).is_leak for _ in range(20)
    )


@pytest.mark.parametrize(("levels", "copied"), [(10**6, 10), (100, 100), (20, 500)])
def test_copied_rows_are_a_leak(levels, copied):
    rng = np.random.default_rng(0)
    training = draw(rng, 2000, levels)
    overlap = find_overlap(pd.concat([training[:copied], draw(rng, 500 - copied, levels)]), training, SCHEMA)
    assert overlap.is_leak
    assert overlap.matched >= copied


def test_the_training_file_itself_is_a_leak_however_often_its_rows_repeat():
    training = draw(np.random.default_rng(0), 2000, 2)
    assert find_overlap(training[::-1], training, SCHEMA).is_leak


def test_a_row_with_another_label_is_another_row():
    training, labels = draw(np.random.default_rng(0), 100, 10**6), np.arange(100) % 2 == 0
    assert find_overlap(training, training, SCHEMA, (labels, labels)).matched == 100
    assert find_overlap(training, training, SCHEMA, (~labels, labels)).matched == 0
