"""The warning that the probabilities are right by count but wrong by money."""

import numpy as np

from calibrant.analysis.health.assessment import ModelAssessment
from calibrant.analysis.health.snapshot import Snapshot
from calibrant.analysis.health.wording import date, seen_and_expected
from calibrant.domain.stakes import Arm, stakes_from_slots
from calibrant.domain.tally import FIRST_STAKE_SLOT
from calibrant.domain.times import DAY
from calibrant.schemas.health import Reason
from calibrant.stats.drift.counts import apply_policy
from calibrant.stats.drift.maturity import outside
from calibrant.stats.money import Losses

# A month shows a change soon, and the longer span serves a model with few positives.
_SPANS = (30 * DAY, 120 * DAY)


def wrong_by_money(snapshot: Snapshot, assessment: ModelAssessment) -> Reason | None:
    """Looks at finished, mature days. The latest month must err the same way, so that a repair ends it."""
    drift, maturity = assessment.drift, assessment.maturity
    days = assessment.judged.between(None, min(maturity.cutoff, snapshot.today)).starts
    has_stakes = snapshot.days.slots.max(initial=0) >= FIRST_STAKE_SLOT
    if not has_stakes or not len(days) or drift.alarmed or assessment.shortfall:
        return None
    if snapshot.lineage.shadows_other_scores():  # another model picked the labels, so they are no fair sample
        return None
    firsts = [int(days[days > days[-1] - span][0]) for span in _SPANS]
    found = [_losses(snapshot, assessment, first, int(days[-1])) for first in firsts]
    for since, losses in zip(firsts, found, strict=True):
        excess = losses.excess(drift.band)
        if losses.is_wrong(drift.band, drift.overlap[-1]) and excess * found[0].excess(drift.band) > 0:
            return Reason(
                code="wrong_by_money",
                detail=f"Since {date(since)} or earlier, the probabilities are too "
                f"{'low' if excess > 0 else 'high'} for large amounts: labelled "
                f"{assessment.subject.positives} came to "
                f"{losses.loss:,.0f}, against {losses.expected_loss:,.0f} expected. By count the error is "
                f"smaller ({seen_and_expected(losses.positives, losses.expected_positives)}).",
                advice="Check that amounts keep their unit, then retrain with the amount as a feature. "
                "Recalibrating cannot repair it, since a calibrator sees only the score.",
            )
    return None


def _losses(snapshot: Snapshot, assessment: ModelAssessment, first: int, last: int) -> Losses:
    days, maturity = snapshot.days, assessment.maturity
    kept = np.isin(days.versions, snapshot.lineage.stored_as(assessment.versions))
    kept &= (days.starts >= first) & (days.starts <= last)
    pairs = np.repeat(kept & outside(days.starts, maturity.incomplete), days.sizes)
    pairs &= days.slots >= FIRST_STAKE_SLOT
    stakes = stakes_from_slots(days.slots[pairs] - FIRST_STAKE_SLOT, days.values[pairs])
    arms = [arm for arm in Arm if arm != Arm.WEIGHTED and maturity.counted[arm != Arm.PASSED]]
    return Losses.of(apply_policy(stakes, snapshot.policy)[:, arms].sum(axis=(1, 2)))
