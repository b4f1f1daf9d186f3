"""Forecasting the error in a model's log-odds from each day's labels.

A bank of Kalman filters follows the error's level and tilt (a dynamic logistic model: West, Harrison and
Migon 1985). The filters differ in how fast the truth walks, how much single days vary, and whether a shift
fades. Fixed-share weights (Herbster and Warmuth 1998) choose among them, so nothing is left to set.
"""

import math
from dataclasses import dataclass, fields
from itertools import product
from typing import Self

import numpy as np
from scipy.special import expit, logit

from calibrant.domain.arrays import Floats, Ints
from calibrant.domain.correction import REACH, Correction
from calibrant.domain.reference import Reference

LARGEST_STEP = math.log(2) - 1e-9  # in log-odds; rounding must not carry a step past twice the odds

# A row a filter: the daily standard deviation of the walk, that of a shock which lasts one day, and the share
# of a shift that is left a day later.
_MOVING = list(product([0.003, 0.01, 0.03, 0.1, 0.3], [0.001, 0.3, 1.0], [1.0, 0.5 ** (1 / 7)]))
# These say that the fitted model is right, but for the shocks.
_STILL = [(1e-4, shock, 0.5) for shock in (0.001, 0.15, 0.3, 0.5, 1.0)]
_WALK, _SHOCK, _KEPT = np.array(_MOVING + _STILL).T
_IS_STILL = np.arange(len(_WALK)) >= len(_MOVING)
_PRIOR = np.where(_IS_STILL, 0.9 / len(_STILL), 0.1 / len(_MOVING))
_FIRST_ERROR = np.where(_IS_STILL, 1e-4, 0.05)  # the standard deviation of the error before the first label
_QUICK = _MOVING.index((0.1, 0.3, 1.0))  # it follows any lasting shift, so what it misses is overdispersion
_TILT_WALK = 0.3  # as a share of the level's, at one standard deviation from the typical case
_NARROWEST_SPREAD = 0.2  # near-constant scores cannot show a tilt, and must not be given a steep one
_TILTS = (-0.8, 2.0)

# The shares of the weights that go back to the prior each day, so that a filter that has lost can return.
_FORECAST_SHARE, _BELIEF_SHARE = 0.01, 0.002
_FULL_DAY = 25.0  # sum of p (1 - p); a day with less information gives back less
_OVERDISPERSION_DAYS = 60
_LONGEST_TREND = 60  # days
_TREND_WEIGHT = 1.25  # a shift that has begun to recede tends to gather speed, as a season does
_NEWTON_STEPS, _NEWTON_REACH, _CONVERGED = 30, 1.5, 0.01


@dataclass(frozen=True)
class DailyLabels:
    """Labels by day and score cell, oldest first. Every day has some."""

    days: Ints  # since 1970
    labelled: Floats
    positives: Floats
    expected: Floats  # the sum of the fitted probabilities

    def days_shared_with(self, other: Self) -> int:
        """Returns how many of the first days are the same in both."""
        count = min(len(self.days), len(other.days))
        same = self.days[:count] == other.days[:count]
        for column in fields(self)[1:]:
            same &= (getattr(self, column.name)[:count] == getattr(other, column.name)[:count]).all(axis=1)
        return count if same.all() else int(same.argmin())


@dataclass(frozen=True)
class Scale:
    """The mean and the standard deviation of the fitted log-odds, with cases weighted by p (1 - p)."""

    centre: float
    spread: float

    @classmethod
    def of(cls, reference: Reference) -> Self:
        return cls(reference.centre, math.sqrt(reference.spread / max(reference.weight, 1e-12)))

    def odds_ratio(self, correction: Correction) -> float:
        """Returns the factor by which the correction multiplies a typical case's odds."""
        return math.exp(correction.shift(self.centre))

    def distance(self, one: Correction, other: Correction) -> float:
        """Returns the root mean square of the difference in log-odds."""
        at_centre = float(one.shift(self.centre) - other.shift(self.centre))
        return math.hypot(at_centre, (one.tilt - other.tilt) * self.spread)


