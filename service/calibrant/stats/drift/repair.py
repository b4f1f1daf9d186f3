"""Whether a recalibration puts right the cases that an alarm is about, before it has labels of its own."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import expit, logit

from calibrant.domain.arrays import Floats
from calibrant.domain.calibrator import Calibrator
from calibrant.domain.cells import EDGES
from calibrant.domain.times import WEEK
from calibrant.stats.drift.counts import Counts, reach_back
from calibrant.stats.drift.deviation import Deviation

_LOGITS = np.linspace(-30, 30, 2401)
_ENOUGH_INFORMATION = 100.0  # the odds are then known to within about 20%
_ERRORS = 3.0  # after a shift in all traffic every segment is asked, and few should be wronged


def is_put_right(
    deviation: Deviation,
    served: Sequence[tuple[Calibrator, Counts]],
    new: Calibrator,
    tolerance: float,
    tag: str,
) -> bool:
    """Judges the newest labels of the deviation as if `new` had served them. All calibrators share scores."""
    cells = (EDGES[:-1] >= deviation.score_range[0]) & (EDGES[1:] <= deviation.score_range[1])
    rows = []
    for old, counts in served:
        part = counts.between(deviation.since, None)
        restated = _restate(part.probability, old, new, tag)
        sums = (part.positives, part.labelled * restated, part.labelled * restated * (1 - restated))
        rows.append(np.column_stack([part.starts, *(each[:, cells].sum(axis=1) for each in sums)]))
    table = np.concatenate(rows)
    starts, *sums_by_day = table[table[:, 0].argsort()].T
    since = reach_back(starts.astype(np.int64), sums_by_day[-1], _ENOUGH_INFORMATION, WEEK) or deviation.since
    observed, expected, variance = (each[starts >= since].sum() for each in sums_by_day)
    allowed = variance * (tolerance - 1 if observed > expected else 1 - 1 / tolerance)
    return bool(abs(observed - expected) <= max(allowed, _ERRORS * math.sqrt(variance)))


def _restate(probability: Floats, old: Calibrator, new: Calibrator, tag: str) -> Floats:
    """Returns what `new` makes of the scores that `old` gave these probabilities, in one segment."""
    if old.knot_scores:
        scores = np.linspace(old.knot_scores[0], old.knot_scores[-1], len(_LOGITS))
        scores = np.union1d(scores, old.knot_scores)
    else:
        scores = expit(_LOGITS) if old.bounded else (_LOGITS - old.c) / (old.a or 1.0)
    steps, step = np.unique(old.in_segment(scores, tag), return_inverse=True)
    means = np.bincount(step, new.in_segment(scores, tag)) / np.bincount(step)
    edge = 1e-15
    known, asked = (logit(np.clip(each, edge, 1 - edge)) for each in (steps, probability))
    restated: Floats = np.interp(asked, known, means)
    return restated
