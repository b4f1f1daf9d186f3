"""Simpler drift rules, and an oracle. Each says for every poll whether it would alarm."""

import numpy as np
from scipy.special import expit, logit

from calibrant.domain.cells import BIN_OF_CELL, ECE_BINS, cell_of
from calibrant.stats.drift.bets import gain
from tests.support.scenarios import Scenario, population

WINDOW_DAYS = 7
_TO_BINS = np.eye(ECE_BINS)[BIN_OF_CELL]


def _trailing(daily):
    running = daily.cumsum(axis=0)
    running[WINDOW_DAYS:] -= running[:-WINDOW_DAYS].copy()
    return running


def trailing_ece(draw):
    """NaN, which passes no limit, until the window is full."""
    errors = np.abs(_trailing((draw.positives - draw.expected) @ _TO_BINS)).sum(axis=1)
    ece = errors / np.maximum(_trailing(draw.cases.sum(axis=1)), 1)
    ece[: WINDOW_DAYS - 1] = np.nan
    return ece


def fitted_ece(probability, labels):
    return np.abs(np.bincount(BIN_OF_CELL[cell_of(probability)], labels - probability)).sum() / len(labels)


def spiegelhalter(draw):
    """Spiegelhalter's (1986) z test of the trailing window, two-sided at 5%."""
    score = draw.expected / np.maximum(draw.cases, 1)
    total = _trailing(((draw.positives - draw.expected) * (1 - 2 * score)).sum(axis=1))
    variance = _trailing((draw.expected * (1 - score) * (1 - 2 * score) ** 2).sum(axis=1))
    return np.abs(total) > 1.96 * np.sqrt(variance)


def simple_alarms(draw, fitted):
    ece = trailing_ece(draw)
    return [ece > 0.05, ece > fitted + 0.02, spiegelhalter(draw)]


def cusum(gains):
    running = gains.cumsum(axis=-1)
    return running - np.minimum(np.minimum.accumulate(running, axis=-1), 0)


class Oracle:
    """Page's CUSUM of the edge of the band against the very drift that will come.

    Its limit gives 5% false alarms a year, at its own polling rate, when the truth is on that edge: the
    promise that the detector makes. `lenient_limit` does so only when the probabilities are exactly true.
    """

    def __init__(self, rng, scenario, base_rate, band, polls_a_day=1):
        model = population(base_rate)
        error = scenario.error(model)
        edge_error = np.sign(error) * np.minimum(band, np.abs(error))
        self._stakes = error - edge_error
        self._edge = expit(logit(model.scores) + edge_error)
        self.limit, self.lenient_limit = (
            self._tune(rng, Scenario("", lambda _, truth=truth: truth), base_rate, polls_a_day)
            for truth in (edge_error, 0 * error)
        )

    def _gains(self, draw):
        return gain(self._stakes, draw.cases, draw.positives, self._edge).sum(axis=1)

    def _tune(self, rng, steady, base_rate, polls_a_day):
        gains = self._gains(steady.draw(rng, base_rate, 40_000 // polls_a_day, 0, polls_a_day))
        peaks = [cusum(rng.choice(gains, 365 * polls_a_day)).max() for _ in range(1000)]
        return np.quantile(peaks, 0.95)

    def statistic(self, draw):
        return cusum(self._gains(draw))
