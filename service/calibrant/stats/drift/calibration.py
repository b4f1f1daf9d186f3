"""The test of calibration: mature labels against the whole portfolio, then immature ones for a rise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.special import logsumexp

from calibrant.domain.arrays import Floats, Ints
from calibrant.domain.reference import Reference
from calibrant.stats.drift.bets import RISES, bet_weights, leanings, portfolio_gains, rise_gains
from calibrant.stats.drift.counts import Counts
from calibrant.stats.drift.episodes import Episode, Spell, find_spells
from calibrant.stats.drift.evidence import ALARM, Clock, Replay
from calibrant.stats.drift.finding import Finding, describe
from calibrant.stats.drift.overdispersion import SHOCK_VARIANCE, WEEK_DAYS, Overdispersion
from calibrant.stats.drift.overlap import Overlap, measure_overlap
from calibrant.stats.drift.reference import Tenure, cell_band, widest

# "small_fit": the labels prove an error beyond the tolerance, which the calibrator's own error may explain.
DriftState = Literal["drift", "recovering", "small_fit", "suspected", "quiet"]

ENOUGH_INFORMATION = 25.0  # sum of p (1 - p): the odds are then known to within about 50%
SUSPICION = 2.0
_WILD_GAIN = 4.0  # after the swing factor: a day about three of its usual deviations beyond the band
_RECEDED_ERRORS = 5.0  # a lasting drift is looked at daily from its highest point, so chance alone reaches 4
_TIME_OF_DAY_VARIANCE = SHOCK_VARIANCE / 4  # of the log-odds of a part of a day, against the whole day's


@dataclass(frozen=True)
class Drift:
    state: DriftState  # "recovering" is an alarm whose error has shrunk but which has not yet cleared
    evidence: float
    alarm_at: float
    band: float  # the odds ratio tolerated for a typical case
    finding: Finding | None  # None exactly when the state is "quiet"
    early_warning: bool  # raised by immature labels; the finding then counts missing labels as negatives
    episodes: tuple[Episode, ...]  # oldest first; the last has no end while `alarmed`
    days: Ints  # the mature days that have labels, the unfinished one included
    daily_evidence: Floats  # at the end of each
    overlap: Floats  # for each mature bucket that has labels

    @property
    def alarmed(self) -> bool:
        """Whether the status is `drift`."""
        return self.state in ("drift", "recovering")


@dataclass(frozen=True)
class CalibrationTest:
    clock: Clock
    reference: Reference
    tolerance: float
    pool: Sequence[Tenure] = ()
    from_the_start: bool = True  # no earlier labels were left out of the replay
    earlier: Counts | None = None  # labelled days before the replay, which show how the stream swings
    grouped: bool = False  # the counts already allow for repeated cases, which must not be charged twice

    def judge(self, mature: Counts, immature: Counts) -> Drift:
        """`immature` has every bucket from the first immature one on, with missing labels as negatives."""
        labels = _Labels(self, mature.with_labels())
        drift = labels.judge()
        if drift.state == "drift" or not immature.positives.any():
            return drift
        earlier = labels.counts.between(None, int(immature.starts[0]))
        return _Labels(self, earlier.followed_by(immature)).warn_early(drift, len(earlier))

    def replay(self, counts: Counts) -> Replay:
        """The course of the evidence, less what cleared episodes left behind."""
        labels = _Labels(self, counts)
        return labels.spells(labels.gains)[0]

    def overlap(self, counts: Counts) -> Overlap:
        if self.grouped:
            return Overlap(*np.ones((2, len(counts))))
        known = counts.after(self.earlier)
        return measure_overlap(known, self.clock.days_before(known.starts)[len(known) - len(counts) :])

    def swing(self, counts: Counts, overlap: Overlap) -> Overdispersion:
        fit = min(self.pool, key=lambda tenure: tenure.since).reference if self.pool else self.reference
        variance, known = counts.variance.sum(axis=1), counts.after(self.earlier)
        swing = Overdispersion.measure(
            (known.positives - known.labelled_sum).sum(axis=1),
            known.variance.sum(axis=1),
            self.clock.days_before(known.starts),
            fit.calibration_residuals,
            fit.daily_share * fit.weight,
            first=len(known) - len(counts),
        ).with_overlap(*overlap)
        if self.clock.period_days <= WEEK_DAYS:  # the question is about these few days, shocks and all
            return swing.as_measured()
        is_hour = counts.starts >= self.clock.today
        return swing.doubting(_TIME_OF_DAY_VARIANCE * variance[is_hour].sum() * is_hour)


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
    def swing(self) -> Overdispersion:
        return self.test.swing(self.counts, self.overlap)

    @cached_property
    def weights(self) -> Floats:
        return bet_weights(self.test.reference)

    @cached_property
    def gains(self) -> Floats:
        return portfolio_gains(self.counts, self.band, self.test.reference.centre)

    def spells(self, gains: Floats) -> tuple[Replay, list[Spell]]:
        replay = Replay.run(self.test.clock, self.counts.starts, gains, self.swing, self.weights)
        return find_spells(replay, self._has_receded)

    def judge(self) -> Drift:
        clock = self.test.clock
        replay, spells = self.spells(self.gains)
        state: DriftState
        finding: Finding | None
        if spells and (spell := spells[-1]).cleared is None:
            state, finding = "recovering" if spell.recovering else "drift", self._of_spell(replay, spell)
        else:
            state, finding = self._short_of_drift(replay, (spells[-1].cleared or 0) + 1 if spells else 0)
        days = np.minimum(self.counts.starts, clock.today)
        day_ends = np.flatnonzero(np.diff(days, append=np.iinfo(np.int64).max // 2))
        return Drift(
            state=state,
            evidence=replay.latest,
            alarm_at=ALARM * clock.segments,
            band=self._typical_band(finding),
            finding=finding,
            early_warning=False,
            episodes=tuple(spell.episode(replay) for spell in spells),
            days=days[day_ends],
            daily_evidence=replay.evidence[day_ends],
            overlap=self.overlap.possible,
        )

    def _short_of_drift(self, replay: Replay, earliest: int) -> tuple[DriftState, Finding | None]:
        """What the labels say with no allowance for the calibrator's error, or for shocks not yet seen."""
        clock, last = self.test.clock, len(self.counts) - 1
        if earliest > last:
            return "quiet", None
        gains, tolerated = self.gains, math.log(self.test.tolerance)
        if (self.band[self.counts.labelled > 0] > tolerated).any():
            gains = portfolio_gains(
                self.counts, np.full_like(self.band, tolerated), self.test.reference.centre
            )
        since = slice(earliest, None)
        swing = self.swing.take(since).as_measured()
        plain = Replay.run(clock, self.counts.starts[since], gains[since], swing, self.weights)
        if gains is not self.gains and plain.evidence.max() >= ALARM * clock.segments:
            strict, spells = self.spells(gains)
            if spells and (spell := spells[-1]).cleared is None and not spell.recovering:
                return "small_fit", self._of_spell(strict, spell)
        if replay.latest >= SUSPICION * clock.segments:
            return "suspected", self._finding(replay.leader(last), replay.onset(last, earliest), last)
        if plain.latest >= ALARM * clock.segments:
            end = last - earliest
            return "suspected", self._finding(plain.leader(end), earliest + plain.onset(end), last)
        alone = gains[last] + np.log(self.weights * clock.capital(self.counts.starts[last:]))
        if logsumexp(alone) >= np.log(ALARM * clock.segments) and plain.gains[-1].max() >= _WILD_GAIN:
            return "suspected", self._finding(int(alone.argmax()), last, last)
        return "quiet", None

    def _has_receded(self, replay: Replay, earliest: int, peak: int, day: int) -> bool:
        """Whether the error is clearly smaller after the peak than before. Evidence also falls by chance."""
        lean, information = leanings(self.counts, replay.leader(peak), self.test.reference.centre)
        onset, noise = replay.onset(peak, earliest), self.swing.measured[[peak, day]].min()
        parts = (slice(onset, peak + 1), slice(peak + 1, day + 1))
        during, after = known = np.array([information[part].sum() for part in parts])
        if not known.all():
            # A local error is over once as many labels again have held no such score.
            return bool(self.counts.labelled[parts[1]].sum() >= self.counts.labelled[parts[0]].sum())
        fall = lean[parts[0]].sum() / during - lean[parts[1]].sum() / after
        return bool(fall > _RECEDED_ERRORS * math.sqrt(noise * (1 / during + 1 / after)))

    def _typical_band(self, finding: Finding | None) -> float:
        """The median, weighting each label by its information; with no label, the narrowest."""
        weights = self.counts.between(finding.since if finding else None, None).variance
        if not weights.any():
            return math.exp(cell_band(self.test.reference, self.test.tolerance).min())
        by_band = np.argsort(band := self.band[-len(weights) :].ravel())
        running = weights.ravel()[by_band].cumsum()
        return math.exp(band[by_band[running.searchsorted(running[-1] / 2)]])

    def _of_spell(self, replay: Replay, spell: Spell) -> Finding:
        last = spell.last_high if spell.recovering else len(self.counts) - 1
        onset = replay.onset(spell.last_high, spell.earliest)
        return self._finding(replay.leader(spell.last_high), onset, last)

    def _finding(self, leader: int, onset: int, last: int) -> Finding:
        before, during = self.counts.variance[:onset].sum(), self.counts.variance[onset : last + 1].sum()
        never_right = self.test.from_the_start and bool(before <= min(ENOUGH_INFORMATION, during / 4))
        judged = self.counts.take(slice(onset, last + 1))
        return describe(leader, judged, self.test.reference.centre, from_first_day=never_right)

    def warn_early(self, drift: Drift, first_immature: int) -> Drift:
        """Late labels can only add positives, so a rise shown with the missing ones as negatives stands."""
        starts, clock = self.counts.starts, self.test.clock
        is_immature = np.arange(len(starts)) >= first_immature
        # Half-reported days swing less than they will once complete.
        swing = self.swing.doubting(self.swing.usual[first_immature] * is_immature)
        ends = [episode.end for episode in drift.episodes if episode.end is not None]
        since = slice(int(starts.searchsorted(ends[-1], side="right")) if ends else 0, None)
        gains = rise_gains(self.counts, self.band)
        early = Replay.run(clock, starts[since], gains[since], swing.take(since), self.weights[RISES])
        high = np.flatnonzero((early.evidence >= clock.lines(early.starts)) & is_immature[since])
        if not len(high):
            return drift

        first, last = int(high[0]), int(high[-1])
        episode = Spell(0, early.onset(first), first, last, None).episode(early)
        return replace(
            drift,
            state="drift",
            evidence=episode.peak,
            finding=self._finding(early.leader(last), since.start + early.onset(last), since.start + last),
            early_warning=True,
            episodes=drift.episodes if drift.alarmed else (*drift.episodes, episode),
        )
