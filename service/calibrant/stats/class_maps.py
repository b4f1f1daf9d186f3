"""Fitting the map from a score for each of many classes to a probability for each."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy  # it loads scipy.optimize on first use, which spares a worker 25 MB

from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.class_map import ClassMap
from calibrant.schemas.fitting import Method, MethodScore
from calibrant.stats.metrics import class_log_losses, class_squared_errors

# The floor is searched as ln(-ln floor), from a floor of 0.37 down to one of 1e-300.
_DEPTHS = np.linspace(0, np.log(690), 11)
_SLOPES = (1e-4, 1e3)  # the range of 1 / temperature
# The widths of Cauchy priors, which shrink noise away and still let one class move far.
_SCALE_WIDTH, _OFFSET_WIDTH = 0.03, 0.1
# The floor and the method are each chosen on a sample of rows with at most this many scores.
_SCORES_FOR_FLOOR, _SCORES_FOR_METHOD = 500_000, 2_000_000


def fit_class_map(
    method: Method, names: tuple[str, ...], log_scores: Floats, labels: Ints, weights: Floats
) -> ClassMap:
    """Temperature scaling, or vector scaling that is shrunk towards it (Guo et al. 2017).

    A label is a class's index. `weights` add up to the effective number of rows.
    """
    if method == "none":
        return ClassMap(names)
    rows = _Rows(log_scores, labels, weights)
    floor, slope = _best_floor(rows)
    return _fit(names, rows, floor, slope, by_class=method == "vector")


def compare_class_maps(log_scores: Floats, labels: Ints, weights: Floats, folds: Ints) -> list[MethodScore]:
    """Every method, cross-validated, best first. The folds share one floor. Empty with only one fold."""
    drawn = _sampled(log_scores, _SCORES_FOR_METHOD)
    rows, folds = _Rows(log_scores, labels, weights).take(drawn), folds[drawn]
    if len(np.unique(folds)) < 2:
        return []
    floor, slope = _best_floor(rows)
    methods: list[Method] = ["temperature", "vector", "none"]
    compared = []
    for method in methods:
        probability = np.exp(rows.log_scores)
        for fold in np.unique(folds) if method != "none" else ():
            fitted = _fit((), rows.take(folds != fold), floor, slope, by_class=method == "vector")
            probability[folds == fold] = fitted(rows.log_scores[folds == fold])
        log_loss, brier = (
            np.average(loss(probability, rows.labels), weights=rows.weights)
            for loss in (class_log_losses, class_squared_errors)
        )
        compared.append(MethodScore(method=method, log_loss=log_loss, brier=brier))
    return sorted(compared, key=lambda each: each.log_loss)


@dataclass(frozen=True)
class _Rows:
    log_scores: Floats
    labels: Ints
    weights: Floats

    def take(self, rows: Bools | Ints | slice) -> "_Rows":
        return _Rows(self.log_scores[rows], self.labels[rows], self.weights[rows])

    @cached_property
    def targets(self) -> Floats:
        """One more case is spread over all, which keeps the fit finite where every top class is right."""
        classes, spread = self.log_scores.shape[1], 1 / (self.weights.sum() + 1)
        targets = np.full(self.log_scores.shape, spread / classes)
        targets[np.arange(len(targets)), self.labels] += 1 - spread
        return np.asarray(targets * self.weights[:, None])

    def loss(self, logits: Floats) -> tuple[float, Floats]:
        """Returns the summed log loss, and each class's weighted probability in each row."""
        shifted = logits - logits.max(axis=1, keepdims=True)
        odds = np.exp(shifted)
        totals = odds.sum(axis=1)
        odds *= (self.weights / totals)[:, None]
        return float(self.weights @ np.log(totals) - np.vdot(self.targets, shifted)), odds


