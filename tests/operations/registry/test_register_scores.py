import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from sklearn import metrics

from calibrant.analysis.fit.calibration import calibrator_for
from calibrant.domain.threshold import ThresholdRule
from calibrant.errors import InvalidInput
from calibrant.operations.registry.describe import describe_model
from calibrant.operations.registry.serving import load_served
from calibrant.stats.calibrators import fit_calibrator
from tests.support.databases import on_both
from tests.support.fits import register_rows, scored_rows


def codes(report):
    return {warning.code for warning in report.warnings}


def stored(database):
    return load_served(database, "m").version


@on_both
def test_the_newest_rows_evaluate_a_fit_that_never_saw_them_and_the_stored_one_uses_all(database):
    frame = scored_rows().assign(day=pd.date_range("2025-01-01", periods=100).repeat(50))
    frame["score"] **= 0.6
    report = register_rows(database, frame.sample(frac=1, random_state=0), time_column="day")

    scores, labels = frame["score"].to_numpy(), frame["label"].to_numpy(bool)
    y, p = labels[4000:], fit_calibrator("beta", scores[:4000], labels[:4000], bounded=True)(scores[4000:])
    for found, forecast in ((report.metrics, p), (report.metrics_before, scores[4000:])):
        assert found.roc_auc == pytest.approx(metrics.roc_auc_score(y, forecast), abs=1e-7)
        assert found.average_precision == pytest.approx(
            metrics.average_precision_score(y, forecast), abs=1e-7
        )
        assert found.brier == pytest.approx(metrics.brier_score_loss(y, forecast), abs=1e-7)
        assert found.log_loss == pytest.approx(metrics.log_loss(y, forecast), abs=1e-7)
        gaps = pd.Series(y - forecast).groupby(np.ceil(forecast * 15)).sum()
        assert found.ece_15_bins == pytest.approx(gaps.abs().sum() / 1000, abs=1e-7)
    _, fp, fn, _ = metrics.confusion_matrix(y, p >= 0.2).ravel()
    errors = report.threshold
    assert (errors.false_positives, errors.false_negatives, errors.expected_cost) == (fp, fn, fp + 4 * fn)
    assert (report.n_val, report.positive_rate_val) == (1000, y.mean())
    assert sum(each.count for each in report.bins) == sum(each.count for each in report.cells) == 1000

    version = stored(database)
    assert version.calibrator(scores) == pytest.approx(
        fit_calibrator("beta", scores, labels, bounded=True)(scores)
    )
    assert (version.reference.rows, version.reference.base_rate) == (5000, labels.mean())
    assert version.reference.calibration_residuals


@pytest.mark.parametrize("method", ["beta", "sigmoid", "isotonic"])
def test_a_true_base_rate_undoes_undersampling_everywhere(database, method):
    population = scored_rows(60_000, centre=-4.4)
    kept = population[(population["label"] == 1) | (population.index % 20 == 0)]
    rule = ThresholdRule(max_flag_rate=0.05)
    report = register_rows(database, kept, true_base_rate=0.02, rule=rule, calibration=method)
    version = stored(database)
    probability = version.calibrator(population["score"].to_numpy())
    assert probability.mean() == pytest.approx(0.02, rel=0.1)
    fewest = 0.01 if method == "isotonic" else 0.04  # its ties are flagged whole or not at all
    assert fewest < (probability >= version.threshold).mean() < 0.06
    assert version.reference.base_rate == pytest.approx(0.02)
    assert report.positive_rate_val == pytest.approx(0.02, rel=0.02)
    assert report.metrics.brier == pytest.approx(0.019, rel=0.1)


@pytest.mark.parametrize("method", ["beta", "sigmoid", "isotonic", "temperature", "none"])
def test_two_rows_fit_and_say_that_nothing_was_evaluated(database, method):
    report = register_rows(database, {"score": [0.2, 0.7], "label": [0, 1]}, calibration=method)
    assert (report.n_val, report.metrics.brier, report.threshold.expected_cost) == (0, None, None)
    assert "not_evaluated" in codes(report)
    low, high = stored(database).calibrator(np.array([0.2, 0.7]))
    assert 0 <= low < high <= 1


def test_without_a_calibrator_the_score_is_unchanged_and_costs_are_swept(database):
    report = register_rows(database, scored_rows().eval("score = score / 10"), calibration="none")
    assert stored(database).calibrator(np.array([0.0, 0.123])).tolist() == [0.0, 0.123]
    assert report.threshold.threshold == pytest.approx(0.02, rel=0.3)


def test_unbounded_scores_get_a_sigmoid_and_no_probability_metrics_before_it(database):
    frame = scored_rows()
    margins = frame.assign(score=logit(frame["score"]))
    report = register_rows(database, margins)
    assert (report.calibration.method, report.metrics_before.brier) == ("sigmoid", None)
    assert report.metrics_before.roc_auc == report.metrics.roc_auc
    with pytest.raises(InvalidInput, match="`calibration` to sigmoid"):
        register_rows(database, margins, calibration="none")


def test_scores_that_run_backwards_still_give_true_probabilities(database):
    report = register_rows(database, scored_rows().eval("score = 1 - score"))
    assert "scores_reversed" in codes(report)
    assert stored(database).calibrator(np.array([0.7, 0.95])) == pytest.approx([0.3, 0.05], rel=0.2)


def test_isotonic_on_few_positives_is_warned_of(database):
    assert codes(register_rows(database, scored_rows())) == set()
    report = register_rows(database, scored_rows(600, seed=3), calibration="isotonic")
    assert {"isotonic_few_positives", "auc_lowered"} <= codes(report)


def test_a_later_version_is_a_candidate_with_the_models_classes(database):
    frame = scored_rows(300)
    named = frame.assign(label=np.where(frame["label"], "fraud", "fine"))
    assert register_rows(database, named, positive="fraud").active
    second = register_rows(database, named)
    assert (second.version, second.active, second.positive_class) == (2, False, "fraud")
    for rows, positive in ((named, "fine"), (named.replace({"label": {"fraud": "abuse"}}), None)):
        with pytest.raises(InvalidInput, match="must have the model's classes"):
            register_rows(database, rows, positive=positive)
    assert describe_model(database, "m").latest_version == 2


@pytest.mark.parametrize(("method", "true_base_rate"), [(None, None), ("isotonic", 0.02)])
def test_arrays_give_the_calibrator_that_is_stored(database, method, true_base_rate):
    frame = scored_rows(800).assign(w=np.linspace(0.5, 3, 800))
    register_rows(database, frame, weight_column="w", calibration=method, true_base_rate=true_base_rate)
    arrays = frame["score"].to_numpy(), frame["label"].to_numpy(bool), frame["w"].to_numpy()
    assert (
        calibrator_for(*arrays, method=method, true_base_rate=true_base_rate) == stored(database).calibrator
    )
