"""A correction in log-odds for each value of a segment tag, shrunk towards none.

The prior is a spike and a slab (Mitchell and Beauchamp 1988): most values share one level, and some depart
from it. One normal prior would be widened by a single wrong value, and leave the noise in all the others.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.special import expit, logit, softmax

from calibrant.domain.arrays import Bools, Floats, Ints

_STEP = 0.02
_LEVELS = np.arange(-200, 201) * _STEP  # in log-odds; the posterior is worked out on this grid
# The labels choose among these: the share of values that depart, and the standard deviation of a departure.
# Each share has its prior weight beside it.
_SHARES, _SPREADS = {0.02: 0.8, 0.1: 0.17, 0.3: 0.025, 0.9: 0.005}, (0.25, 0.6, 1.2)
_SMALLEST_OFFSET = 0.02
_SLOPE_SPREAD, _SHIFT_SPREAD = 0.2, 2.0  # of the priors, around 1 and 0
_ROUNDS = 3
_FEWEST_TO_SET_LEVEL = 200  # of the rows that get no offset
MOST_VALUES = 1000  # the commonest; any other shares the overall level


@dataclass(frozen=True)
class Offsets:
    """The corrected log-odds are `slope * logit(p) + shift + by_value.get(value, 0)`.

    A map that was fitted to all cases has taken up part of a wrong segment's error. `slope` and `shift` give
    that part back, so they belong to the overall map.
    """

    slope: float
    shift: float
    by_value: Mapping[str, float]  # without the values that need none

    def __call__(self, probability: Floats, values: Sequence[str | None]) -> Floats:
        offsets = np.array([0.0 if value is None else self.by_value.get(value, 0.0) for value in values])
        return np.asarray(expit(self.slope * _log_odds(probability) + self.shift + offsets))


def fit_offsets(
    probability: Floats,
    labels: Bools,
    values: Sequence[str | None],
    *,
    days: Ints | None = None,
    weights: Floats | None = None,
    design_effect: float = 1.0,
) -> Offsets:
    """Fits on at least one row. A value of None is a case without the tag, which gets no offset.

    `days` numbers each row's day, so that a segment's daily overdispersion counts as noise. `design_effect`
    is how many rows count as one, where cases are scored repeatedly. `weights` may be on any scale.
    """
    names, codes = _commonest(values)
    weights = np.ones(len(labels)) if weights is None else weights * weights.sum() / (weights @ weights)
    given = _log_odds(probability)
    slope, dispersion = 1.0, design_effect
    common, levels = _posterior_levels(given, labels, weights / dispersion, codes, len(names))
    for _ in range(_ROUNDS):
        fitted = expit(slope * given + levels[codes])
        residuals, variances = weights * (labels - fitted), weights * fitted * (1 - fitted)
        if days is not None:
            dispersion = max(design_effect, _overdispersion(residuals, variances, codes, days))
        # A Newton step on the slope within segments, which their levels cannot bias.
        centres = np.bincount(codes, variances * given) / np.maximum(np.bincount(codes, variances), 1e-300)
        centred, prior = given - centres[codes], dispersion / _SLOPE_SPREAD**2
        step = (residuals @ centred - prior * (slope - 1)) / (variances @ centred**2 + prior)
        slope = float(np.clip(slope + step, slope / 2, slope * 2))
        common, levels = _posterior_levels(slope * given, labels, weights / dispersion, codes, len(names))
    # With two values, either could be the one that departs. An unseen value is then like the typical case.
    if (codes == len(names)).sum() < _FEWEST_TO_SET_LEVEL:
        common = float(np.quantile(levels[codes], 0.5, method="nearest"))
    offsets = zip(names, levels[:-1] - common, strict=True)
    return Offsets(slope, common, {name: float(by) for name, by in offsets if abs(by) >= _SMALLEST_OFFSET})


def _log_odds(probability: Floats) -> Floats:
    return np.asarray(logit(np.clip(probability, 1e-9, 1 - 1e-9)))


def _commonest(values: Sequence[str | None]) -> tuple[list[str], Ints]:
    """The values that may get an offset, and each row's place among them. Other rows come last."""
    names = [
        name for name, _ in Counter(each for each in values if each is not None).most_common(MOST_VALUES)
    ]
    place: dict[str | None, int] = {name: at for at, name in enumerate(names)}
    return names, np.array([place.get(value, len(names)) for value in values], np.int64)


def _posterior_levels(
    log_odds: Floats, labels: Bools, weights: Floats, codes: Ints, named: int
) -> tuple[float, Floats]:
    """The posterior mean of the shared level, and of each code's own. The last code has the shared level."""
    cells, cell = np.unique(np.round(log_odds / _STEP), return_inverse=True)
    cases = np.bincount(codes * len(cells) + cell, weights, (named + 1) * len(cells)).reshape(named + 1, -1)
    log_likelihood = np.outer(np.bincount(codes, weights * labels, named + 1), _LEVELS)
    log_likelihood -= cases @ np.logaddexp(0, cells[:, None] * _STEP + _LEVELS)
    likelihood = np.exp(log_likelihood[:-1] - log_likelihood[:-1].max(axis=1, keepdims=True))

    def integrated(spread: float) -> Floats:
        """For each value and shared level: the likelihood, and it times the value's level, over the prior."""
        prior = softmax(-(((_LEVELS[:, None] - _LEVELS) / spread) ** 2) / 2, axis=0)
        return np.array([likelihood @ prior, (likelihood * _LEVELS) @ prior])

    spike, evidence, means = integrated(_STEP), [], []
    for slab, share in product(map(integrated, _SPREADS), _SHARES):
        mass, moment = (1 - share) * spike + share * slab
        mass = np.maximum(mass, 1e-300)
        log_prior = np.log(_SHARES[share]) - (_LEVELS / _SHIFT_SPREAD) ** 2 / 2
        evidence.append(np.log(mass).sum(axis=0) + log_likelihood[-1] + log_prior)
        means.append(moment / mass)
    posterior = softmax(np.array(evidence))
    common = float(posterior.sum(axis=0) @ _LEVELS)
    return common, np.append(np.einsum("pl,pvl->v", posterior, np.array(means)), common)


def _overdispersion(residuals: Floats, variances: Floats, codes: Ints, days: Ints) -> float:
    """How much more the segments differ within a day than independent labels would."""
    day = np.unique(days, return_inverse=True)[1]
    shared = np.bincount(day, residuals) / np.maximum(np.bincount(day, variances), 1e-300)
    pair = np.unique(day * (codes.max() + 1) + codes, return_inverse=True)[1]
    sums, information = np.bincount(pair, residuals - variances * shared[day]), np.bincount(pair, variances)
    # Each day's own level has used up part of the variance.
    pair_day = np.zeros(len(sums), np.int64)
    pair_day[pair] = day
    expected = information @ (1 - information / np.maximum(np.bincount(day, variances), 1e-300)[pair_day])
    return float(sums @ sums / expected) if expected > 1 else 1.0
