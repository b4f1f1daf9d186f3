"""The portfolio of bets that the probabilities are wrong, and what each gains on a bucket of labels.

A bet's gain is the risk-adjusted CUSUM score of Steiner et al. (2000), taken from the edge of the band.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from calibrant.domain.arrays import Floats, Ints
from calibrant.domain.cells import CELLS, MID_LOGITS
from calibrant.stats.drift.counts import Counts

Pattern = Literal["level", "slope", "local"]

# A stake is the shift in log-odds, beyond the band, that a bet wins fastest on.
_LEVEL_STAKES = np.array([0.1, 0.25, 0.5, 1.0])
_LEVEL_SHARES = np.array([0.25, 0.25, 0.25, 0.25])
_SLOPES = np.array([0.3, 0.6])
_LOCAL_SHAPES = ((1.0, 0), (0.5, 2))  # a stake, and how many cells it reaches to either side
_FAMILY_SHARES: dict[Pattern, float] = {"level": 1 / 3, "slope": 1 / 3, "local": 1 / 3}
# No calibrator has exactly the right shape, so a bet on shape pays this much per unit of variance.
TOLL = 0.005

LEVEL_STAKES: Floats = np.concatenate([_LEVEL_STAKES, -_LEVEL_STAKES])
LEVEL_WEIGHTS: Floats = np.tile(_LEVEL_SHARES, 2) / 2
RISES = slice(len(_LEVEL_STAKES))  # the upward level bets come first


@dataclass(frozen=True)
class Bet:
    pattern: Pattern
    profile: int  # its row of `stake_profiles`
    cells: range
    weight: float


def _portfolio() -> tuple[Bet, ...]:
    everywhere = range(CELLS)
    level = [
        Bet("level", profile, everywhere, _FAMILY_SHARES["level"] * weight)
        for profile, weight in enumerate(LEVEL_WEIGHTS)
    ]
    slopes = 2 * len(_SLOPES)
    slope = [
        Bet("slope", len(level) + i, everywhere, _FAMILY_SHARES["slope"] / slopes) for i in range(slopes)
    ]
    windows = [
        (LEVEL_STAKES.tolist().index(sign * stake), everywhere[max(cell - reach, 0) : cell + reach + 1])
        for stake, reach in _LOCAL_SHAPES
        for sign in (1, -1)
        for cell in everywhere
    ]
    local = [Bet("local", *window, _FAMILY_SHARES["local"] / len(windows)) for window in windows]
    return (*level, *slope, *local)


BETS = _portfolio()
WEIGHTS: Floats = np.array([bet.weight for bet in BETS])
_PROFILE: Ints = np.array([bet.profile for bet in BETS])
_FIRST: Ints = np.array([bet.cells.start for bet in BETS])
_STOP: Ints = np.array([bet.cells.stop for bet in BETS])
_TOLLS: Floats = np.array([0.0 if bet.pattern == "level" else TOLL for bet in BETS])


def stake_profiles(centre: float) -> Floats:
    """(profiles, cells): the level stakes, then those that turn about the fit scores' `centre`."""
    distance = MID_LOGITS - centre
    # The first 0.2 of a slope's error lies inside the default band.
    turning = np.sign(distance) * np.clip(_SLOPES[:, None] * np.abs(distance) - 0.2, 0, 2)
    return np.vstack([np.repeat(LEVEL_STAKES[:, None], CELLS, axis=1), turning, -turning])


def shifted(probability: Floats, log_odds: Floats | float) -> Floats:
    raised = probability * np.exp(log_odds)
    moved: Floats = raised / (1 - probability + raised)
    return moved


def gain(stake: Floats, count: Floats, positives: Floats, edge: Floats) -> Floats:
    """The log-likelihood ratio of odds `stake` beyond the probability `edge`, against `edge` itself."""
    ratio: Floats = stake * positives - count * np.log1p(edge * np.expm1(stake))
    return ratio


def rise_gains(counts: Counts, band: Floats) -> Floats:
    """(buckets, bets): the gains of the upward level bets alone."""
    edge = shifted(counts.probability, band)
    gains: Floats = (
        gain(LEVEL_STAKES[RISES, None, None], counts.labelled, counts.positives, edge).sum(axis=2).T
    )
    return gains


def portfolio_gains(counts: Counts, band: Floats, centre: float) -> Floats:
    """(buckets, bets): each bet's log gain, after its toll. `band` is (buckets, cells)."""
    upper, lower = shifted(counts.probability, band), shifted(counts.probability, -band)
    profiles = stake_profiles(centre)
    # Running totals over the cells, so that any bet's range is one subtraction.
    running = np.zeros((len(profiles), CELLS + 1, len(counts)))
    for totals, stakes in zip(running, profiles, strict=True):
        gains = gain(stakes, counts.labelled, counts.positives, np.where(stakes > 0, upper, lower))
        np.cumsum(gains.T, axis=0, out=totals[1:])
    gross = (running[_PROFILE, _STOP] - running[_PROFILE, _FIRST]).T
    net: Floats = gross - _TOLLS * counts.variance.sum(axis=1, keepdims=True)
    return net
