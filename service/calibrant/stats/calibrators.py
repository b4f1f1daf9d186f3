"""Fitting the map from score to probability, and comparing the ways to do it."""

import math
from dataclasses import replace

import numpy as np
import scipy  # it loads scipy.optimize on first use, which spares most workers 25 MB
from scipy.special import expit, logit

from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.calibrator import Calibrator
from calibrant.schemas.fitting import Method, MethodScore
from calibrant.stats.metrics import log_losses, squared_errors
from calibrant.stats.ranking import ranking_of

# Too small to move a coefficient that the rows determine; it settles those that they do not.
_RIDGE = 1e-10
# Standard errors of AUC below a half, which chance reaches about once in 30,000 fits.
_REVERSAL_Z = 4
_OFFSETS = (0.3, 1, 3, 10)  # in units of the mean score; the last is nearly Platt's curve on the raw score
_CLEAR_GAIN = 3.84  # in deviance: the 5% point of chi-square, for one more parameter


def is_bounded(scores: Floats) -> bool:
    return bool(scores.min() >= 0 and scores.max() <= 1)


def runs_backwards(scores: Floats, labels: Bools, weights: Floats | None = None) -> bool:
    """Whether positives clearly have the lower scores (Mann and Whitney 1947), as defaulters do."""
    positives, negatives = _class_sizes(labels, weights)
    auc = ranking_of(np.unique(scores, return_inverse=True)[1].astype(np.float64), labels, weights).roc_auc
    return auc is not None and 0.5 - auc > _REVERSAL_Z * math.sqrt(
        (positives + negatives + 1) / (12 * positives * negatives)
    )


def fit_calibrator(
    method: Method,
    scores: Floats,
    labels: Bools,
    *,
    bounded: bool,
    shift: float = 0.0,
    weights: Floats | None = None,
    counts: Floats | None = None,
) -> Calibrator:
    """`shift` is added to the log-odds, for rows that were under- or oversampled (King and Zeng 2001).

    `weights` add up to the effective number of rows. Only bounded scores may use `beta` or `none`.
    `counts` are the numbers of rows, where each entry stands for several.
    """
    if method == "none":
        return Calibrator("none")
    weights = np.ones(len(labels)) if weights is None else weights
    if method == "isotonic":
        return _isotonic(scores, labels, weights, bounded, shift)
    targets = _smoothed(labels, weights)
    if not bounded:
        (a,), c = _logistic(scores[:, None], targets, weights, intercept=method != "temperature")
        return Calibrator(method, bounded=False, a=a, b=0.0, c=c + shift)
    clip = _clip(scores)
    clipped = np.clip(scores, *clip)
    if method == "beta":
        fitted = _beta_with_best_offset(clipped, targets, weights, float(np.average(clipped, weights=counts)))
        return replace(fitted, c=fitted.c + shift, clip=clip)
    (a,), c = _logistic(logit(clipped)[:, None], targets, weights, intercept=method != "temperature")
    return Calibrator(method, a=a, b=a, c=c + shift, clip=clip)


def compare_calibrators(
    scores: Floats,
    labels: Bools,
    folds: Ints,
    *,
    bounded: bool,
    shift: float,
    weights: Floats | None,
    fit_weights: Floats | None = None,
) -> list[MethodScore]:
    """Every method that suits the scores, cross-validated, best first. Empty if a fold would lack a class."""
    held_out = [folds == fold for fold in np.unique(folds)]
    if any(labels[~held].all() or not labels[~held].any() for held in held_out):
        return []
    methods: list[Method] = ["sigmoid", "isotonic", "temperature"]
    compared = []
    for method in ["beta", *methods, "none"] if bounded else methods:
        probability = np.empty(len(labels))
        for held in held_out:
            kept = None if fit_weights is None else fit_weights[~held]
            calibrator = fit_calibrator(
                method, scores[~held], labels[~held], bounded=bounded, shift=shift, weights=kept
            )
            probability[held] = calibrator(scores[held])
        log_loss, brier = (
            np.average(f(probability, labels), weights=weights) for f in (log_losses, squared_errors)
        )
        compared.append(MethodScore(method=method, log_loss=log_loss, brier=brier))
    return sorted(compared, key=lambda each: each.log_loss)


def log_odds_shift(probability: Floats, labels: Bools, weights: Floats | None = None) -> tuple[float, float]:
    """What would have to be added to the log-odds to fit the labels, and its standard error (Cox 1958).

    The error is the sandwich one, which sampling weights need, and which is the usual one without them.
    """
    weights = np.ones(len(labels)) if weights is None else weights
    offset = logit(np.clip(probability, 1e-12, 1 - 1e-12))
    # Half a case of each class keeps the answer finite when one is absent.
    observed = np.clip(weights @ labels, weights.min() / 2, weights.sum() - weights.min() / 2)
    shift = scipy.optimize.brentq(
        lambda shift: weights @ expit(offset + shift) - observed, -60, 60, xtol=1e-9
    )
    variance = expit(offset + shift) * expit(-offset - shift)
    noise, information = (max(float(each @ variance), 1e-12) for each in (weights**2, weights))
    return float(shift), math.sqrt(noise) / information


