"""The wealth of a portfolio of bets over time: a mixture e-detector (Shin, Ramdas and Rinaldo 2024).

Every day and hour stakes a little fresh capital, one unit a year in all. While no bet expects to gain,
Ville's inequality keeps the chance that the wealth ever reaches 20 units under 1 in 20.
"""

from dataclasses import dataclass, replace

import numpy as np

from calibrant.domain.arrays import Floats, Ints
from calibrant.domain.times import DAY, HOUR
from calibrant.stats.drift.overdispersion import Overdispersion

YEAR_DAYS = 365
ALARM = 20.0
# Part of a day may be unlike the whole, and the overdispersion factor knows only whole days.
HOUR_ALARM = 200.0
CAP = 1000.0  # so that the evidence can fall again soon after a long drift
_DAYS_SHARE = 0.8  # of the capital; the hours have the rest
_LARGEST_GAIN = 300.0  # far past the cap, and far from overflow


@dataclass(frozen=True)
class Schedule:
    """How a test spreads its capital over time, and shares its risk of a false alarm with other tests."""

    today: int  # buckets from here on are hours
    period_days: int = YEAR_DAYS  # over which one unit of capital is spread
    segments: int = 1  # tests that share the 5%

    def capital(self, starts: Ints) -> Floats:
        """Returns what each bucket stakes, with what the empty ones since the previous bucket left."""
        if not len(starts):
            return np.zeros(0)
        previous = np.concatenate([starts[:1] - 1, starts[:-1]])
        midnights = starts // DAY - previous // DAY
        hours = np.maximum(starts // HOUR - np.maximum(previous, self.today - 1) // HOUR, 0)
        capital: Floats = (_DAYS_SHARE * midnights + (1 - _DAYS_SHARE) * hours / 24) / self.period_days
        return capital

    def lines(self, starts: Ints) -> Floats:
        """Returns the evidence at which each bucket raises the alarm."""
        return self.segments * np.where(starts < self.today, ALARM, HOUR_ALARM)

    def days_before(self, starts: Ints) -> Ints:
        """Counts, for each bucket, the finished days among `starts` that precede its own day."""
        return np.minimum(np.arange(len(starts)), starts.searchsorted(self.today))


def accumulate(gains: Floats, stakes: Floats, cap: float, opening: Floats | None = None) -> Floats:
    """Returns each bet's wealth after each bucket: `(wealth + stake) * exp(gain)`, at most `cap` in all."""
    # Lowering all of a bucket's gains alike changes nothing when the cap will apply anyway.
    excess = np.maximum(gains.max(axis=1, keepdims=True) - _LARGEST_GAIN, 0)
    wealth: Floats = np.subtract(gains, excess, order="C")
    np.exp(np.maximum(wealth, -_LARGEST_GAIN, out=wealth), out=wealth)
    ones = np.ones(gains.shape[1])
    held = 0 * ones if opening is None else opening
    for row, stake in zip(wealth, stakes, strict=True):
        row *= held + stake
        if (total := row.dot(ones)) > cap:
            row *= cap / total
        held = row
    return wealth


@dataclass(frozen=True)
class Replay:
    """A portfolio's course over the buckets that have labels."""

    schedule: Schedule
    starts: Ints
    overdispersion: Floats  # the usual factor
    gains: Floats  # (buckets, bets), discounted for overdispersion
    stakes: Floats  # (buckets, bets)
    wealth: Floats  # (buckets, bets)
    evidence: Floats  # the total wealth

    @classmethod
    def run(
        cls, schedule: Schedule, starts: Ints, gains: Floats, overdispersion: Overdispersion, weights: Floats
    ) -> "Replay":
        gains = overdispersion.discount(gains)
        stakes = schedule.capital(starts)[:, None] * weights
        wealth = accumulate(gains, stakes, CAP * schedule.segments)
        return cls(schedule, starts, overdispersion.usual, gains, stakes, wealth, wealth.sum(axis=1))

    def written_down(self, bucket: int, evidence: float) -> "Replay":
        """Returns the course that follows if the wealth at the end of `bucket` is cut to `evidence`."""
        if self.evidence[bucket] <= evidence:
            return self
        held = self.wealth[bucket] * evidence / self.evidence[bucket]
        later = accumulate(
            self.gains[bucket + 1 :], self.stakes[bucket + 1 :], CAP * self.schedule.segments, held
        )
        wealth = np.vstack([self.wealth[:bucket], held, later])
        return replace(self, wealth=wealth, evidence=wealth.sum(axis=1))

    @property
    def latest(self) -> float:
        return float(self.evidence[-1]) if len(self.evidence) else 0.0

    def leader(self, bucket: int) -> int:
        return int(self.wealth[bucket].argmax())

    def onset(self, bucket: int, earliest: int = 0) -> int:
        """Returns the likeliest change point: the start from which the leading bet gained most."""
        backwards = self.gains[earliest : bucket + 1, self.leader(bucket)][::-1]
        return bucket - int(backwards.cumsum().argmax())
