"""The gate's check of each segment, where a version corrects by one. A gain overall excuses no loss."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
from scipy.special import logit, ndtri

from calibrant.analysis.gate.limits import GateLimits
from calibrant.domain.arrays import Floats, Ints
from calibrant.domain.rows import ScoredRows
from calibrant.schemas.gate import GateCheck
from calibrant.stats.metrics import log_losses

_LEVEL = 0.05  # one-sided, and shared among the segments
_FEWEST_ROWS = 30  # smaller segments are judged together with the cases that lack the tag


def compare_segments(
    before: Floats,
    after: Floats,
    rows: ScoredRows,
    weights: Floats | None,
    keys: Iterable[str],
    limits: GateLimits,
) -> GateCheck:
    """Takes both versions' probabilities. The figures are the log losses of the segment that fares worst."""
    weights = np.ones(len(rows)) if weights is None else weights
    old, new = log_losses(before, rows.labels), log_losses(after, rows.labels)
    # A small segment may by luck have no positive, so its noise is also worked out from the probabilities.
    step, middle = (
        np.subtract(*(logit(np.clip(p, 1e-9, 1 - 1e-9)) for p in (after, before))),
        (before + after) / 2,
    )
    modelled = weights**2 * step**2 * middle * (1 - middle)
    names, columns = [], []
    for key in keys:
        tags, segment = _segments(rows, key)
        cases, old_sum, new_sum = (np.bincount(segment, weights * each) for each in (1.0, old, new))
        deviations = weights * (new - old - ((new_sum - old_sum) / cases)[segment])
        variance = np.maximum(np.bincount(segment, deviations**2), np.bincount(segment, modelled))
        names += tags
        columns.append([old_sum / cases, new_sum / cases, (new_sum - old_sum) / np.sqrt(variance + 1e-300)])
    baseline, candidate, z = np.concatenate(columns, axis=1)
    limit = baseline * (1 + limits.log_loss_increase)
    fails = (candidate > limit) & (z > ndtri(1 - _LEVEL / len(names)))
    worst = int(np.lexsort((z, fails))[-1])
    margin = f"{100 * limits.log_loss_increase:g}%"
    others = f", as are {fails.sum() - 1} more" if fails.sum() > 1 else ""
    return GateCheck(
        name="segments",
        status="failed" if fails.any() else "passed",
        baseline=baseline[worst],
        candidate=candidate[worst],
        limit=limit[worst],
        z=z[worst],
        detail=f"Worse by more than {margin} in {names[worst]}{others}."
        if fails.any()
        else f"None of the {len(names)} segments is worse by more than {margin} and chance.",
    )


def _segments(rows: ScoredRows, key: str) -> tuple[list[str], Ints]:
    """Returns the segments' names, and each row's place among them."""
    values = rows.values_of(key)
    counts = Counter(values)
    named = {
        value: f"{key}={value}"
        if value is not None and count >= _FEWEST_ROWS
        else f"the cases with a rare {key} or none"
        for value, count in counts.items()
    }
    places = {name: place for place, name in enumerate(dict.fromkeys(named.values()))}
    return list(places), np.array([places[named[value]] for value in values])
