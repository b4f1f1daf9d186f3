"""imbalanced-learn's pipelines, whose samplers act only while fitting."""

from importlib import import_module
from typing import Any

from sklearn.pipeline import Pipeline

from calibrant.estimators.columns import library_of
from calibrant.estimators.parts import parts_of


def sampling_types() -> list[str]:
    """The pipeline and the samplers. They restore themselves as any scikit-learn estimator does."""
    samplers = import_module("imblearn.utils").all_estimators(type_filter="sampler")
    return ["imblearn.pipeline.Pipeline", *(f"{each.__module__}.{each.__name__}" for _, each in samplers)]


def leave_out_samplers(estimator: Any) -> None:
    """Makes each such pipeline scikit-learn's, so that serving needs no imbalanced-learn."""
    for part in parts_of(estimator):
        if isinstance(part, Pipeline) and library_of(part) == "imblearn":
            part.steps = [(name, step) for name, step in part.steps if not hasattr(step, "fit_resample")]
            part.__class__ = Pipeline