def _sampled(log_scores: Floats, most: int) -> Ints | slice:
    rows, classes = log_scores.shape
    if log_scores.size <= most:
        return slice(None)
    return np.asarray(np.random.default_rng(0).choice(rows, most // classes, replace=False))


def _best_floor(rows: _Rows) -> tuple[float, float]:
    """Returns it with its slope. The loss is flat for small floors, so a grid comes before the search."""
    rows = rows.take(_sampled(rows.log_scores, _SCORES_FOR_FLOOR))
    tried: list[tuple[float, float, float]] = []

    def loss(depth: float) -> float:
        terms = np.logaddexp(rows.log_scores, -np.exp(depth))
        least, slope = _best_slope(rows, terms, min(tried)[2] if tried else 1.0)
        # Of floors that fit about equally well the highest wins, so that a later zero is not trusted.
        least += depth / rows.weights.sum()
        tried.append((least, float(np.exp(-np.exp(depth))), slope))
        return float(least)

    best = int(np.argmin([loss(depth) for depth in _DEPTHS]))
    bounds = _DEPTHS[max(best - 1, 0)], _DEPTHS[min(best + 1, len(_DEPTHS) - 1)]
    scipy.optimize.minimize_scalar(loss, bounds=bounds, method="bounded", options={"xatol": 0.01})
    return min(tried)[1:]


def _best_slope(rows: _Rows, terms: Floats, start: float) -> tuple[float, float]:
    """Returns the least loss, and the slope that gives it."""
    total = rows.weights.sum()

    def loss(log_slope: Floats) -> tuple[float, Floats]:
        slope = np.exp(log_slope)
        value, expected = rows.loss(slope * terms)
        return value / total, slope * np.vdot(expected - rows.targets, terms) / total

    found = scipy.optimize.minimize(
        loss, np.log([start]), jac=True, method="L-BFGS-B", bounds=[np.log(_SLOPES)]
    )
    return float(found.fun), float(np.exp(found.x[0]))


def _fit(names: tuple[str, ...], rows: _Rows, floor: float, start: float, *, by_class: bool) -> ClassMap:
    terms = np.logaddexp(rows.log_scores, np.log(floor))
    _, slope = _best_slope(rows, terms, start)
    if not by_class:
        return ClassMap(names, 1 / slope, floor)
    scales, offsets = _class_terms(rows, slope * terms)
    return ClassMap(names, 1 / slope, floor, tuple(scales.tolist()), tuple(offsets.tolist()))


def _class_terms(rows: _Rows, logits: Floats) -> tuple[Floats, Floats]:
    """Returns each class's scale and offset. What the scales have in common is not shrunk."""
    classes, (_, expected) = logits.shape[1], rows.loss(logits)
    variance = expected * (1 - expected / rows.weights[:, None]) + 1e-300
    # Scaling around each class's centre, in steps of a standard error, makes the terms nearly independent.
    centres = np.average(logits, axis=0, weights=variance)
    centred = logits - centres
    information = np.append((variance * centred**2).sum(axis=0), variance.sum(axis=0))
    widths = np.repeat([_SCALE_WIDTH, _OFFSET_WIDTH], classes)
    steps = np.append(information + 2 / widths**2, information[:classes].sum() + 100) ** -0.5

    def split(values: Floats) -> tuple[Floats, Floats]:
        return np.exp(values[:classes] + values[-1]), values[classes:-1] + centres * np.exp(values[-1])

    def loss(point: Floats) -> tuple[float, Floats]:
        values = point * steps
        (scales, levels), shrunk = split(values), values[:-1]
        value, residuals = rows.loss(scales * centred + levels)
        residuals -= rows.targets
        by_scale, by_level = scales * np.einsum("ik,ik->k", residuals, centred), residuals.sum(axis=0)
        by_common = by_scale.sum() + by_level @ centres * np.exp(values[-1])
        gradient = np.append(np.append(by_scale, by_level) + 2 * shrunk / (widths**2 + shrunk**2), by_common)
        return value + np.log1p((shrunk / widths) ** 2).sum(), gradient * steps

    limits = np.concatenate([np.full(classes, 3.0), np.full(classes, 30.0), [3.0]]) / steps
    bounds = np.column_stack([-limits, limits])
    found = scipy.optimize.minimize(
        loss, 0 * steps, jac=True, method="L-BFGS-B", bounds=bounds, options={"gtol": 0.01}
    )
    scales, levels = split(found.x * steps)
    offsets = levels - scales * centres
    return scales, offsets - np.median(offsets)