@dataclass(frozen=True)
class Forecast:
    correction: Correction
    scale: Scale
    belief_in_fit: float  # the posterior probability that the fitted model is right, but for daily shocks


@dataclass(frozen=True)
class _State:
    """What the filters know after a day. The arrays' first axis is the filter."""

    day: int
    moments: Floats  # the sums of 1, x and x^2 over all days so far, weighted by p (1 - p)
    mean: Floats  # level and tilt
    covariance: Floats
    weights: Floats  # by the log loss of each filter's forecasts
    beliefs: Floats  # by the marginal likelihood, which also judges the size of the shocks
    squared_residuals: tuple[float, ...]


class Filters:
    """Remembers its work, so that a call pays only for the days that are new or have changed.

    The answer is the same as that of a new instance.
    """

    def __init__(self) -> None:
        self._labels: DailyLabels | None = None
        self._states: list[_State] = []

    def forecast(self, labels: DailyLabels, today: int) -> Forecast:
        """Takes at least one day of labels, all from before `today`."""
        del self._states[labels.days_shared_with(self._labels) if self._labels else 0 :]
        self._labels = labels
        for row in range(len(self._states), len(labels.days)):
            self._states.append(_next_state(self._states[-1] if row else None, labels, row))
        last = self._states[-1]
        scale, ahead = _scale(last.moments), today - last.day
        shares = last.weights * _KEPT**ahead * self._lasting(labels.days, ahead, scale) * ~_IS_STILL
        level, tilt = shares @ last.mean
        allowed = float(np.clip(tilt, *_TILTS))
        correction = Correction(float(level + (tilt - allowed) * scale.centre), allowed)
        return Forecast(correction, scale, float(last.beliefs[_IS_STILL].sum()))

    def _lasting(self, days: Ints, ahead: int, scale: Scale) -> Floats:
        """Returns the share of each filter's shift that its recent trend leaves after `ahead` days.

        Late labels tell of the past. Without this, the tracker would chase a shift that is already over. A
        growing shift is never extrapolated.
        """
        ahead = min(ahead, _LONGEST_TREND)
        back = max(ahead // 2, 1)
        earlier = int(days.searchsorted(days[-1] - back, side="right"))
        typical = np.array([1.0, scale.centre])
        now = self._states[-1].mean @ typical
        before = self._states[earlier - 1].mean @ typical if earlier else 0.0
        then = now + (now - before) * _TREND_WEIGHT * (ahead - 1) / back
        return np.asarray(np.clip(then / np.where(now == 0, 1, now), 0, 1))


def limited_step(
    current: Correction, target: Correction, centre: float, limit: float = LARGEST_STEP
) -> Correction:
    """Moves towards `target`, but no case's log-odds by more than `limit`. The level comes first."""
    centre = float(np.clip(centre, -REACH, REACH))
    level = float(np.clip(target.shift(centre) - current.shift(centre), -limit, limit))
    room = (limit - abs(level)) / (REACH + abs(centre))
    tilt = float(np.clip(target.tilt - current.tilt, -room, room))
    return Correction(current.level + level - tilt * centre, current.tilt + tilt)


def _scale(moments: Floats) -> Scale:
    centre, square = moments[1:] / moments[0]
    return Scale(float(centre), math.sqrt(max(square - centre**2, _NARROWEST_SPREAD**2)))


@dataclass(frozen=True)
class _Day:
    """One day's score cells that have labels."""

    labelled: Floats
    positives: Floats
    log_odds: Floats
    design: Floats  # what the level and the tilt are multiplied by

    @classmethod
    def of(cls, labels: DailyLabels, row: int) -> Self:
        used = labels.labelled[row] > 0
        labelled = labels.labelled[row, used]
        log_odds = logit(np.clip(labels.expected[row, used] / labelled, 1e-9, 1 - 1e-9))
        design = np.column_stack([np.ones(len(labelled)), np.clip(log_odds, -REACH, REACH)])
        return cls(labelled, labels.positives[row, used], log_odds, design)

    def corrected(self, corrections: Floats) -> Floats:
        return np.asarray(self.log_odds + corrections @ self.design.T)

    def log_loss(self, corrections: Floats) -> Floats:
        log_odds = self.corrected(corrections)
        return np.asarray(np.logaddexp(0, log_odds) @ self.labelled - log_odds @ self.positives)

    def moments(self) -> Floats:
        information = self.labelled * expit(self.log_odds) * expit(-self.log_odds)
        return np.asarray(information @ self.design[:, 1:] ** np.arange(3))


def _next_state(last: _State | None, labels: DailyLabels, row: int) -> _State:
    day, number = _Day.of(labels, row), int(labels.days[row])
    moments = day.moments() + (last.moments if last else 0)
    scale = _scale(moments)
    # A tilt turns about the typical case, and so moves the level too.
    turn = np.array([-scale.centre, 1.0]) / scale.spread
    of_level, of_tilt = np.diag([1.0, 0.0]), np.outer(turn, turn)
    if last is None:
        covariance = _FIRST_ERROR[:, None, None] ** 2 * (of_level + of_tilt)
        last = _State(number - 1, moments, np.zeros((len(_WALK), 2)), covariance, _PRIOR, _PRIOR, ())

    elapsed = number - last.day
    kept = _KEPT**elapsed
    days_walked = np.where(_KEPT < 1, (1 - kept**2) / np.maximum(1 - _KEPT**2, 1e-9), elapsed)
    walked = (_WALK**2 * days_walked)[:, None, None] * (of_level + _TILT_WALK**2 * of_tilt)
    mean, covariance = last.mean * kept[:, None], last.covariance * kept[:, None, None] ** 2 + walked

    probability = expit(day.corrected(mean[_QUICK]))
    variance = float(day.labelled @ (probability * (1 - probability)))
    excess = float(day.positives.sum() - day.labelled @ probability)
    squares = (*last.squared_residuals, excess**2 / max(variance, 1))[-_OVERDISPERSION_DAYS:]
    losses = day.log_loss(mean) / max(sum(squares) / len(squares), 1)
    weights = _reweighted(last.weights, losses, _FORECAST_SHARE * min(variance / _FULL_DAY, 1))

    mean, covariance, surprise = _observe(day, mean, covariance)
    beliefs = _reweighted(last.beliefs, surprise, _BELIEF_SHARE)
    return _State(number, moments, mean, covariance, weights, beliefs, squares)


def _reweighted(weights: Floats, losses: Floats, share: float) -> Floats:
    weights = weights * np.exp(losses.min() - losses) + 1e-300
    return np.asarray((1 - share) * weights / weights.sum() + share * _PRIOR)


def _observe(day: _Day, mean: Floats, covariance: Floats) -> tuple[Floats, Floats, Floats]:
    """Returns each filter's new mean and covariance, and minus the log of the day's marginal likelihood.

    Laplace's method finds the day's own error, shock included. The lasting part follows by regression on it.
    """
    of_day = covariance + _SHOCK[:, None, None] ** 2 * np.diag([1.0, 0.0])
    precision, change = np.linalg.inv(of_day), np.zeros_like(mean)
    for _ in range(_NEWTON_STEPS):
        probability = expit(day.corrected(mean + change))
        information = day.labelled * probability * (1 - probability)
        hessian = precision + (information[:, None, :] * day.design.T) @ day.design
        gradient = (day.positives - day.labelled * probability) @ day.design - _times(precision, change)
        step = np.linalg.solve(hessian, gradient[..., None])[..., 0]
        size = np.abs(step @ day.design.T).max(axis=1, keepdims=True)
        change += step / np.maximum(size / _NEWTON_REACH, 1)
        if size.max() < _CONVERGED:
            break
    penalty = (change * _times(precision, change)).sum(axis=1) + np.linalg.slogdet(of_day @ hessian)[1]
    gain = covariance @ precision
    learnt = gain @ (of_day - np.linalg.inv(hessian)) @ gain.mT
    remaining = covariance - (learnt + learnt.mT) / 2
    return mean + _times(gain, change), remaining, day.log_loss(mean + change) + penalty / 2


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return (matrices @ vectors[..., None])[..., 0]
