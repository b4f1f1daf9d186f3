"""The map from an estimator's score to a probability."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from calibrant.domain.arrays import Floats
from calibrant.domain.class_map import ClassMap, log_probabilities
from calibrant.domain.correction import Correction
from calibrant.domain.segment_offsets import SegmentOffsets, Tags
from calibrant.schemas.fitting import Method


@dataclass(frozen=True)
class Calibrator:
    """Bounded scores give `logit p = a ln s - b ln(1 - s) + c`, unbounded ones `logit p = a s + c`.

    Sigmoid is the case a = b, and temperature also has c = 0. Beta may add `offset` to both s and 1 - s.
    Isotonic interpolates between knots. With `classes`, scores and probabilities have a column for each.
    """

    method: Method
    bounded: bool = True  # every fit score lay in [0, 1]
    a: float = 1.0
    b: float = 1.0
    c: float = 0.0
    offset: float = 0.0
    clip: tuple[float, float] = (1e-15, 1 - 1e-15)
    knot_scores: tuple[float, ...] = ()
    knot_probabilities: tuple[float, ...] = ()
    correction: Correction | None = None  # which tracking lays over the fitted curve
    by_segment: SegmentOffsets | None = None
    classes: ClassMap | None = None

    def __call__(self, scores: Floats, tags: Tags | None = None) -> Floats:
        """`tags` are the cases' segment tags. Without them, every case gets the overall map."""
        return self._with(
            self.by_segment.of_cases(tags) if self.by_segment and tags is not None else None, scores
        )

    @property
    def corrections(self) -> tuple[Correction, ...]:
        """Returns what tracking has laid over the fit: nothing, one, or one for each class."""
        return self.classes.corrections if self.classes else (self.correction,) if self.correction else ()

    def in_segment(self, scores: Floats, tag: str) -> Floats:
        """Returns the probabilities of typical cases with the tag `key=value`."""
        return self._with(self.by_segment.of_tag(tag) if self.by_segment else None, scores)

    def _with(self, offsets: Floats | float | None, scores: Floats) -> Floats:
        """Tracking comes last, so that its correction can be taken out of any served probability."""
        fitted = self._fitted(scores)
        if offsets is not None:
            fitted = np.where(offsets == 0, fitted, expit(logit(fitted) + offsets))
        return self.correction(fitted) if self.correction else fitted

    def _fitted(self, scores: Floats) -> Floats:
        if self.classes:
            return self.classes(log_probabilities(scores, bounded=self.bounded))
        if self.method == "none":
            return scores
        if self.method == "isotonic":
            return np.interp(scores, self.knot_scores, self.knot_probabilities)
        if not self.bounded:
            return np.asarray(expit(self.a * scores + self.c))
        s = np.minimum(np.maximum(scores, self.clip[0]), self.clip[1])
        return np.asarray(
            expit(self.a * np.log(s + self.offset) - self.b * np.log1p(self.offset - s) + self.c)
        )


def segment_keys(*calibrators: Calibrator) -> list[str]:
    """Returns the keys of the tags that any of these corrects by."""
    return sorted({each.by_segment.key for each in calibrators if each.by_segment})
