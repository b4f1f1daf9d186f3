"""Choosing the repair. No sentence here quotes a value of a feature or a tag, so alerts may keep them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from calibrant.analysis.explain.columns import Cases
from calibrant.analysis.health.assessment import ModelAssessment
from calibrant.analysis.health.snapshot import Snapshot
from calibrant.analysis.health.traffic_reasons import SegmentAlarm
from calibrant.analysis.health.wording import counted
from calibrant.domain.arrays import Floats, Ints
from calibrant.domain.inputs import Break
from calibrant.schemas.explanation import AdviceCode
from calibrant.stats.calibrators import fit_calibrator, log_odds_shift
from calibrant.stats.drift.separation import lowest_tolerated_auc
from calibrant.stats.metrics import log_losses
from calibrant.stats.ranking import ranking_of
from calibrant.stats.slice_search import bin_column
from calibrant.stats.slices import FEWEST_LABELS, FEWEST_OF_A_CLASS, Slice, has_enough
from calibrant.values.subject import quoted

_WORTH_RETRAINING = 0.005  # of the log loss: every model is a little wrong somewhere
_MOSTLY = 2 / 3
_BY_CHANCE = 11.34  # the 99% point of a chi-square with the beta map's three degrees of freedom


class Repair(NamedTuple):
    code: AdviceCode
    detail: str
    key: str | None = None  # of the segment tag to recalibrate by


@dataclass(frozen=True)
class Findings:
    snapshot: Snapshot
    assessment: ModelAssessment
    breaks: list[Break]  # those that last, then those that were mended in the window
    cases: Cases  # without those scored on a broken input
    slices: list[Slice]
    ranking_fell: bool
    drifting: SegmentAlarm | None  # the segment that is furthest off, unless it is recovering

    @cached_property
    def recalibrated(self) -> Floats:
        """The probabilities after one map for all cases."""
        probability = self.cases.probability
        return fit_calibrator("beta", probability, self.cases.labels, bounded=True)(probability)

    @cached_property
    def mended(self) -> Floats:
        """The probabilities after that map, and a level of its own for the first slice."""
        return self.with_levels(self.slices[0].rows.astype(np.int64)) if self.slices else self.recalibrated

    @cached_property
    def by_segment(self) -> tuple[str, Floats] | None:
        """The key of a tag that accounts for the first slice, with the probabilities after its repair."""
        if not self.slices:
            return None
        where = self.slices[0].where
        if len(where) == 1 and where[0].is_segment:
            return where[0].name, self.mended
        before, best = self.loss(self.recalibrated), None
        needed = _MOSTLY * (before - self.loss(self.mended))
        for tag in (bin_column(each) for each in self.cases.columns if each.is_segment):
            repaired = self.with_levels(tag.codes)
            # Each level costs what chance alone would let it gain, twice over (Akaike 1974).
            if (gain := before - self.loss(repaired) - (tag.size - 1)) > needed:
                best, needed = (tag.column.name, repaired), gain
        return best

    def with_levels(self, groups: Ints) -> Floats:
        levelled = self.recalibrated.copy()
        for rows in (groups == group for group in np.unique(groups)):
            shift = log_odds_shift(levelled[rows], self.cases.labels[rows])[0]
            levelled[rows] = expit(logit(levelled[rows]) + shift)
        return levelled

    def loss(self, probability: Floats) -> float:
        return float(np.sum(log_losses(probability, self.cases.labels)))


def choose_repair(found: Findings) -> Repair:
    drift = found.assessment.drift
    if lasting := [each for each in found.breaks if each.lasts]:
        others = f" and {counted(len(lasting) - 1, 'other')}" if lasting[1:] else ""
        return Repair(
            "mend_input",
            f"Mend the input {quoted(lasting[0].feature)}{others} where it is made: recalibrating would "
            "only learn the fault.",
        )
    if drift.alarmed and found.assessment.is_due_to_unknown_class:
        return Repair("retrain", "Retrain with the new class that outcomes name, unless it is misspelt.")
    if found.ranking_fell and _ranking_stays_down(found):
        return Repair("retrain", "Retrain, since the ranking fell, and no recalibration brings it back.")
    if drift.alarmed and drift.early_warning:
        return Repair("wait", "Wait until the labels that show the error are mature, then ask again.")
    if drift.state == "recovering":
        return Repair("wait", "Wait: the error has shrunk, so a repair may fit an episode that is over.")
    subject = found.snapshot.subject
    if not has_enough(found.cases.labels) and not (drift.alarmed and not found.breaks):
        each = f"{subject.positives} and as many others" if subject.many else "of each class"
        return Repair(
            "too_few_labels",
            f"Wait for more labels, or ask about a longer window: an explanation takes {FEWEST_LABELS}, "
            f"with {FEWEST_OF_A_CLASS} {each}.",
        )
    if found.assessment.shortfall in ("labels_immature", "one_class_reported") and not drift.alarmed:
        which = "every class" if subject.many else "both classes"
        return Repair("too_few_labels", f"Wait until there are mature labels of {which}.")
    repair = _from_labels(found)
    if repair.code.startswith("recalibrate") and found.assessment.versions != found.snapshot.own:
        number = found.snapshot.version.number
        return Repair("too_few_labels", f"Wait: version {number} has too few labels of its own to repair.")
    return repair


def _from_labels(found: Findings) -> Repair:
    drift = found.assessment.drift
    if found.by_segment:
        return _by_segment(found, found.by_segment[0])
    is_off = drift.deviation is not None and (drift.alarmed or drift.state == "small_fit")
    served, recalibrated, mended = map(
        found.loss, (found.cases.probability, found.recalibrated, found.mended)
    )
    if found.slices and recalibrated - mended > max(
        _WORTH_RETRAINING * served, is_off * (served - recalibrated)
    ):
        return Repair(
            "retrain",
            "Retrain, since the model ranks the first slice wrongly among the other cases, and no "
            "recalibration of all cases mends that.",
        )
    if found.breaks and 2 * (served - recalibrated) < _BY_CHANCE:
        return Repair(
            "nothing_to_repair",
            "Nothing to repair: the input has been mended, and the other cases show no error.",
        )
    if is_off and found.assessment.tag is None:
        if found.snapshot.policy.auto_recalibrate:
            return Repair(
                "wait", "Wait: the error is shared by all cases, which tracking corrects by itself."
            )
        where = "most of the error is shared by all cases" if found.slices else "no kind of case stands out"
        return Repair("recalibrate", f"Recalibrate, since {where}.")
    if tag := (found.assessment.tag if is_off else found.drifting and found.drifting.tag):
        return _by_segment(found, tag.partition("=")[0])
    if drift.deviation is not None:
        return Repair("wait", "Wait: the error may still be chance, and further labels will settle it.")
    small = ", and no slice costs enough to be worth retraining" if found.slices else ""
    return Repair("nothing_to_repair", f"Nothing to repair: the probabilities hold overall{small}.")


def _by_segment(found: Findings, key: str) -> Repair:
    if found.snapshot.subject.many:  # whose calibrator has no offsets by segment
        return Repair(
            "retrain", f"Retrain with the tag {quoted(key)} as a feature, since the error follows it."
        )
    detail = f"Recalibrate by {quoted(key)}, since the error differs between the values of that tag."
    return Repair("recalibrate_by_segment", detail, key)


def _ranking_stays_down(found: Findings) -> bool:
    """A mended input, or one segment's level, can lower the ranking with no need to retrain."""
    if not (found.breaks or found.by_segment):
        return True
    fit = found.snapshot.fits[found.snapshot.version.scores_of]
    if not has_enough(found.cases.labels) or fit.ranking is None:
        return False
    probability = found.by_segment[1] if found.by_segment else found.cases.probability
    return (ranking_of(probability, found.cases.labels).roc_auc or 0.0) <= lowest_tolerated_auc(fit.ranking)
