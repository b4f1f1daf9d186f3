import numpy as np
import pandas as pd
import pytest

from calibrant.datafiles.memory import table_of
from calibrant.operations.registry.serving import load_served
from calibrant.operations.registry.train import train
from tests.support.fits import TESTER, options, subscribers, train_subscribers
from tests.support.shared_data import data_file


def test_telco_trains_as_it_is(database):
    shares = []
    path = data_file("Telco-Customer-Churn.csv")
    report = train(database, path, options("Churn"), TESTER, progress=lambda _, share: shares.append(share))
    assert report.metrics.roc_auc > 0.82
    assert report.metrics.ece_15_bins < 2 * report.metrics.ece_noise_floor
    assert report.data.left_out == {"customerID": "looks like an identifier"}
    kinds = {each.name: each.kind for each in load_served(database, "m").version.estimator.schema.features}
    assert kinds["TotalCharges"] == "number"
    assert "scikit-learn" in report.packages
    assert max(share for share in shares if share) == 1


def test_groups_keep_an_estimator_from_being_judged_on_what_it_memorised(database):
    random = np.random.default_rng(0)
    customer = np.arange(150).repeat(6)
    frame = pd.DataFrame(random.normal(size=(150, 3))[customer], columns=list("abc"))
    frame = frame.assign(who=customer, label=(random.random(150) < 0.4)[customer])
    fooled = train(database, table_of(frame), options(drop=("who",), group_column="none"), TESTER)
    honest = train(database, table_of(frame), options(group_column="who"), TESTER)
    assert fooled.metrics.roc_auc > 0.85
    assert honest.metrics.roc_auc < 0.7
    assert honest.features == list("abc")
    # The calibrator saw no memorised scores either: it does no better than a coin.
    assert fooled.calibration.comparison[0].log_loss < 0.5 < 0.64 < honest.calibration.comparison[0].log_loss


def test_the_same_seed_gives_the_same_version(database):
    first, again, other = (train_subscribers(database, subscribers(200), seed=seed) for seed in (1, 1, 2))
    assert first.metrics == again.metrics != other.metrics
    assert first.dataset_hash == other.dataset_hash


@pytest.mark.parametrize(("recipe", "rows"), [("boosting", 2), ("forest", 2), ("logistic", 7)])
def test_a_tiny_file_trains_and_says_how_little_that_shows(database, recipe, rows):
    frame = pd.DataFrame({"x": np.arange(rows) * 1.5, "label": np.arange(rows) % 2})
    report = train(database, table_of(frame), options(), TESTER, recipe)
    assert {"not_evaluated", "one_class_held_out"} & {warning.code for warning in report.warnings}
    assert report.active
