"""A second test of calibration, on the flagged cases alone, for a model with a hold-out.

Their few labels would drown among the others, though the decisions are made there. The two tests share one
risk of a false alarm, so each must reach twice the usual evidence.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from calibrant.domain.arrays import Floats
from calibrant.domain.reference import Reference
from calibrant.stats.drift.bets import LEVEL_STAKES, RISES, bet_weights, gain, shifted
from calibrant.stats.drift.calibration import WORST_FIRST, CalibrationTest, Drift
from calibrant.stats.drift.counts import Counts
from calibrant.stats.drift.evidence import ALARM, YEAR_DAYS
from calibrant.stats.drift.reference import cell_band
from calibrant.stats.drift.streams import joined

TESTS = 2


def judge_with_flagged(test: CalibrationTest, judged: Counts, immature: Counts, flagged: Counts) -> Drift:
    """Takes what `CalibrationTest.judge` does, and the flagged side's labels that count."""
    test = replace(test, schedule=replace(test.schedule, segments=TESTS * test.schedule.segments))
    whole = test.judge(judged, immature)
    if not len(judged):
        return whole
    first, flagged = int(judged.starts[0]), flagged.with_labels()
    alone = replace(test, earlier=flagged.between(None, first))
    return _worse_of(whole, alone.judge(flagged.between(first, None), flagged.take(slice(0))))


def to_all_traffic(sides: Sequence[Counts], since: int | None) -> tuple[Counts, Floats]:
    """Returns the labelled buckets with each side in its true proportion, and the variance that this adds."""
    labelled = (sides[0].labelled + sides[1].labelled).sum(axis=1) > 0
    unflagged, flagged = (side.where(labelled).between(since, None) for side in sides)
    below, above = (
        side.labelled.sum(axis=1) / side.predictions.sum(axis=1).clip(1) for side in (unflagged, flagged)
    )
    weight = np.maximum(below / np.where(above > 0, above, 1), 1)
    scaled = {
        name: getattr(flagged, name) * weight[:, None] for name in ("labelled", "labelled_sum", "positives")
    }
    below, above = (side.variance.sum(axis=1) for side in (unflagged, flagged))
    noise = (below + weight**2 * above) / np.maximum(below + weight * above, 1e-300)
    return unflagged + replace(flagged, **scaled), np.maximum(noise, 1)


def _worse_of(whole: Drift, flagged: Drift) -> Drift:
    """Returns one verdict for the two tests. Where they agree, that on all cases says what is wrong."""
    episodes = (
        replace(e, deviation=e.deviation and replace(e.deviation, flagged_only=True))
        for e in flagged.episodes
    )
    worst, flagged = whole, replace(flagged, episodes=tuple(episodes))
    if WORST_FIRST.index(flagged.state) < WORST_FIRST.index(whole.state):
        assert flagged.deviation is not None
        worst = replace(flagged, deviation=replace(flagged.deviation, flagged_only=True))
    return joined(worst, [whole, flagged])


def days_to_detect(labels: Floats, expected: Floats, reference: Reference, tolerance: float) -> int | None:
    """Returns the day on which doubled odds raise the alarm if the bets on a rise gain their mean each day.

    The arrays have a day's labels of flagged cases, and the sum of their probabilities, by cell.
    """
    probability = np.minimum(expected / np.maximum(labels, 1e-300), 1.0)
    positives = labels * shifted(probability, np.array(math.log(2)))
    edge = shifted(probability, cell_band(reference, tolerance))
    gains = gain(LEVEL_STAKES[RISES, None], labels, positives, edge).sum(axis=1)
    # Each day stakes afresh, so the wealth after n days is a sum over stakes that are 1 to n days old.
    staked = np.arange(1, YEAR_DAYS + 1)[:, None] * gains + np.log(bet_weights(reference)[RISES] / YEAR_DAYS)
    alarms = np.flatnonzero(np.logaddexp.accumulate(logsumexp(staked, axis=1)) >= math.log(TESTS * ALARM))
    return int(alarms[0]) + 1 if len(alarms) else None
