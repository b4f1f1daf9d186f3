"""Each calibrator's held-out log loss on a balanced forest, beside scikit-learn's."""

from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import log_loss

from calibrant.stats.calibrators import fit_calibrator

METHODS = ("beta", "sigmoid", "isotonic", "temperature", "none")
REFERENCE = "scikit-learn's sigmoid"


def log_losses(seed, rows, noise):
    """300 trees and 2% positives. It trains on `rows`, calibrates on as many, and is tested on twice that."""
    features, labels = make_classification(
        4 * rows, n_features=20, n_informative=8, weights=[0.98 + noise / 2], flip_y=noise, random_state=seed
    )
    train, fit, test = slice(rows), slice(rows, 2 * rows), slice(2 * rows, None)
    forest = RandomForestClassifier(300, class_weight="balanced", random_state=seed)
    forest.fit(features[train], labels[train])
    theirs = CalibratedClassifierCV(FrozenEstimator(forest), method="sigmoid", cv=2).fit(
        features[fit], labels[fit]
    )
    known, unseen = (forest.predict_proba(features[part])[:, 1] for part in (fit, test))
    forecasts = {
        method: fit_calibrator(method, known, labels[fit] == 1, bounded=True)(unseen) for method in METHODS
    }
    forecasts[REFERENCE] = theirs.predict_proba(features[test])[:, 1]
    return {name: log_loss(labels[test], forecast) for name, forecast in forecasts.items()}
