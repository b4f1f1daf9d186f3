"""The test of calibration: mature labels against the whole portfolio, then immature ones for a rise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, get_args

import numpy as np
from scipy.special import logsumexp

from calibrant.domain.arrays import Floats, Ints
from calibrant.domain.reference import Reference
from calibrant.stats.drift.bets import RISES, bet_weights, leanings, portfolio_gains, rise_gains
from calibrant.stats.drift.counts import Counts
from calibrant.stats.drift.deviation import Deviation, describe
from calibrant.stats.drift.episodes import Episode, EpisodeSpan, find_episodes
from calibrant.stats.drift.evidence import ALARM, Replay, Schedule
from calibrant.stats.drift.overdispersion import SHOCK_VARIANCE, WEEK_DAYS, Overdispersion
from calibrant.stats.drift.overlap import Overlap, measure_overlap
from calibrant.stats.drift.reference import ServingPeriod, cell_band, widest

# "small_fit": the labels prove an error beyond the tolerance, which the calibrator's own error may explain.
DriftState = Literal["drift", "recovering", "small_fit", "suspected", "quiet"]
WORST_FIRST: tuple[DriftState, ...] = get_args(DriftState)

ENOUGH_INFORMATION = 25.0  # sum of p (1 - p): the odds are then known to within about 50%
SUSPICION = 2.0
_WILD_GAIN = 4.0  # after the overdispersion factor: a day about three of its usual deviations beyond the band
_RECEDED_ERRORS = 5.0  # a lasting drift is looked at daily from its highest point, so chance alone reaches 4
_TIME_OF_DAY_VARIANCE = SHOCK_VARIANCE / 4  # of the log-odds of a part of a day, against the whole day's


@dataclass(frozen=True)
class Drift:
    state: DriftState  # "recovering" is an alarm whose error has shrunk but which has not yet cleared
    evidence: float
    alarm_at: float
    band: float  # the odds ratio tolerated for a typical case
    deviation: Deviation | None  # None exactly when the state is "quiet"
    early_warning: bool  # raised by immature labels; the deviation then counts missing labels as negatives
    episodes: tuple[Episode, ...]  # oldest first; the last has no end while `alarmed`
    days: Ints  # the mature days that have labels, the unfinished one included
    daily_evidence: Floats  # at the end of each
    overlap: Floats  # for each mature bucket that has labels

    @property
    def alarmed(self) -> bool:
        """Returns whether the status is `drift`."""
        return self.state in ("drift", "recovering")


@dataclass(frozen=True)
class CalibrationTest:
    schedule: Schedule
    reference: Reference
    tolerance: float
    pool: Sequence[ServingPeriod] = ()
    from_the_start: bool = True  # no earlier labels were left out of the replay
    earlier: Counts | None = None  # labelled days before the replay, which show the stream's overdispersion
    grouped: bool = False  # the counts already allow for repeated cases, which must not be charged twice
    # The labels before any was weighted down, which makes days as alike as repeated cases do.
    unweighted: Counts | None = None

    def judge(self, mature: Counts, immature: Counts) -> Drift:
        """`immature` has every bucket from the first immature one on, with missing labels as negatives."""
        labels = _Labels(self, mature.with_labels())
        drift = labels.judge()
        if drift.state == "drift" or not immature.positives.any():
            return drift
        earlier = labels.counts.between(None, int(immature.starts[0]))
        return _Labels(self, earlier.followed_by(immature)).warn_early(drift, len(earlier))

    def overlap(self, counts: Counts) -> Overlap:
        if self.grouped:
            return Overlap(*np.ones((2, len(counts))))
        if (known := self.unweighted) is not None:
            places = known.starts.searchsorted(counts.starts)
            return measure_overlap(known, self.schedule.days_before(known.starts)[places])
        known = counts.after(self.earlier)
        return measure_overlap(known, self.schedule.days_before(known.starts)[len(known) - len(counts) :])

    def overdispersion(self, counts: Counts, overlap: Overlap) -> Overdispersion:
        fit = min(self.pool, key=lambda period: period.since).reference if self.pool else self.reference
        variance, known = counts.variance.sum(axis=1), counts.after(self.earlier)
        factors = Overdispersion.measure(
            (known.positives - known.labelled_sum).sum(axis=1),
            known.variance.sum(axis=1),
            self.schedule.days_before(known.starts),
            fit.calibration_residuals,
            fit.daily_share * fit.weight,
            first=len(known) - len(counts),
        ).with_overlap(*overlap)
        if self.schedule.period_days <= WEEK_DAYS:  # the question is about these few days, shocks and all
            return factors.as_measured()
        is_hour = counts.starts >= self.schedule.today
        return factors.doubting(_TIME_OF_DAY_VARIANCE * variance[is_hour].sum() * is_hour)


@dataclass(frozen=True)
class _Labels:
    """One test's view of some buckets, each of which has labels."""

    test: CalibrationTest
    counts: Counts

    @cached_property
    def band(self) -> Floats:
        test = self.test
        return widest(
            lambda fit: cell_band(fit, test.tolerance), self.counts.starts, test.reference, test.pool
        )

    @cached_property
    def overlap(self) -> Overlap:
        return self.test.overlap(self.counts)

    @cached_property
    def overdispersion(self) -> Overdispersion:
        return self.test.overdispersion(self.counts, self.overlap)

    @cached_property
    def weights(self) -> Floats:
        return bet_weights(self.test.reference)

    @cached_property
    def gains(self) -> Floats:
        return portfolio_gains(self.counts, self.band, self.test.reference.centre)

    def episodes(self, gains: Floats) -> tuple[Replay, list[EpisodeSpan]]:
        replay = Replay.run(self.test.schedule, self.counts.starts, gains, self.overdispersion, self.weights)
        return find_episodes(replay, self._has_receded)

    def judge(self) -> Drift:
        schedule = self.test.schedule
        replay, spans = self.episodes(self.gains)
        state: DriftState
        deviation: Deviation | None
        if spans and (span := spans[-1]).cleared is None:
            state, deviation = "recovering" if span.recovering else "drift", self._of_episode(replay, span)
        else:
            state, deviation = self._short_of_drift(replay, (spans[-1].cleared or 0) + 1 if spans else 0)
        days = np.minimum(self.counts.starts, schedule.today)
        day_ends = np.flatnonzero(np.diff(days, append=np.iinfo(np.int64).max // 2))
        return Drift(
            state=state,
            evidence=replay.latest,
            alarm_at=ALARM * schedule.segments,
            band=self._typical_band(deviation),
            deviation=deviation,
            early_warning=False,
            episodes=tuple(self._episode(replay, span) for span in spans),
            days=days[day_ends],
            daily_evidence=replay.evidence[day_ends],
            overlap=self.overlap.possible,
        )

    def _short_of_drift(self, replay: Replay, earliest: int) -> tuple[DriftState, Deviation | None]:
        """Judges the labels with no allowance for the calibrator's error, or for shocks not yet seen."""
        schedule, last = self.test.schedule, len(self.counts) - 1
        if earliest > last:
            return "quiet", None
        gains, tolerated = self.gains, math.log(self.test.tolerance)
        if (self.band[self.counts.labelled > 0] > tolerated).any():
            gains = portfolio_gains(
                self.counts, np.full_like(self.band, tolerated), self.test.reference.centre
            )
        since = slice(earliest, None)
        factors = self.overdispersion.take(since).as_measured()
        plain = Replay.run(schedule, self.counts.starts[since], gains[since], factors, self.weights)
        if gains is not self.gains and plain.evidence.max() >= ALARM * schedule.segments:
            strict, spans = self.episodes(gains)
            if spans and (span := spans[-1]).cleared is None and not span.recovering:
                return "small_fit", self._of_episode(strict, span)
        if replay.latest >= SUSPICION * schedule.segments:
            return "suspected", self._deviation(replay.leader(last), replay.onset(last, earliest), last)
        if plain.latest >= ALARM * schedule.segments:
            end = last - earliest
            return "suspected", self._deviation(plain.leader(end), earliest + plain.onset(end), last)
        alone = gains[last] + np.log(self.weights * schedule.capital(self.counts.starts[last:]))
        if logsumexp(alone) >= np.log(ALARM * schedule.segments) and plain.gains[-1].max() >= _WILD_GAIN:
            return "suspected", self._deviation(int(alone.argmax()), last, last)
        return "quiet", None

    def _has_receded(self, replay: Replay, earliest: int, peak: int, day: int) -> bool:
        """Returns whether the error is clearly smaller after the peak, since evidence falls by chance too."""
        lean, information = leanings(self.counts, replay.leader(peak), self.test.reference.centre)
        onset, noise = replay.onset(peak, earliest), self.overdispersion.measured[[peak, day]].min()
        parts = (slice(onset, peak + 1), slice(peak + 1, day + 1))
        during, after = known = np.array([information[part].sum() for part in parts])
        if not known.all():
            # A local error is over once as many labels again have held no such score.
            return bool(self.counts.labelled[parts[1]].sum() >= self.counts.labelled[parts[0]].sum())
        fall = lean[parts[0]].sum() / during - lean[parts[1]].sum() / after
        return bool(fall > _RECEDED_ERRORS * math.sqrt(noise * (1 / during + 1 / after)))

    def _typical_band(self, deviation: Deviation | None) -> float:
        """Returns the median band, weighting each label by its information; with no label, the narrowest."""
        weights = self.counts.between(deviation.since if deviation else None, None).variance
        if not weights.any():
            return math.exp(cell_band(self.test.reference, self.test.tolerance).min())
        by_band = np.argsort(band := self.band[-len(weights) :].ravel())
        running = weights.ravel()[by_band].cumsum()
        return math.exp(band[by_band[running.searchsorted(running[-1] / 2)]])

    def _episode(self, replay: Replay, span: EpisodeSpan) -> Episode:
        at_its_height = self._of_episode(replay, replace(span, recovering=span.cleared is not None))
        return span.episode(replay).showing(at_its_height)

    def _of_episode(self, replay: Replay, span: EpisodeSpan) -> Deviation:
        last = span.last_high if span.recovering else len(self.counts) - 1
        onset = replay.onset(span.last_high, span.earliest)
        return self._deviation(replay.leader(span.last_high), onset, last)

    def _deviation(self, leader: int, onset: int, last: int) -> Deviation:
        before, during = self.counts.variance[:onset].sum(), self.counts.variance[onset : last + 1].sum()
        never_right = self.test.from_the_start and bool(before <= min(ENOUGH_INFORMATION, during / 4))
        judged = self.counts.take(slice(onset, last + 1))
        return describe(leader, judged, self.test.reference.centre, from_first_day=never_right)

    def warn_early(self, drift: Drift, first_immature: int) -> Drift:
        """Late labels can only add positives, so a rise shown with the missing ones as negatives stands."""
        starts, schedule = self.counts.starts, self.test.schedule
        is_immature = np.arange(len(starts)) >= first_immature
        # Half-reported days vary less than they will once complete.
        factors = self.overdispersion.doubting(self.overdispersion.usual[first_immature] * is_immature)
        ends = [episode.end for episode in drift.episodes if episode.end is not None]
        since = slice(int(starts.searchsorted(ends[-1], side="right")) if ends else 0, None)
        gains = rise_gains(self.counts, self.band)
        early = Replay.run(schedule, starts[since], gains[since], factors.take(since), self.weights[RISES])
        high = np.flatnonzero((early.evidence >= schedule.lines(early.starts)) & is_immature[since])
        if not len(high):
            return drift

        first, last = int(high[0]), int(high[-1])
        deviation = self._deviation(early.leader(last), since.start + early.onset(last), since.start + last)
        span = EpisodeSpan(0, early.onset(first), first, last, None)
        episode = span.episode(early).showing(deviation)
        return replace(
            drift,
            state="drift",
            evidence=episode.peak,
            deviation=deviation,
            early_warning=True,
            episodes=drift.episodes if drift.alarmed else (*drift.episodes, episode),
        )
