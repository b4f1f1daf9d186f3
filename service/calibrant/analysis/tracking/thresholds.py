"""What becomes of a rule, and of the fit rows' sweep, when a correction changes."""

from dataclasses import replace

import numpy as np

from calibrant.domain.arrays import Floats
from calibrant.domain.correction import Correction, uncorrected
from calibrant.domain.threshold import ThresholdRule
from calibrant.stats.thresholds import Sweep


def corrected_rule(rule: ThresholdRule, *, calibrated: bool) -> ThresholdRule:
    """A sweep that stood in for a calibrator has done its job once the scores are corrected."""
    return rule if calibrated else replace(rule, sweep=False)


def corrected_sweep(sweep: Sweep, old: Correction, new: Correction, *, calibrated: bool) -> Sweep:
    """Returns the same rows with their new probabilities, and with their odds changed as those were.

    Scores that were never `calibrated` may have been wrong on the fit rows already. Their errors are those
    that the new probabilities expect, or the correction would count twice.
    """
    if len(sweep.thresholds) < 2:
        return sweep
    before = np.minimum(sweep.thresholds, 1)
    after = new(uncorrected(before, old.level, old.tilt))
    was, now = (np.clip((each[:-1] + each[1:]) / 2, 1e-12, 1 - 1e-12) for each in (before, after))
    positives, negatives = np.diff(sweep.false_negatives), -np.diff(sweep.false_positives)
    raised = positives * now * (1 - was) / (was * (1 - now))
    share = raised / np.maximum(raised + negatives, 1e-300) if calibrated else now
    amounts: tuple[Floats, ...] = ()
    if sweep.false_positive_amount is not None and sweep.false_negative_amount is not None:
        amounts = _shared_out(sweep.false_positive_amount, sweep.false_negative_amount, share)
    return Sweep(
        np.where(sweep.thresholds > 1, sweep.thresholds, after),
        sweep.flag_rate,
        *_shared_out(sweep.false_positives, sweep.false_negatives, share),
        *amounts,
    )


def _shared_out(false_positives: Floats, false_negatives: Floats, share: Floats) -> tuple[Floats, Floats]:
    """Returns both running totals again, with that share of what lies between two thresholds as positive."""
    between = np.diff(false_negatives) - np.diff(false_positives)
    return (
        np.append((between * (1 - share))[::-1].cumsum()[::-1], 0) + false_positives[-1],
        np.append(0, (between * share).cumsum()) + false_negatives[0],
    )
