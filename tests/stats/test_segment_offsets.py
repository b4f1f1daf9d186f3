import numpy as np
import pytest
from scipy.special import logit
from sklearn.linear_model import LogisticRegression

from calibrant.stats.segment_offsets import fit_offsets
from tests.support.planted import REGIONS, draw_cases


def expected_loss(truth, probability):
    return -np.mean(truth * np.log(probability) + (1 - truth) * np.log1p(-probability))


@pytest.mark.parametrize("seed", range(3))
def test_one_wrong_segment_is_put_right_and_the_others_stay(seed):
    cases = draw_cases(seed)
    regions = cases.values["region"]
    shift = np.log(3) * (regions == REGIONS[3])
    labels, truth, log_odds = cases.labels(shift), cases.truth(shift), logit(cases.probability)[:, None]
    overall = LogisticRegression(C=1e6).fit(log_odds, labels).predict_proba(log_odds)[:, 1]

    repaired = fit_offsets(overall, labels, regions, days=cases.days)(overall, regions)

    before, after, best = (expected_loss(truth, each) for each in (cases.probability, repaired, truth))
    assert before - after >= 0.9 * (before - best)
    moved = logit(repaired) - logit(cases.probability)
    assert max(abs(moved[regions == each].mean()) for each in REGIONS if each != REGIONS[3]) < np.log(1.1)


def test_segments_that_all_differ_get_their_own_levels():
    cases = draw_cases(0, rows=60_000)
    regions, levels = cases.values["region"], dict(zip(REGIONS, np.linspace(-1, 1, 8), strict=True))
    offsets = fit_offsets(
        cases.probability, cases.labels(np.array([levels[each] for each in regions])), regions
    )

    found = {each: offsets.shift + offsets.by_value.get(each, 0) for each in REGIONS}
    assert found == pytest.approx(levels, abs=0.2)


def test_a_few_labels_or_a_few_bad_days_move_little():
    cases = draw_cases(1)
    regions = cases.values["region"]
    swings = cases.random.normal(0, 0.7, (30, 8))[cases.days, [REGIONS.index(each) for each in regions]]
    labels = cases.labels(swings)
    regions[:2], labels[:2] = "tiny", True

    offsets = fit_offsets(cases.probability, labels, regions, days=cases.days)

    assert max(map(abs, offsets.by_value.values()), default=0) < 0.15


def test_unseen_values_and_untagged_cases_get_the_overall_map():
    cases = draw_cases(2, rows=5000)
    regions = np.where(cases.values["region"] == REGIONS[0], None, cases.values["region"])
    offsets = fit_offsets(cases.probability, cases.labels(2.0 * (regions == REGIONS[1])), regions)

    unseen, untagged, wrong = offsets(np.full(3, 0.1), ["new", None, REGIONS[1]])
    assert unseen == untagged == pytest.approx(0.1, abs=0.015)
    assert wrong == pytest.approx(0.45, abs=0.06)
    assert fit_offsets(cases.probability, cases.labels(), [None] * 5000).by_value == {}
