"""Whether the base rate has left the fitted one: in the labels, or in the scores before any label arrives."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from calibrant.domain.arrays import Floats, Ints
from calibrant.domain.reference import Reference
from calibrant.stats.drift.bets import LEVEL_STAKES, LEVEL_WEIGHTS, gain
from calibrant.stats.drift.counts import Counts
from calibrant.stats.drift.deviation import Direction
from calibrant.stats.drift.episodes import find_episodes
from calibrant.stats.drift.evidence import Replay, Schedule
from calibrant.stats.drift.overdispersion import Overdispersion
from calibrant.stats.drift.reference import ServingPeriod, base_rate_band, widest

_USUAL_DAYS = 7


@dataclass(frozen=True)
class Shift:
    """Rates since `since`: `observed - fitted` is `case_mix + miscalibration`."""

    direction: Direction  # against the fitted base rate
    since: int
    evidence: float
    fitted: float
    predicted: float  # the mean probability of all predictions, labelled or not
    observed: float | None  # `predicted` plus the labelled cases' mean error; None for a shift in scores

    @property
    def case_mix(self) -> float:
        return self.predicted - self.fitted

    @property
    def miscalibration(self) -> float | None:
        return None if self.observed is None else self.observed - self.predicted


@dataclass(frozen=True)
class _Rates:
    """One element a day, the unfinished one included."""

    starts: Ints
    count: Floats
    predicted: Floats  # sums, like `positives`
    positives: Floats
    variance: Floats


@dataclass(frozen=True)
class BaseRateTest:
    schedule: Schedule
    reference: Reference
    tolerance: float
    pool: Sequence[ServingPeriod]
    earlier: Counts  # days before the replay, which show the stream's overdispersion

    def of_labels(self, judged: Counts, overlap: Floats) -> Shift | None:
        """The labelled cases give only the error, so labelling flagged cases alone is no shift.

        Every bucket has labels, and an `overlap` factor.
        """
        counts = judged.after(self._before(judged).with_labels())
        first = len(counts) - len(judged)
        labelled = counts.labelled.sum(axis=1)
        predicted = labelled * counts.predictions_sum.sum(axis=1) / counts.predictions.sum(axis=1)
        positives = predicted + (counts.positives - counts.labelled_sum).sum(axis=1)
        variance = counts.variance.sum(axis=1) * np.append(np.ones(first), overlap)
        rates = self._by_day(counts.starts, labelled, predicted, positives, variance)
        return self._test(rates, first, self.reference.base_rate_residuals, observed=True)

    def of_scores(self, judged: Counts) -> Shift | None:
        counts = judged.after(self._before(judged))
        count, total = counts.predictions.sum(axis=1), counts.predictions_sum.sum(axis=1)
        rates = self._by_day(counts.starts, count, total, total, np.zeros(len(counts)))
        return self._test(rates, len(counts) - len(judged), self.reference.score_residuals, observed=False)

    def _before(self, judged: Counts) -> Counts:
        return self.earlier.between(None, int(judged.starts[0]) if len(judged) else 0)

    def _by_day(self, starts: Ints, *columns: Floats) -> _Rates:
        days, day = np.unique(np.minimum(starts, self.schedule.today), return_inverse=True)
        return _Rates(days, *(np.bincount(day, column).astype(np.float64) for column in columns))

    def _test(self, rates: _Rates, first: int, fit_days: Sequence[float], *, observed: bool) -> Shift | None:
        """Replays the days from `first` on."""
        if first == len(rates.starts):
            return None
        outward = np.array([-1.0, 1.0])
        band = outward * widest(
            lambda fit: outward * base_rate_band(fit, self.tolerance), rates.starts, self.reference, self.pool
        )
        fitted = expit(band.mean(axis=1))
        replay, spans = find_episodes(self._replay(rates, first, fitted, expit(band), fit_days))
        if not spans or (span := spans[-1]).cleared is not None:
            return None
        onset = first + replay.onset(span.last_high, span.earliest)
        since = slice(onset, first + span.last_high + 1)
        count = rates.count[since].sum()
        return Shift(
            direction="higher" if LEVEL_STAKES[replay.leader(span.last_high)] > 0 else "lower",
            since=int(rates.starts[onset]),
            evidence=replay.latest,
            fitted=float(fitted[since] @ rates.count[since] / count),
            predicted=float(rates.predicted[since].sum() / count),
            observed=float(np.clip(rates.positives[since].sum() / count, 0, 1)) if observed else None,
        )

    def _replay(
        self, rates: _Rates, first: int, fitted: Floats, limits: Floats, fit_days: Sequence[float]
    ) -> Replay:
        # The night's mix is not the day's, so the rest of an unfinished day is taken to be as fitted.
        to_come = np.zeros(len(fitted))
        if rates.starts[-1] == self.schedule.today and len(fitted) > 1:
            to_come[-1] = max(np.median(rates.count[-_USUAL_DAYS - 1 : -1]) - rates.count[-1], 0)
        count, positives = rates.count + to_come, rates.positives + to_come * fitted
        edges = np.where(LEVEL_STAKES > 0, limits[:, 1:], limits[:, :1])
        gains = gain(LEVEL_STAKES, count[:, None], positives[:, None], edges)

        flat_variance = count * fitted * (1 - fitted)
        fit = self.reference
        fit_variance = fit.daily_share * fit.rows * fit.base_rate * (1 - fit.base_rate)
        days_before = self.schedule.days_before(rates.starts)
        factors = Overdispersion.measure(
            positives - count * fitted, flat_variance, days_before, fit_days, fit_variance, first
        )
        # Labels of high scores alone, or of repeated cases, are noisier than as many at the base rate.
        factors = factors.at_least((rates.variance / flat_variance)[first:])
        return Replay.run(self.schedule, rates.starts[first:], gains[first:], factors, LEVEL_WEIGHTS)
