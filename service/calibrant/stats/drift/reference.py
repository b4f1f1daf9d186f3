"""What a version keeps of its calibrator's fit rows, and the band of tolerated odds that follows from it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.cells import MID_LOGITS
from calibrant.domain.reference import Reference
from calibrant.domain.times import DAY
from calibrant.stats.drift.overdispersion import STORM_MEMORY, residuals

_CLIP = 1e-12  # keeps the logit of 0 and 1 finite; such rows have no weight anyway


@dataclass(frozen=True)
class ServingPeriod:
    """When one version of a pool served: its predictions lie in [since, until). Too wide is safe."""

    reference: Reference
    since: int
    until: int


def fit_reference(
    probability: Floats, labels: Bools, times: Ints | None = None, weights: Floats | None = None
) -> Reference:
    """Summarises the calibrated probabilities and the labels of the rows that a calibrator was fitted on.

    `times` lets the overdispersion factors start from those rows' own days. `weights`, on any scale, restore
    the true class mix of rows that were under- or oversampled; `probability` is then the corrected one.
    """
    weights = np.ones(len(labels)) if weights is None else weights
    rows = round(float(weights.sum() ** 2 / (weights @ weights)))  # Kish's effective size
    base_rate = float(np.average(labels, weights=weights))

    # Scaled so that sum(w p (1 - p)) is the information in the rows really seen (the sandwich variance).
    errors = np.maximum((labels - probability) ** 2, _CLIP)
    weights = weights * (weights @ errors) / (weights**2 @ errors)

    variance = weights * probability * (1 - probability)
    weight = float(variance.sum())
    logits = logit(np.clip(probability, _CLIP, 1 - _CLIP))
    centre = float(variance @ logits) / weight if weight > 0 else 0.0
    spread = float(variance @ (logits - centre) ** 2)
    if times is None:
        return Reference(base_rate, rows, weight, centre, spread)

    day = np.unique(times // DAY, return_inverse=True)[1]

    def last_days(excess: Floats, variances: Floats) -> tuple[float, ...]:
        daily = residuals(*(np.bincount(day, row).astype(float) for row in (weights * excess, variances)))
        return tuple(daily[-STORM_MEMORY - 1 :].tolist())

    flat_variance = weights * base_rate * (1 - base_rate)
    return Reference(
        base_rate,
        rows,
        weight,
        centre,
        spread,
        calibration_residuals=last_days(labels - probability, variance),
        base_rate_residuals=last_days(labels.astype(float) - base_rate, flat_variance),
        score_residuals=last_days(probability - base_rate, flat_variance),
        daily_share=float(np.bincount(day, weights)[-STORM_MEMORY - 1 :].mean() / weights.sum()),
    )


def cell_band(reference: Reference, tolerance: float) -> Floats:
    """Returns each cell's tolerated error in log-odds: the tolerance, or two standard errors of the fit."""
    if not reference.calibrated:
        return np.full(len(MID_LOGITS), math.log(tolerance))
    # Without the floors, near-constant fit scores would make the band infinite everywhere else.
    weight = max(reference.weight, 1.0)
    spread = max(reference.spread, weight / 20)
    error = np.sqrt(1 / weight + (MID_LOGITS - reference.centre) ** 2 / spread)
    band: Floats = np.maximum(math.log(tolerance), 2 * error)
    return band


def base_rate_band(reference: Reference, tolerance: float) -> Floats:
    """Returns the lowest and the highest tolerated base rate, in log-odds."""
    rate = min(max(reference.base_rate, _CLIP), 1 - _CLIP)
    half_width = max(math.log(tolerance), 2 / math.sqrt(max(reference.rows * rate * (1 - rate), 1.0)))
    centre = math.log(rate / (1 - rate))
    return np.array([centre - half_width, centre + half_width])


def widest(
    limit: Callable[[Reference], Floats], starts: Ints, reference: Reference, pool: Sequence[ServingPeriod]
) -> Floats:
    """Returns each bucket's largest `limit` among the versions of its day, or else `reference`'s."""
    default = limit(reference)
    if not pool:
        return np.broadcast_to(default, (len(starts), len(default)))
    limits = np.full((len(starts), len(default)), -np.inf)
    for period in pool:
        served = slice(*starts.searchsorted([period.since // DAY * DAY, period.until]))
        limits[served] = np.maximum(limits[served], limit(period.reference))
    return np.where(np.isfinite(limits), limits, default)
