"""Scores through the estimator's own code: the general path, and the truth for the compiled one."""

import warnings
from typing import Any, Literal

import numpy as np
from threadpoolctl import ThreadpoolController

from calibrant.domain.arrays import Floats
from calibrant.domain.estimator import Outputs, Response, unscorable
from calibrant.domain.features import FeatureSchema, Row
from calibrant.estimators.formats.base import NativeModel
from calibrant.estimators.layout import Layout
from calibrant.estimators.outputs import scores_of

_CHUNK_ROWS = 10_000  # bounds the memory of wide encodings and of distance matrices
# OpenMP's threads spin while they wait, which starves a busy server. Its limit holds for one thread only.
_OPENMP = ThreadpoolController().select(user_api="openmp")

# The reply to the request already carries this warning.
warnings.filterwarnings("ignore", "Found unknown categories", UserWarning, "sklearn")


def response_of(estimator: Any) -> Response:
    if isinstance(estimator, NativeModel):
        return estimator.response
    return "predict_proba" if hasattr(estimator, "predict_proba") else "decision_function"


class LibraryScorer:
    path: Literal["scikit-learn", "library"] = "scikit-learn"
    library = "scikit-learn"
    reason = ""  # set by whoever finds that it cannot be compiled
    arrays = None

    def __init__(self, estimator: Any, schema: FeatureSchema, outputs: Outputs) -> None:
        self.layout = Layout(estimator, schema)
        self._response = response_of(estimator)
        if isinstance(estimator, NativeModel):
            self.path, self.library = "library", estimator.title
        self._respond = getattr(estimator, "answer" if self.path == "library" else self._response)
        self._outputs, self._classes = outputs, len(estimator.classes_)

    def score(self, rows: list[Row]) -> Floats:
        try:
            scores = self.unchecked_scores(rows)
        except (ValueError, LookupError, ArithmeticError) as refusal:  # its text may quote the input
            raise unscorable() from refusal
        if not np.isfinite(scores).all():
            raise unscorable()
        return scores

    def unchecked_scores(self, rows: list[Row]) -> Floats:
        """Raises whatever the estimator raises."""
        scores = np.empty((len(rows), *np.shape(self._outputs)))
        for start in range(0, len(rows), _CHUNK_ROWS):
            with np.errstate(all="ignore"), _OPENMP.limit(limits=1):
                answer = self._respond(self.layout.table(rows[start : start + _CHUNK_ROWS]))
                scores[start : start + _CHUNK_ROWS] = self._picked(answer)
        return scores

    def _picked(self, answer: Any) -> Any:
        if self._classes > 2:
            if answer.shape[1:] != (self._classes,):
                raise ValueError(f"it does not give one score for each of its {self._classes} classes")
            return scores_of(np.ascontiguousarray(answer, np.float64), self._response, self._outputs)
        if self._response == "predict_proba":
            return answer[:, self._outputs]
        return np.ravel(answer) * (1 if self._outputs else -1)

    def takes(self, rows: list[Row]) -> bool:
        try:
            return bool(np.isfinite(self.unchecked_scores(rows)).all())
        except Exception:  # each library refuses input with exceptions of its own
            return False
