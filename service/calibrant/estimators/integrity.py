"""Whether a stored estimator is still the one that was registered."""

import hashlib

import numpy as np
from numpy.typing import ArrayLike

from calibrant.domain.estimator import EstimatorSpec

# Another processor or BLAS moves float32 models by about this much; a changed model moves by far more.
_PROBE_TOLERANCE = 1e-6


def is_whole(spec: EstimatorSpec, file: bytes) -> bool:
    return hashlib.sha256(file).hexdigest() == spec.digest


def reproduces(scores: ArrayLike, expected: ArrayLike) -> bool:
    return np.size(scores) == np.size(expected) and bool(
        np.allclose(np.ravel(scores), np.ravel(expected), rtol=_PROBE_TOLERANCE, atol=_PROBE_TOLERANCE)
    )
