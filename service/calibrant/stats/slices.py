"""Finds the kinds of case whose probabilities are wrong in a way that one overall recalibration leaves.

A slice is searched for on one half of the rows, and reported only if the other half confirms it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import expit, logit, stdtr

from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.stats.calibrators import fit_calibrator, log_odds_shift
from calibrant.stats.slice_search import Binned, Choice, Column, Condition, bin_column, search

MOST_SLICES = 3
FEWEST_LABELS = 200
FEWEST_OF_A_CLASS = 20
_LEAST_ODDS_RATIO = 1.25  # with enough labels every model is a little wrong somewhere
# One-sided, for each of the MOST_SLICES attempts. A slice must pass both tests.
_LEVEL_BY_CASE, _LEVEL_BY_DAY = 0.005, 0.015
_DAYS_TO_SPLIT = 8
_DAYS_TO_TEST = 3
_FEWEST_GROUPS = 100
_LARGEST_GROUP = 0.02  # of the rows; more is a kind of case, and not one case that is scored again
_REPEATED = 1.5  # the design effect from which rows that look alike count as one case


@dataclass(frozen=True)
class Slice:
    where: tuple[Condition, ...]
    rows: Bools  # which of the given rows meet every condition
    labelled: int
    observed: int  # positives
    expected: float  # positives, by the probabilities as they were given
    odds_ratio: float  # its odds over those of like scores elsewhere, on the rows that confirmed it


def has_enough(labels: Bools) -> bool:
    """Whether these labels can be searched."""
    return len(labels) >= FEWEST_LABELS and bool(min(labels.sum(), (~labels).sum()) >= FEWEST_OF_A_CLASS)


def find_slices(
    columns: Sequence[Column],
    probability: Floats,
    labels: Bools,
    *,
    days: Ints | None = None,
    groups: Ints | None = None,
    weights: Floats | None = None,
) -> list[Slice]:
    """The confirmed slices, strongest first. The same rows always give the same answer.

    `days` numbers each row's day, so that a few bad days do not pass for a slice. `groups` numbers the cases
    that are scored repeatedly; without it they are recognised by their values. `weights` undo a sampling of
    the labels, and leave the counts in a slice unweighted.
    """
    if not has_enough(labels):
        return []
    if not (binned := [each for each in map(bin_column, columns) if each.size > 1]):
        return []
    weights = np.ones(len(labels)) if weights is None else weights / weights.mean()
    fitted = fit_calibrator("beta", probability, labels, bounded=True, weights=weights)(probability)
    log_odds = logit(np.clip(fitted, 1e-6, 1 - 1e-6))
    if groups is None:
        groups = _repeated_cases(binned, weights * (labels - fitted))
    finding, confirming = _halves(len(labels), days, groups)

    slices = []
    for _ in range(MOST_SLICES):
        residuals, variances = _residuals(log_odds, labels, weights, finding)
        if not (found := search(binned, np.flatnonzero(finding), residuals, variances)):
            break
        rows = _rows_of(found)
        if len(found) == 1 and _rest_is_worse(rows, probability, labels):
            found = [found[0].opposite()]
            rows = found[0].rows()
        direction = np.sign(residuals[rows & finding].sum())
        contrast = _confirm(rows, confirming, direction, log_odds, labels, weights, days, groups)
        if contrast is not None:
            plainer = _without_needless(found, confirming, *_residuals(log_odds, labels, weights, confirming))
            wider = _rows_of(plainer)
            if len(plainer) < len(found) and (
                again := _confirm(wider, confirming, direction, log_odds, labels, weights, days, groups)
            ):
                found, rows, contrast = plainer, wider, again
            where = tuple(each.condition() for each in found)
            observed, expected = int(labels[rows].sum()), float(probability[rows].sum())
            slices.append(Slice(where, rows, int(rows.sum()), observed, expected, math.exp(contrast)))
        # The next search must not find it again. What was not confirmed is taken out of its own half only.
        among = finding if contrast is None else np.ones(len(labels), bool)
        for side in (rows & among, ~rows & among):
            log_odds[side] += _shift(log_odds, labels, weights, side)
    return slices


def _rows_of(conditions: list[Choice]) -> Bools:
    return np.asarray(np.logical_and.reduce([each.rows() for each in conditions]))


def _without_needless(
    found: list[Choice], among: Bools, residuals: Floats, variances: Floats
) -> list[Choice]:
    """A strong slice is confirmed even with a condition that luck added, which the rows `among` expose."""

    def chi_square(conditions: list[Choice]) -> float:
        inside = _rows_of(conditions) & among
        information, total = variances[inside].sum(), variances[among].sum()
        return float(residuals[inside].sum() ** 2 / max(information * (1 - information / total), 1e-12))

    subsets = (list(each) for size in range(1, len(found) + 1) for each in combinations(found, size))
    return max(subsets, key=chi_square)


def _shift(log_odds: Floats, labels: Bools, weights: Floats, rows: Bools) -> float:
    return log_odds_shift(expit(log_odds[rows]), labels[rows], weights[rows])[0] if rows.any() else 0.0


def _residuals(log_odds: Floats, labels: Bools, weights: Floats, rows: Bools) -> tuple[Floats, Floats]:
    """Each row's residual and its variance, once the level of `rows` is taken out."""
    fitted = expit(log_odds + _shift(log_odds, labels, weights, rows))
    return weights * (labels - fitted), weights * fitted * (1 - fitted)