def _class_sizes(labels: Bools, weights: Floats | None) -> tuple[float, float]:
    negatives, positives = np.bincount(labels, weights, minlength=2).tolist()
    return positives, negatives


def _smoothed(labels: Bools, weights: Floats) -> Floats:
    """Platt's (1999) targets, which keep the fit finite when the scores separate the classes."""
    positives, negatives = _class_sizes(labels, weights)
    return np.where(labels, (positives + 1) / (positives + 2), 1 / (negatives + 2))


def _clip(scores: Floats) -> tuple[float, float]:
    """A forest's scores can be exactly 0 or 1. Those move to halfway to the nearest other score."""
    low, high = (float(side[side > 0].min(initial=1.0)) / 2 for side in (scores, 1 - scores))
    return max(low, 1e-300), 1 - max(high, 1e-16)


def _beta_with_best_offset(scores: Floats, targets: Floats, weights: Floats, mean: float) -> Calibrator:
    """Plain beta falls to 0 with the score. Where some positives look like any other case, the truth levels
    off instead, and an offset lets the curve do so. It is kept only if the labels clearly ask for it.
    """
    plain = best = _beta(scores, targets, weights, 0.0)
    plain_deviance = least = _deviance(plain, scores, targets, weights)
    for multiple in _OFFSETS:
        tried = _beta(scores, targets, weights, multiple * min(mean, 1 - mean))
        if (deviance := _deviance(tried, scores, targets, weights)) >= least:
            break
        best, least = tried, deviance
    return best if plain_deviance - least > _CLEAR_GAIN else plain


def _deviance(calibrator: Calibrator, scores: Floats, targets: Floats, weights: Floats) -> float:
    probability = np.clip(calibrator(scores), 1e-300, 1 - 1e-16)
    return -2 * float(weights @ (targets * np.log(probability) + (1 - targets) * np.log1p(-probability)))


def _beta(scores: Floats, targets: Floats, weights: Floats, offset: float) -> Calibrator:
    """Kull, Silva Filho and Flach (2017). A negative coefficient would break the order, so its term goes."""
    terms = np.column_stack([np.log(scores + offset), -np.log1p(offset - scores)])
    kept = [0, 1]
    while True:
        slopes, c = _logistic(terms[:, kept], targets, weights, intercept=True)
        if min(slopes, default=0) >= 0:
            found = dict(zip(kept, slopes, strict=True))
            return Calibrator(
                "beta", a=found.get(0, 0.0), b=found.get(1, 0.0), c=c, offset=offset, clip=(0, 1)
            )
        del kept[int(np.argmin(slopes))]


def _logistic(
    terms: Floats, targets: Floats, weights: Floats, *, intercept: bool
) -> tuple[list[float], float]:
    """Slopes and intercept by maximum likelihood, fitted on a scale that does not depend on the scores'."""
    centre = np.median(terms, axis=0) if intercept else np.zeros(terms.shape[1])
    scale = np.abs(terms - centre).mean(axis=0)
    scale[scale < 1e-300] = 1.0
    design = np.column_stack([(terms - centre) / scale, np.full(len(terms), float(intercept))])
    shares, width = weights / weights.sum(), design.shape[1]

    def loss(coefficients: Floats) -> tuple[float, Floats]:
        z = design @ coefficients
        value = shares @ (np.logaddexp(0, z) - targets * z) + _RIDGE * coefficients @ coefficients / 2
        return value, design.T @ (shares * (expit(z) - targets)) + _RIDGE * coefficients

    def curvature(coefficients: Floats) -> Floats:
        p = expit(design @ coefficients)
        return np.asarray((design.T * (shares * p * (1 - p))) @ design + _RIDGE * np.eye(width))

    start = np.append(np.zeros(width - 1), logit(shares @ targets) * intercept)
    best = scipy.optimize.minimize(
        loss, start, jac=True, hess=curvature, method="trust-exact", options={"gtol": 1e-9}
    ).x
    slopes = best[:-1] / scale
    return slopes.tolist(), float(best[-1] * intercept - slopes @ centre)


def _isotonic(scores: Floats, labels: Bools, weights: Floats, bounded: bool, shift: float) -> Calibrator:
    """Zadrozny and Elkan (2002). Only the two ends of each level are kept."""
    values, tie = np.unique(scores, return_inverse=True)
    counts = np.bincount(tie, weights)
    fit = scipy.optimize.isotonic_regression(np.bincount(tie, weights * labels) / counts, weights=counts)
    ends = np.unique(np.concatenate([fit.blocks[:-1], fit.blocks[1:] - 1]))
    levels = expit(logit(np.clip(fit.x[ends], 0, 1)) + shift)
    return Calibrator(
        "isotonic",
        bounded,
        knot_scores=tuple(values[ends].tolist()),
        knot_probabilities=tuple(levels.tolist()),
    )
