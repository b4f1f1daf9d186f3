"""An estimator as a version stores it, and the scorer that a stored one becomes."""

import hashlib
import threading
import warnings
from typing import Any

import pandas as pd
from sklearn.calibration import CalibratedClassifierCV
from sklearn.pipeline import Pipeline

from calibrant.domain.estimator import EstimatorSpec, Outputs, Scorer, Unloadable
from calibrant.domain.features import FeatureSchema
from calibrant.errors import InvalidInput
from calibrant.estimators import formats
from calibrant.estimators.columns import unwrap
from calibrant.estimators.compiled.compiler import compile_scorer
from calibrant.estimators.compiled.plan import NotCompilable
from calibrant.estimators.formats.base import NativeModel
from calibrant.estimators.integrity import is_whole, reproduces
from calibrant.estimators.library_scorer import LibraryScorer, response_of
from calibrant.estimators.parts import make_quiet_and_serial
from calibrant.estimators.probes import probe_rows

# One load at a time bounds the peak of memory, and warning filters belong to the whole process.
_LOADING = threading.Lock()


def pack(
    estimator: Any, schema: FeatureSchema, outputs: Outputs, sample_frame: pd.DataFrame
) -> tuple[EstimatorSpec, bytes]:
    """The spec and the stored file of a fitted estimator, once the file is seen to give the same scores.

    `sample_frame` is a typed frame that shows the range of each number; none of its rows is kept.
    """
    estimator = unwrap(estimator)
    make_quiet_and_serial(estimator)
    blob = formats.to_bytes(estimator)
    kind = formats.format_of(estimator)
    original = LibraryScorer(estimator, schema, outputs)
    rows = probe_rows(schema, sample_frame)
    if not original.takes(rows):  # values that are fine apart may not be together
        rows = [row for row in rows if original.takes([row])]
    scores = original.score(rows)
    reloaded = LibraryScorer(formats.from_bytes(kind, blob), schema, outputs)
    if not (rows and reloaded.takes(rows) and reproduces(reloaded.score(rows), scores)):
        raise InvalidInput(
            "The estimator does not give the same scores after it is saved and loaded again, so it cannot "
            "be stored. Register its scores with `score_column`."
        )
    spec = EstimatorSpec(
        digest=hashlib.sha256(blob).hexdigest(),
        description=_describe(estimator),
        schema=schema,
        response=response_of(estimator),
        positive_index=outputs if isinstance(outputs, int) else 0,
        class_order=() if isinstance(outputs, int) else outputs,
        format=kind,
        packages=formats.packages_of(estimator),
        probe_rows=rows,
        probe_scores=scores.ravel().tolist(),
    )
    return spec, blob


def load_scorer(spec: EstimatorSpec, blob: bytes) -> Scorer:
    """A scorer that is ready to serve: compiled if that agrees with its library, else the library.

    Raises Unloadable if the file does not load or the probes do not reproduce.
    """
    # Libraries warn of any change of version; the probes decide whether it matters.
    with _LOADING, warnings.catch_warnings(action="ignore"):
        return _fastest_scorer(spec, blob)


def _fastest_scorer(spec: EstimatorSpec, blob: bytes) -> Scorer:
    estimator, reference = _verified(spec, blob)
    try:
        return compile_scorer(estimator, spec, reference)
    except NotCompilable as obstacle:
        reference.reason = f"It runs through {reference.library} because {obstacle}."
    except Exception as error:  # the compiler reads private attributes, which any release may change
        cause = f"compiling it raised {type(error).__name__}"
        reference.reason = f"It runs through {reference.library} because {cause}."
    return reference


def _verified(spec: EstimatorSpec, blob: bytes) -> tuple[Any, LibraryScorer]:
    if not is_whole(spec, blob):
        raise Unloadable(
            "The stored estimator does not match its digest, so it was damaged or altered. Restore the "
            "database from a backup, or register the model again."
        )
    try:
        estimator = formats.from_bytes(spec.format, blob)
        make_quiet_and_serial(estimator)
        reference = LibraryScorer(estimator, spec.schema, spec.outputs)
        scores = reference.unchecked_scores(spec.probe_rows)
    except InvalidInput as refusal:  # such as an extra or a trusted module that this installation lacks
        raise Unloadable(refusal.detail) from None
    except Exception as error:  # another release of a library can fail in any way
        raise _unloadable(spec, f"failed to load ({type(error).__name__})") from error
    if not reproduces(scores, spec.probe_scores):
        raise _unloadable(spec, "no longer gives the scores that it gave when it was stored")
    return estimator, reference


def _unloadable(spec: EstimatorSpec, what_happened: str) -> Unloadable:
    stored = ", ".join(f"{name} {version}" for name, version in spec.packages.items())
    installed = ", ".join(f"{name} {formats.installed(name)}" for name in spec.packages)
    return Unloadable(
        f"The estimator {what_happened}. It was stored with {stored}; this installation has {installed}. "
        "Install the former, or train or register the model again."
    )


def _describe(estimator: Any) -> str:
    estimator = unwrap(estimator)
    if isinstance(estimator, NativeModel):
        return estimator.title
    if isinstance(estimator, CalibratedClassifierCV):
        return f"CalibratedClassifierCV({_describe(estimator.calibrated_classifiers_[0].estimator)})"
    if isinstance(estimator, Pipeline):
        return f"Pipeline({_describe(estimator.steps[-1][1])})"
    return type(estimator).__name__