def _rest_is_worse(rows: Bools, probability: Floats, labels: Bools) -> bool:
    """One condition and its opposite split the rows alike, so name the side that was served worse."""
    (inside, error), (outside, other_error) = (
        log_odds_shift(probability[side], labels[side]) for side in (rows, ~rows)
    )
    return abs(outside) - 2 * other_error > abs(inside) + 2 * error


def _repeated_cases(columns: Sequence[Binned], residuals: Floats) -> Ints | None:
    """The grouping by equal values under which the residuals agree the most, if they clearly do.

    A customer who is scored daily keeps some exact value, or the categories, or every value roughly.
    """
    categories = [each.exact for each in columns if not each.is_number]
    candidates = [each.exact for each in columns]
    candidates += [_combined(each) for each in (categories, [each.codes for each in columns]) if each]
    best, strongest = None, _REPEATED
    for groups in candidates:
        sizes = np.bincount(groups)
        # A value that many rows share, such as a balance of 0, says nothing of who they are.
        shared = sizes > _LARGEST_GROUP * len(groups)
        if (~shared).sum() < _FEWEST_GROUPS:
            continue
        groups = np.where(shared[groups], len(sizes) + np.arange(len(groups)), groups)
        sums = np.bincount(groups, residuals)
        if (effect := float(sums @ sums / (residuals @ residuals))) > strongest:
            best, strongest = groups, effect
    return best


def _combined(columns: Sequence[Ints]) -> Ints:
    factors = np.random.default_rng(0).integers(1, 2**62, len(columns))
    return np.unique(factors @ np.array(columns), return_inverse=True)[1]


def _halves(rows: int, days: Ints | None, groups: Ints | None) -> tuple[Bools, Bools]:
    """The rows that find and those that confirm. They share no case, and no day if there are enough."""
    random = np.random.default_rng(0)
    splits = [] if groups is None else [random.random(groups.max() + 1)[groups] < 0.5]
    if days is not None:
        order = np.unique(days, return_inverse=True)[1]
        by_day = order % 2 == 0
        if order.max() + 1 >= _DAYS_TO_SPLIT and 0.3 < by_day.mean() < 0.7:
            splits.append(by_day)
    splits = splits or [random.random(rows) < 0.5]
    return np.logical_and.reduce(splits), ~np.logical_or.reduce(splits)


def _confirm(
    rows: Bools,
    among: Bools,
    direction: float,
    log_odds: Floats,
    labels: Bools,
    weights: Floats,
    days: Ints | None,
    groups: Ints | None,
) -> float | None:
    """The slice's log odds ratio to the rest, if the rows `among` show it to be real and material."""
    inside, outside = rows & among, ~rows & among
    if not inside.any() or not outside.any():
        return None
    contrast = _shift(log_odds, labels, weights, inside) - _shift(log_odds, labels, weights, outside)
    if direction * contrast < math.log(_LEAST_ODDS_RATIO):
        return None
    residuals, variances = (each[among] for each in _residuals(log_odds, labels, weights, among))
    tests = [(np.arange(len(residuals)) if groups is None else groups[among], _LEVEL_BY_CASE)]
    if days is not None and len(np.unique(days[among])) >= _DAYS_TO_TEST:
        tests.append((days[among] - days.min(), _LEVEL_BY_DAY))
    passed = all(
        _p_value(rows[among], direction * residuals, variances, clusters) < level for clusters, level in tests
    )
    return contrast if passed else None


def _p_value(inside: Bools, residuals: Floats, variances: Floats, clusters: Ints) -> float:
    """Tests whether the mean residual is higher inside, leaving out one cluster at a time for its error."""
    contrast, left_out, counts = 0.0, np.zeros(clusters.max() + 1), []
    for sign, side in ((1, inside), (-1, ~inside)):
        sums, information = (np.bincount(clusters, each * side) for each in (residuals, variances))
        # The number of equal clusters that would carry the same information (Kish 1965).
        counts.append(information.sum() ** 2 / (information @ information))
        if counts[-1] < 1.5:
            return 1.0
        mean = sums.sum() / information.sum()
        contrast += sign * mean
        left_out += sign * ((sums.sum() - sums) / (information.sum() - information) - mean)
    # The jackknife finds no spread in a slice without positives, so the binomial variance is its floor.
    binomial = 1 / variances[inside].sum() + 1 / variances[~inside].sum()
    error = math.sqrt(max(left_out @ left_out * (1 - 1 / min(counts)), binomial))
    return float(stdtr(min(counts) - 1, -contrast / error))
