import joblib
import numpy as np
import pytest
import skops.io
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

from calibrant.datafiles.memory import table_of
from calibrant.errors import InvalidInput
from calibrant.operations.registry.describe import list_models
from calibrant.operations.registry.register_estimator import EstimatorFile, register_estimator
from calibrant.operations.registry.serving import load_served
from tests.support.fits import TESTER, options, subscribers

TRAINING, CALIBRATION = subscribers(seed=1), subscribers(seed=2)


def pipeline(model, frame=TRAINING):
    prepare = make_column_transformer((OneHotEncoder(), ["plan"]), (StandardScaler(), ["age"]))
    return make_pipeline(prepare, model).fit(frame.drop(columns="outcome"), frame["outcome"])


@pytest.fixture
def register(database, tmp_path):
    def run(estimator, frame=CALIBRATION, train_data=None, **others):
        skops.io.dump(estimator, tmp_path / "m.skops")
        file = EstimatorFile(
            tmp_path / "m.skops", train_data=None if train_data is None else table_of(train_data)
        )
        return register_estimator(
            database, table_of(frame), file, options("outcome", positive="churn", **others), TESTER
        )

    return run


def probabilities(database, frame):
    served = load_served(database, "m")
    rows = [served.version.estimator.schema.bind(each).row for each in frame.to_dict("records")]
    return served.version.calibrator(served.scorer.score(rows))


def test_balanced_class_weights_do_not_inflate_the_probability(database, register):
    frame = subscribers(30_000)
    frame = frame[(frame["outcome"] == "stay") | (frame.index % 7 == 0)]
    assert (frame["outcome"] == "churn").mean() == pytest.approx(0.06, abs=0.01)
    report = register(pipeline(LogisticRegression(class_weight="balanced"), frame[:5000]), frame[5000:15_000])
    assert report.metrics_before.mean_probability > 0.25
    assert probabilities(database, frame[15_000:]).mean() == pytest.approx(0.06, abs=0.01)


def test_margins_are_calibrated_towards_the_positive_class_although_it_sorts_first(database, register):
    report = register(pipeline(LinearSVC()), CALIBRATION.rename(columns={"age": "Age "}))
    assert (report.calibration.method, report.metrics_before.brier) == ("sigmoid", None)
    assert report.metrics_before.roc_auc > 0.7
    assert report.data.left_out == {"visits": "is not an input of the estimator"}
    assert np.corrcoef(probabilities(database, TRAINING), TRAINING["outcome"] == "churn")[0, 1] > 0.3


def test_an_estimator_of_bare_arrays_takes_the_columns_in_order(database, register):
    model = LogisticRegression().fit(TRAINING[["age", "visits"]].to_numpy(), TRAINING["outcome"] == "churn")
    register(model, drop=("plan",), calibration="none")
    expected = model.predict_proba(TRAINING[["age", "visits"]].to_numpy())[:, 1]
    assert probabilities(database, TRAINING) == pytest.approx(expected)


def test_rows_that_the_estimator_trained_on_are_refused(database, register):
    model = pipeline(LogisticRegression())
    with pytest.raises(InvalidInput, match="500 of the 500 calibration rows are also in `train_data`"):
        register(model, TRAINING[:500], train_data=TRAINING)
    assert not list_models(database).models
    assert register(model, CALIBRATION.round(), train_data=TRAINING.round()).active


def test_an_estimator_with_other_classes_is_refused(register):
    with pytest.raises(InvalidInput, match="classes are 'churn' and 'keep'"):
        register(pipeline(LogisticRegression(), TRAINING.replace({"outcome": {"stay": "keep"}})))


def test_a_pickle_needs_trust(calibrant, tmp_path):
    joblib.dump(pipeline(LogisticRegression()), tmp_path / "m.joblib")
    CALIBRATION.to_csv(tmp_path / "rows.csv", index=False)
    command = (
        "register rows.csv --model m --target outcome --positive churn --estimator m.joblib --threshold .5"
    )
    assert "--trust-pickle" in calibrant(*command.split()).stderr
    assert calibrant(*command.split(), "--trust-pickle").returncode == 0
