"""Models of many classes, and traffic for them."""

import numpy as np
from scipy.special import logit, softmax

from calibrant.domain.calibrator import Calibrator
from calibrant.domain.class_map import ClassMap
from calibrant.domain.reference import Reference
from calibrant.values.labels import TOP_CLASS
from tests.support.models import store_model

NAMES = ("billing", "bug", "spam")


def simulate(rng, rows, classes=3, *, sharpness=2.5, odds=None):
    """Returns probabilities and labels. The probabilities are true unless `odds` multiplies each class's."""
    probabilities = softmax(rng.normal(0, sharpness, (rows, classes)), axis=1)
    truth = probabilities * (1 if odds is None else np.asarray(odds))
    drawn = rng.random((rows, 1)) * truth.sum(axis=1, keepdims=True)
    return probabilities, (truth.cumsum(axis=1) < drawn).sum(axis=1)


def _reference(p):
    v, x = p * (1 - p), logit(p)
    centre = np.average(x, weights=v)
    return Reference(p.mean(), len(p), v.sum(), centre, (v * (x - centre) ** 2).sum())


def version_of(names=NAMES, **map_fields):
    """Returns the fields of a score-only version that serves the scores of `simulate` as they are."""
    fitted, _ = simulate(np.random.default_rng(0), 10_000, len(names))
    return {
        "calibrator": Calibrator("temperature", classes=ClassMap(tuple(names), **map_fields)),
        "reference": _reference(fitted.max(axis=1)),
        "class_references": tuple(map(_reference, fitted.T)),
    }


def store_class_model(database, name="m", names=NAMES, *, threshold=0.8, **fields):
    classes = (TOP_CLASS.positive, TOP_CLASS.negative)
    return store_model(database, name, classes=classes, threshold=threshold, **version_of(names) | fields)
