import numpy as np
import pytest

from calibrant.stats.drift.streams import TOP_CLASS_SHARERS, class_sharers
from tests.support.class_scenarios import PAIRED, SKEWED


@pytest.mark.parametrize("classes", [3, 10, 100])
def test_the_streams_share_one_risk(classes):
    assert 1 / TOP_CLASS_SHARERS + classes / class_sharers(classes) == pytest.approx(1)


@pytest.mark.parametrize(("model", "index"), [(SKEWED, 1), (PAIRED, 3)])
def test_the_class_that_rose_is_named_though_those_that_it_pushed_down_alarm_too(model, index):
    rng = np.random.default_rng(0)
    references, draws = model.references(rng), model.draw(rng, 60, odds=model.doubled(index) ** 2, onset=20)
    alarms = model.alarms(draws, references)
    assert not alarms[:, :20].any()
    assert alarms[1:, -1].sum() > 1
    assert model.named(draws, references, 60) == index
