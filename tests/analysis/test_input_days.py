import numpy as np
import pytest

from calibrant.analysis.explain.input_days import DaySample, Rescoring, summarise_day
from calibrant.domain.estimator import EstimatorSpec
from calibrant.domain.features import UNSEEN, Feature, FeatureSchema
from calibrant.stats.inputs.profile import profile_of, profile_of_probes

UNLISTED = FeatureSchema((Feature("plan", "category"),))  # as from CatBoost, whose file has only hashes


def plans(count, seed):
    return [[each] for each in np.random.default_rng(seed).choice(["Basic", "Plus", "Pro"], count).tolist()]


@pytest.mark.parametrize(
    ("break_it", "symptoms"), [(str, []), (str.lower, ["unseen"]), (lambda _: None, ["missing"])]
)
def test_categories_that_the_model_does_not_list_are_watched(break_it, symptoms):
    spec = EstimatorSpec("", "", UNLISTED, "predict_proba", 1, {}, [[UNSEEN]], [0.5])
    rows = plans(300, 1) + [[break_it(plan)] for (plan,) in plans(300, 2)]
    rescoring = Rescoring(lambda rows: np.array([row == ["Pro"] for row in rows]), lambda since: [])
    profiles = profile_of(UNLISTED, plans(1000, 0), None)
    _, found = summarise_day(spec, profiles, None, DaySample(np.arange(600), rows), rescoring)
    assert [each.symptom for each in found] == symptoms
    assert all(each.moved == pytest.approx(1 / 3, abs=0.05) for each in found)


def test_a_profile_keeps_no_free_text():
    notes = [[f"note {number}"] for number in range(900)] + [["thanks"]] * 100
    for (profile,) in profile_of(UNLISTED, notes, None), profile_of_probes(UNLISTED, [[UNSEEN]] * 64):
        assert profile.categories == profile.draws == ()
