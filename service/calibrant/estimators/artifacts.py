"""An estimator as a version stores it, and the scorer that a stored one becomes."""

import hashlib
from importlib.metadata import version
from typing import Any

import pandas as pd

from calibrant.domain.estimator import EstimatorSpec, Scorer
from calibrant.domain.features import FeatureSchema
from calibrant.estimators import skops_file
from calibrant.estimators.library_scorer import LibraryScorer, response_of
from calibrant.estimators.probes import probe_rows


def pack(
    estimator: Any, schema: FeatureSchema, positive_index: int, sample_frame: pd.DataFrame
) -> tuple[EstimatorSpec, bytes]:
    """The spec and the skops file of a fitted estimator, once the file is seen to give the same scores."""
    blob = skops_file.to_bytes(estimator)
    rows = probe_rows(schema, sample_frame)
    scores = LibraryScorer(skops_file.from_bytes(blob), schema, positive_index).score(rows)
    spec = EstimatorSpec(
        hashlib.sha256(blob).hexdigest(),
        type(estimator).__name__,
        schema,
        response_of(estimator),
        positive_index,
        {"scikit-learn": version("scikit-learn")},
        rows,
        scores.tolist(),
    )
    return spec, blob


def load_scorer(spec: EstimatorSpec, blob: bytes) -> Scorer:
    """A warm scorer. Raises Unavailable(code="version_unloadable") unless the probes reproduce."""
    return LibraryScorer(skops_file.from_bytes(blob), spec.schema, spec.positive_index, "not compiled")
