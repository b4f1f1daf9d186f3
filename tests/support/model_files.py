"""Registering a model's file, and scoring rows with the version as a server would."""

import json
import os

import numpy as np

from calibrant.datafiles.memory import table_of
from calibrant.estimators.formats import trial
from calibrant.operations.registry.register_estimator import EstimatorFile, register_estimator
from calibrant.operations.registry.serving import load_served
from tests.support.fits import TESTER, options

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before any test imports ONNX Runtime


def load_in_this_process(name, content):
    """Stands in for `trial.try_loading`, whose child process takes seconds to start."""
    if refusal := trial.refusal_of(name, content):
        raise refusal


def register_file(database, path, frame, target="y", categories=None, positive=None, **file_options):
    if categories is not None:
        file_options["categories"] = path.with_name("categories.json")
        file_options["categories"].write_text(json.dumps(categories))
    file = EstimatorFile(path, **file_options)
    return register_estimator(database, table_of(frame), file, options(target, positive=positive), TESTER)


def served_scores(database, frame):
    served = load_served(database, "m")
    requests = frame.astype(object).where(frame.notna(), None).to_dict("records")
    return served.scorer.score([served.version.estimator.schema.bind(each).row for each in requests])


def on_and_beside(points):
    """Each point, with its neighbours in float64 and in float32."""
    points = np.asarray(points, np.float64)
    points = points[np.abs(points) < 1e30]
    sides = [
        np.nextafter(points.astype(kind), kind(end))
        for kind in (np.float64, np.float32)
        for end in (-np.inf, np.inf)
    ]
    return np.concatenate([points, *sides])
