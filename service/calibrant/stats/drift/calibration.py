"""The test of calibration: mature labels against the whole portfolio, then immature ones for a rise."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import logsumexp

from calibrant.domain.arrays import Floats, Ints
from calibrant.domain.reference import Reference
from calibrant.stats.drift.bets import RISES, bet_weights, portfolio_gains, rise_gains
from calibrant.stats.drift.counts import Counts
from calibrant.stats.drift.episodes import Episode, Spell, find_spells
from calibrant.stats.drift.evidence import ALARM, Clock, Replay
from calibrant.stats.drift.finding import Finding, describe
from calibrant.stats.drift.reference import Tenure, cell_band, widest
from calibrant.stats.drift.swing import Swing

DriftState = Literal["drift", "recovering", "suspected", "quiet"]

ENOUGH_INFORMATION = 25.0  # sum of p (1 - p): the odds are then known to within about 50%
_SUSPICION = 2.0


@dataclass(frozen=True)
class Drift:
    state: DriftState  # "recovering" is an alarm whose evidence has fallen but which has not yet cleared
    evidence: float
    alarm_at: float
    finding: Finding | None  # None exactly when the state is "quiet"
    early_warning: bool  # raised by immature labels; the finding then counts missing labels as negatives
    episodes: tuple[Episode, ...]  # oldest first; the last has no end while `alarmed`
    days: Ints  # the mature days that have labels, the unfinished one included
    daily_evidence: Floats  # at the end of each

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

    def judge(self, mature: Counts, immature: Counts) -> Drift:
        mature = mature.with_labels()
        replay, spells = find_spells(self.replay(mature))
        drift = self._read(replay, spells, mature)
        if drift.state == "drift" or not immature.positives.any():
            return drift
        return self._warn_early(drift, replay, mature, immature.missing_as_negative().with_labels())

    def replay(self, counts: Counts) -> Replay:
        return Replay.run(
            self.clock, counts.starts, self.gains(counts), self.swing(counts), bet_weights(self.reference)
        )

    def gains(self, counts: Counts) -> Floats:
        return portfolio_gains(counts, self._band(counts), self.reference.centre)

    def _band(self, counts: Counts) -> Floats:
        return widest(lambda fit: cell_band(fit, self.tolerance), counts.starts, self.reference, self.pool)

    def swing(self, counts: Counts) -> Swing:
        fit = min(self.pool, key=lambda tenure: tenure.since).reference if self.pool else self.reference
        return Swing.measure(
            (counts.positives - counts.labelled_sum).sum(axis=1),
            counts.variance.sum(axis=1),
            self.clock.days_before(counts.starts),
            fit.calibration_residuals,
            fit.daily_share * fit.weight,
        )

    def _read(self, replay: Replay, spells: Sequence[Spell], counts: Counts) -> Drift:
        last = len(counts) - 1
        state: DriftState = "quiet"
        finding = None
        if spells and (spell := spells[-1]).cleared is None:
            state = "drift" if spell.last_high == last else "recovering"
            onset = replay.onset(spell.last_high, spell.earliest)
            finding = self._finding(replay.leader(spell.last_high), counts, onset, spell.last_high)
        elif replay.latest >= _SUSPICION * self.clock.segments:
            onset = replay.onset(last, (spells[-1].cleared or 0) if spells else 0)
            state, finding = "suspected", self._finding(replay.leader(last), counts, onset, last)
        elif (leader := self._startled_bet(counts)) is not None:
            state, finding = "suspected", self._finding(leader, counts, last, last)

        days = np.minimum(counts.starts, self.clock.today)
        day_ends = np.flatnonzero(np.diff(days, append=np.iinfo(np.int64).max // 2))
        return Drift(
            state=state,
            evidence=replay.latest,
            alarm_at=ALARM * self.clock.segments,
            finding=finding,
            early_warning=False,
            episodes=tuple(spell.episode(replay) for spell in spells),
            days=days[day_ends],
            daily_evidence=replay.evidence[day_ends],
        )

    def _startled_bet(self, counts: Counts) -> int | None:
        """The leading bet, if the latest bucket alone would raise the alarm but for the swing factor."""
        if not len(counts):
            return None
        latest = counts.take(slice(-1, None))
        stakes = bet_weights(self.reference) * self.clock.capital(latest.starts)
        log_wealth = self.gains(latest)[0] + np.log(stakes)
        startling = logsumexp(log_wealth) >= np.log(ALARM * self.clock.segments)
        return int(log_wealth.argmax()) if startling else None

    def _finding(self, leader: int, counts: Counts, onset: int, last: int) -> Finding:
        before, during = counts.variance[:onset].sum(), counts.variance[onset : last + 1].sum()
        never_right = self.from_the_start and bool(before <= min(ENOUGH_INFORMATION, during / 4))
        judged = counts.take(slice(onset, last + 1))
        return describe(leader, judged, self.reference.centre, from_first_day=never_right)

    def _warn_early(self, drift: Drift, replay: Replay, mature: Counts, immature: Counts) -> Drift:
        """Late labels can only add positives, so a rise shown with the missing ones as negatives stands."""
        both = mature.followed_by(immature)
        swing = self.swing(both).take(slice(len(mature), None))
        early = Replay.run(
            self.clock,
            immature.starts,
            rise_gains(immature, self._band(immature)),
            swing.at_least(swing.usual[0]),  # half-reported days swing less than they will once complete
            bet_weights(self.reference)[RISES],
            opening=(int(mature.starts[-1]), replay.wealth[-1, RISES]) if len(mature) else None,
        )
        high = len(mature) + np.flatnonzero(early.evidence >= self.clock.lines(immature.starts))
        if not len(high):
            return drift

        whole = replay.followed_by(early, RISES)
        ends = [episode.end for episode in drift.episodes if episode.end is not None]
        first, last = int(high[0]), int(high[-1])
        earliest = int(both.starts.searchsorted(ends[-1])) if ends else 0
        onset = whole.onset(last, earliest)
        episode = Spell(earliest, whole.onset(first, earliest), first, last, None).episode(whole)
        return replace(
            drift,
            state="drift",
            evidence=episode.peak,
            finding=self._finding(whole.leader(last), both, onset, last),
            early_warning=True,
            episodes=drift.episodes if drift.alarmed else (*drift.episodes, episode),
        )
