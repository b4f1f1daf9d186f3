"""The portfolio of bets that the probabilities are wrong, and what each gains on a bucket of labels.

A bet's gain is the risk-adjusted CUSUM score of Steiner et al. (2000), taken from the edge of the band.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from calibrant.domain.arrays import Floats, Ints
from calibrant.domain.cells import CELLS, MID_LOGITS
from calibrant.domain.reference import Reference
from calibrant.stats.drift.counts import Counts

Pattern = Literal["level", "slope", "local"]

# Any shares that add up to 1 keep the guarantee; a bet with half the share needs ln 2 more evidence.
_LEVEL_SHARE, _SLOPE_SHARE, _LOCAL_SHARE = 0.65, 0.2, 0.15

# A stake is the shift in log-odds, beyond the band, that a bet wins fastest on. With the default band, 0.5
# is a doubling or halving, and it also does well on anything from 1.6 to 3 times.
LEVEL_STAKES: Floats = np.array([0.1, 0.25, 0.5, 1.0, -0.1, -0.25, -0.5, -1.0])
LEVEL_WEIGHTS: Floats = np.tile([0.1, 0.2, 0.5, 0.2], 2) / 2
RISES = slice(4)  # the upward level bets
GENTLEST = [0, 4]  # the level bets that win on the smallest drift, up and down

# Changes to a calibration slope of 1. An ageing model ranks worse more often than better, which flattens it.
_SLOPES = np.array([-0.3, -0.6, 0.3, 0.6])
_SLOPE_WEIGHTS = np.array([0.45, 0.25, 0.2, 0.1])

_LOCAL_SHAPES = ((1.0, 0), (0.5, 2))  # a stake, and how many cells it reaches to either side
_USUAL_SCORES = 2.5  # standard deviations from the fit scores' centre
_UNUSUAL_WEIGHT = 0.1  # of a local bet farther out, where it seldom has cases to win on

# No calibrator has exactly the right shape, so a bet on shape pays this much per unit of variance.
PENALTY = 0.005


@dataclass(frozen=True)
class Bet:
    pattern: Pattern
    profile: int  # its row of `stake_profiles`
    cells: range


def _portfolio() -> tuple[Bet, ...]:
    everywhere = range(CELLS)
    level = [Bet("level", profile, everywhere) for profile in range(len(LEVEL_STAKES))]
    slope = [Bet("slope", len(level) + index, everywhere) for index in range(len(_SLOPES))]
    local = [
        Bet("local", LEVEL_STAKES.tolist().index(stake), everywhere[max(cell - reach, 0) : cell + reach + 1])
        for size, reach in _LOCAL_SHAPES
        for stake in (size, -size)
        for cell in everywhere
    ]
    return (*level, *slope, *local)


BETS = _portfolio()
_FIRST_CELLS: Ints = np.array([bet.cells.start for bet in BETS])
_PENALTIES: Floats = np.array([0.0 if bet.pattern == "level" else PENALTY for bet in BETS])
_COVERS: Floats = np.array([[cell in bet.cells for cell in range(CELLS)] for bet in BETS], float)
_BETS_OF_PROFILE = [
    np.flatnonzero([bet.profile == profile for bet in BETS])
    for profile in range(len(LEVEL_STAKES) + len(_SLOPES))
]


def bet_weights(reference: Reference) -> Floats:
    """Returns each bet's share of the capital."""
    deviation = max(math.sqrt(reference.spread / max(reference.weight, 1.0)), 1.0)
    usual = np.abs(MID_LOGITS - reference.centre) <= _USUAL_SCORES * deviation
    local = np.tile(np.where(usual, 1.0, _UNUSUAL_WEIGHT), 2 * len(_LOCAL_SHAPES))
    return np.concatenate(
        [_LEVEL_SHARE * LEVEL_WEIGHTS, _SLOPE_SHARE * _SLOPE_WEIGHTS, _LOCAL_SHARE * local / local.sum()]
    )


def stake_profiles(centre: float) -> Floats:
    """Returns (profiles, cells): the level stakes, then those that turn about the fit's `centre`."""
    errors = _SLOPES[:, None] * (MID_LOGITS - centre)
    # The first 0.2 of an error lies inside the default band.
    turning = np.sign(errors) * np.clip(np.abs(errors) - 0.2, 0, 2)
    return np.vstack([np.repeat(LEVEL_STAKES[:, None], CELLS, axis=1), turning])


def leanings(counts: Counts, leader: int, centre: float) -> tuple[Floats, Floats]:
    """Returns how far each bucket's labels lean the way that one bet stakes, and the variance of that."""
    stakes = stake_profiles(centre)[BETS[leader].profile] * _COVERS[leader]
    return (counts.positives - counts.labelled_sum) @ stakes, counts.variance @ stakes**2


def shifted(probability: Floats, log_odds: Floats) -> Floats:
    raised = probability * np.exp(log_odds)
    moved: Floats = raised / (1 - probability + raised)
    return moved


def gain(stake: Floats, count: Floats, positives: Floats, edge: Floats) -> Floats:
    """Returns the log-likelihood ratio of odds `stake` beyond the probability `edge`, against `edge`."""
    ratio: Floats = stake * positives - count * np.log1p(edge * np.expm1(stake))
    return ratio


def rise_gains(counts: Counts, band: Floats) -> Floats:
    """Returns (buckets, bets): the gains of the upward level bets alone."""
    edge = shifted(counts.probability, band)
    gains: Floats = gain(LEVEL_STAKES[RISES, None, None], counts.labelled, counts.positives, edge).sum(axis=2)
    return gains.transpose()


def portfolio_gains(counts: Counts, band: Floats, centre: float) -> Floats:
    """Returns (buckets, bets): each bet's log gain, after its penalty. `band` is (buckets, cells)."""
    upper, lower = shifted(counts.probability, band), shifted(counts.probability, -band)
    gains = _traffic(counts) * -_PENALTIES[:, None]
    for stakes, bets in zip(stake_profiles(centre), _BETS_OF_PROFILE, strict=True):
        by_cell = gain(stakes, counts.labelled, counts.positives, np.where(stakes > 0, upper, lower))
        gains[bets] += _COVERS[bets] @ by_cell.T
    return gains.transpose()


def _traffic(counts: Counts) -> Floats:
    """Returns (bets, buckets): the variance that an error must be material against.

    Decisions are made among the flagged cases, so a bet within them answers to those alone. They are told by
    the lowest cell flagged so far.
    """
    lowest_flagged = np.minimum.accumulate(np.where(counts.flagged > 0, np.arange(CELLS), CELLS).min(axis=1))
    among_flagged = (counts.variance * (np.arange(CELLS) >= lowest_flagged[:, None])).sum(axis=1)
    traffic: Floats = np.where(
        _FIRST_CELLS[:, None] >= lowest_flagged, among_flagged, counts.variance.sum(axis=1)
    )
    return traffic
