"""Estimators to bytes and back, with no pickle: only the types listed here are ever built."""

import zipfile
from typing import Any

import skops.io
from skops.io.exceptions import UntrustedTypesFoundException

from calibrant.errors import InvalidInput

# Beyond what skops trusts by itself: scikit-learn's public estimators, arrays, ufuncs and builtins.
# Never extend this from what a file asks for.
ALLOWED_TYPES = [
    "sklearn.tree._tree.Tree",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "numpy.dtype",
    "functools.partial",
    "sklearn.utils.validation.check_array",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.calibration._TemperatureScaling",
]


def to_bytes(estimator: Any) -> bytes:
    blob: bytes = skops.io.dumps(estimator, compression=zipfile.ZIP_DEFLATED, compresslevel=1)
    return blob


def from_bytes(blob: bytes) -> Any:
    try:
        return skops.io.loads(blob, trusted=ALLOWED_TYPES)
    except UntrustedTypesFoundException:
        foreign = sorted(set(skops.io.get_untrusted_types(data=blob)) - set(ALLOWED_TYPES))
        raise foreign_code(", ".join(foreign)) from None


def foreign_code(names: str) -> InvalidInput:
    return InvalidInput(
        f"The estimator uses code that Calibrant does not run: {names}. Score the rows where that code "
        "lives, and register the scores with --score-column.",
        code="untrusted_estimator",
    )
