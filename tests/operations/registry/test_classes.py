"""The gate and recalibration, for a model of many classes."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn import metrics

from calibrant.datafiles.memory import table_of
from calibrant.domain.threshold import ThresholdRule
from calibrant.domain.times import now, to_datetime
from calibrant.errors import InvalidInput
from calibrant.operations.outcomes.record import Observation, record_outcomes
from calibrant.operations.predictions.predict import predict
from calibrant.operations.registry.gate_file import GateFile
from calibrant.operations.registry.models import change_policy
from calibrant.operations.registry.options import FitOptions
from calibrant.operations.registry.promote import promote
from calibrant.operations.registry.recalibrate import recalibrate
from calibrant.operations.registry.register import register_scores
from calibrant.operations.registry.serving import load_served
from calibrant.operations.registry.shadow import start_shadow
from calibrant.operations.registry.threshold import change_threshold
from calibrant.operations.registry.train import train
from calibrant.schemas.models import PolicyChange, RecalibrateRequest
from calibrant.schemas.predictions import PredictItem
from calibrant.settings import Settings
from tests.support.classes import NAMES, simulate
from tests.support.databases import on_both
from tests.support.fits import TESTER

COSTS = ThresholdRule(4, 1)


def draw(rows, seed, names=NAMES, **options):
    scores, labels = simulate(np.random.default_rng(seed), rows, len(names), **options)
    return scores, np.array(names)[labels]


def register(database, scores, labels, names=NAMES, rule=COSTS, **options):
    table = table_of(pd.DataFrame(scores, columns=names).assign(label=labels))
    return register_scores(database, table, names, FitOptions("m", "label", rule, **options), TESTER)


def by_name(scores, names=NAMES):
    return pd.DataFrame(scores, columns=names).to_dict("records")


def send(database, labels, days=(10, 1), keep=lambda answer: True, **inputs):
    change_policy(database, "m", PolicyChange(label_maturity="0d"), "tester")
    served, ages = load_served(database, "m"), np.linspace(*days, len(labels))
    items = [
        PredictItem(predicted_at=to_datetime(now()) - timedelta(age), **dict(zip(inputs, given, strict=True)))
        for age, *given in zip(ages, *inputs.values(), strict=True)
    ]
    answers = zip(predict(database, served, items), labels.tolist(), strict=True)
    record_outcomes(
        database, served.model, [Observation(a["id"], y, None, None) for a, y in answers if keep(a)]
    )


def refit(database, **request):
    return recalibrate(database, "m", RecalibrateRequest(**request), Settings(), "tester")


def gate_on(database, number, before, after, labels, names=NAMES):
    old, new = pd.DataFrame(before, columns=NAMES), pd.DataFrame(after, columns=names)
    old, new = old.add_prefix("old_"), new.add_prefix("new_").iloc[:, ::-1]
    file = GateFile(table_of(old.join(new).assign(label=labels)), None, tuple(new), tuple(old))
    return promote(database, "m", number, TESTER, Settings(), file=file).gate


def checks(gate):
    return {check.name: check for check in gate.checks}


def blurred(scores, noise, seed=0):
    return softmax(np.log(scores) + np.random.default_rng(seed + 100).normal(0, noise, scores.shape), axis=1)


@on_both
def test_recalibrating_repairs_a_class_from_when_it_moved(database):
    register(database, *draw(4000, 0))
    odds = np.array([1, 3, 1])
    for seed, days, shift in ((1, (25, 12), None), (3, (10, 1), odds)):
        scores, labels = draw(2500, seed, odds=shift)
        send(database, labels, days, scores=by_name(scores))
    found = refit(database, promote=True)
    assert (found.promoted, found.fit.calibration.method) == (True, "vector")
    assert "since the drift began" in found.gate.notes[0]
    version, truth = load_served(database, "m").version, softmax(np.log(scores * odds), axis=1)
    assert version.calibrator(scores).mean(axis=0) == pytest.approx(truth.mean(axis=0), abs=0.025)
    assert version.class_references[1].base_rate == pytest.approx(truth[:, 1].mean(), abs=0.04)
    with pytest.raises(InvalidInput, match="one for each of many classes"):
        refit(database, by="region")


def test_labels_of_only_the_unsure_cases_repair_it_too_and_a_new_class_is_pointed_out(database):
    register(database, *draw(4000, 0))
    scores, labels = draw(5000, 1, odds=[1, 3, 1])
    labels[::200] = "refund"
    send(database, labels, keep=lambda answer: not answer["decision"], scores=by_name(scores))
    found, truth = refit(database, window="30d"), softmax(np.log(scores * [1, 3, 1]), axis=1)
    version = load_served(database, "m", found.version).version
    assert found.gate.verdict == "passed"
    assert "unknown_classes" in [each.code for each in found.fit.warnings]
    assert version.calibrator(scores).mean(axis=0) == pytest.approx(truth.mean(axis=0), abs=0.025)
    assert version.reference.base_rate == pytest.approx(truth.max(axis=1).mean(), abs=0.04)


def test_a_new_threshold_is_priced_and_capped_on_the_top_class(database):
    register(database, *draw(2000, 0), calibration="none", rule=ThresholdRule(fixed=0.5))
    scores, labels = draw(1000, 1)
    send(database, labels, scores=by_name(scores))
    found = change_threshold(database, "m", ThresholdRule(4, 1, fixed=0.8), TESTER, Settings())
    right, acted = np.array(NAMES)[scores.argmax(axis=1)] == labels, scores.max(axis=1) >= 0.8
    assert checks(found.gate)["cost"].candidate == pytest.approx(np.where(acted, 4 * ~right, right).mean())
    capped = change_threshold(database, "m", ThresholdRule(max_flag_rate=0.3), TESTER, Settings())
    assert capped.workload.flag_rate == pytest.approx(0.3, abs=0.002)


@pytest.mark.parametrize(("noises", "verdict"), [((3, 0), "passed"), ((0, 1.5), "failed")])
def test_the_gate_pairs_log_loss_over_all_classes(database, noises, verdict):
    (fit, fit_labels), (scores, labels) = draw(3000, 0, sharpness=1), draw(3000, 1, sharpness=1)
    for noise in noises:
        register(database, blurred(fit, noise), fit_labels, rule=ThresholdRule(9, 1))
    given = [blurred(scores, noise, 1) for noise in noises]
    served = [load_served(database, "m", n).version.calibrator(each) for n, each in enumerate(given, 1)]
    gate = gate_on(database, 2, *given, labels)
    # The better version is right more often below the threshold, which must not count against its cost.
    assert gate.verdict == verdict
    for name, metric in (("log_loss", metrics.log_loss), ("brier", metrics.brier_score_loss)):
        found = checks(gate)[name]
        assert [found.baseline, found.candidate] == pytest.approx([metric(labels, each) for each in served])


def test_the_gate_knows_the_rows_of_the_fit(database):
    scores, labels = draw(1000, 0)
    register(database, scores, labels)
    register(database, blurred(scores, 1), labels)
    assert "was fitted on" in gate_on(database, 2, scores, blurred(scores, 1), labels).summary


def test_a_new_class_does_not_excuse_worse_probabilities_of_the_others(database):
    names = (*NAMES, "refund")
    register(database, *draw(2000, 0))
    fit, fit_labels = draw(2000, 1, names)
    register(database, blurred(fit, 2), fit_labels, names)
    register(database, fit, fit_labels, names)
    scores, labels = draw(2000, 2, names)
    old = softmax(np.log(scores[:, :3]), axis=1)
    assert (
        checks(gate_on(database, 2, old, blurred(scores, 2, 1), labels, names))["log_loss"].status == "failed"
    )
    assert gate_on(database, 3, old, scores, labels, names).verdict == "passed"


def test_a_shadows_stored_scores_are_gated(database):
    fit, fit_labels = draw(2000, 0)
    register(database, blurred(fit, 2), fit_labels)
    register(database, fit, fit_labels)
    start_shadow(database, "m", 2, TESTER)
    scores, labels = draw(1000, 1)
    send(database, labels, scores=by_name(blurred(scores, 2, 1)), shadow_scores=by_name(scores))
    expected = metrics.log_loss(labels, load_served(database, "m", 2).version.calibrator(scores))
    gate = promote(database, "m", 2, TESTER, Settings()).gate
    assert (gate.verdict, checks(gate)["log_loss"].candidate) == ("passed", pytest.approx(expected))


def test_stored_features_are_scored_again_by_a_candidate_with_a_new_class(database):
    names, inputs = (*NAMES, "refund"), list("abcd")
    scores, labels = draw(2400, 0, names)
    frame = pd.DataFrame(np.log(scores), columns=inputs).assign(label=labels)
    for rows in (frame[:600].query("label != 'refund'"), frame[600:1200]):
        train(database, table_of(rows), FitOptions("m", "label", COSTS), TESTER, "logistic")
    send(database, labels[1200:1400], features=frame[inputs][1200:1400].to_dict("records"))
    send(database, labels[1400:], (0, 0), features=frame[inputs][1400:].to_dict("records"))
    gate = promote(database, "m", 2, TESTER, Settings()).gate
    assert (gate.verdict, gate.rows) == ("passed", 1000)


def test_versions_are_registered_and_gated_over_http(api):
    (fit, fit_labels), (scores, labels) = draw(400, 0), draw(400, 1)
    for given in (blurred(fit, 3), fit):
        rows = [{"scores": s, "label": y} for s, y in zip(by_name(given), fit_labels, strict=True)]
        made = api.post("/models/m/versions", json={"rows": rows, "fp_cost": 4, "fn_cost": 1})
        assert list(made.json()["data"]["classes"]) == api.get("/models/m").json()["classes"] == list(NAMES)
    del rows[7]["scores"]["bug"]
    refused = api.post("/models/m/versions", json={"rows": rows, "threshold": 0.5})
    assert (refused.status_code, refused.json()["errors"][0]["pointer"]) == (422, "/rows/7/scores")
    assert "'bug'" in refused.json()["detail"]
    paired = zip(by_name(scores), by_name(blurred(scores, 3, 1)), labels, strict=True)
    rows = [{"scores": new, "baseline_scores": old, "label": y} for new, old, y in paired]
    assert api.post("/models/m/promote", json={"version": 2, "rows": rows}).json()["active_version"] == 2
