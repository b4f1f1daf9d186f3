"""imbalanced-learn's pipelines, whose samplers act only while fitting."""

import io
import zipfile
from importlib import import_module
from typing import Any

from sklearn.pipeline import Pipeline

from calibrant.estimators.columns import library_of
from calibrant.estimators.parts import parts_of


def sampling_types(skops_content: bytes) -> list[str]:
    """The pipeline and the samplers, if the file has any. They restore themselves as any estimator does."""
    if b'"imblearn.' not in zipfile.ZipFile(io.BytesIO(skops_content)).read("schema.json"):
        return []
    families = [import_module(f"imblearn.{name}") for name in ("over_sampling", "under_sampling", "combine")]
    samplers = [getattr(family, name) for family in families for name in family.__all__]
    return ["imblearn.pipeline.Pipeline", *(f"{each.__module__}.{each.__name__}" for each in samplers)]


def leave_out_samplers(estimator: Any) -> None:
    """Makes each such pipeline scikit-learn's, so that serving needs no imbalanced-learn."""
    for part in parts_of(estimator):
        if isinstance(part, Pipeline) and library_of(part) == "imblearn":
            part.steps = [(name, step) for name, step in part.steps if not hasattr(step, "fit_resample")]
            part.__class__ = Pipeline
