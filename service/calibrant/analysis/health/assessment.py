"""Running the drift detector on the right versions."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from calibrant.analysis.health.lineage import Versions
from calibrant.analysis.health.snapshot import Segment, Snapshot
from calibrant.analysis.tracking.history import without_corrections
from calibrant.domain.monitoring import UnknownLabels
from calibrant.domain.selection import Sides, Spans
from calibrant.domain.tally import Series
from calibrant.stats.drift.assessment import Assessment, Shortfall, assess, labels_that_count
from calibrant.stats.drift.calibration import Drift
from calibrant.stats.drift.counts import Counts
from calibrant.stats.drift.maturity import Maturity
from calibrant.stats.drift.reference import ServingPeriod
from calibrant.stats.drift.repair import is_put_right
from calibrant.stats.drift.streams import TOP_CLASS_SHARERS, class_sharers
from calibrant.values.subject import TWO_CLASSES, Subject


class ClassVerdict(NamedTuple):
    """What is kept of a class's assessment, since a hundred whole ones would fill the memory."""

    drift: Drift
    shortfall: Shortfall | None
    maturity: Maturity


@dataclass(frozen=True)
class ModelAssessment(Assessment):
    """The detector's assessment, with what it is about."""

    versions: Versions
    tag: str | None
    outlasts_recalibration: bool = False  # a segment's alarm, which the new calibrator does not put right
    subject: Subject = TWO_CLASSES  # of `drift`
    # These are of a model of many classes, once the classes have been judged. The worst comes first.
    classes: dict[str, ClassVerdict] = field(default_factory=dict)
    also_alarmed: tuple[str | None, ...] = ()  # besides the subject; None is the top class's confidence
    unknown: UnknownLabels | None = None

    @property
    def is_due_to_unknown_class(self) -> bool:
        """Whether outcomes of an unknown class make up at least half of what the deviation lacks."""
        if self.unknown is None or (found := self.drift.deviation) is None or found.direction == "higher":
            return False
        return self.unknown.is_partial or 2 * self.unknown.counts.total() >= found.expected - found.observed


class UsableLabels(NamedTuple):
    """Which production labels a recalibration or the gate may use."""

    mature_until: int  # the labels of earlier predictions count
    drift_since: int | None  # None unless the status is `drift`
    incomplete: Spans  # whose positives an outage may have lost
    counted: Sides  # whose labels are a fair sample
    overlap: float = 1.0  # how many labels count as one, where cases are scored repeatedly

    def without(self, spans: Spans) -> "UsableLabels":
        return self._replace(incomplete=tuple(sorted(self.incomplete + spans)))


def usable_labels(snapshot: Snapshot, assessment: ModelAssessment | None = None) -> UsableLabels:
    """With many classes, pass an assessment that has them: the labels then wait for the slowest class."""
    assessment = assessment or assess_model(snapshot)
    drift, maturity = assessment.drift, snapshot.maturity
    of_classes = [each.maturity.cutoff for each in assessment.classes.values() if each.shortfall is None]
    since = drift.deviation.since if drift.alarmed and drift.deviation else None
    overlap = float(drift.overlap[-1]) if len(drift.overlap) else 1.0
    return UsableLabels(
        min([maturity.cutoff, *of_classes]), since, maturity.incomplete, maturity.counted, overlap
    )


def assess_model(snapshot: Snapshot) -> ModelAssessment:
    """Assesses all traffic of the snapshot's version."""
    if snapshot.is_pinned:
        return assess_versions(snapshot, snapshot.own)
    return assess_as_active(snapshot, snapshot.version.number)


def assess_as_active(snapshot: Snapshot, number: int) -> ModelAssessment:
    """Assesses a version, together with its predecessors while it has too few mature labels."""
    lineage = snapshot.lineage
    versions, pooled = lineage.with_same_probabilities(number), lineage.pool(number)
    first_days = (lineage.served[each][0] for each in versions if each in lineage.served)
    if pooled != versions and any(day < snapshot.maturity.cutoff for day in first_days):
        own = assess_versions(snapshot, versions)
        if own.shortfall is None or own.drift.alarmed:
            return own
    return assess_versions(snapshot, pooled)


def assess_segment(snapshot: Snapshot, versions: Versions, segment: Segment) -> ModelAssessment:
    """A recalibration of all traffic does not end a segment's alarm, unless it puts that segment right."""
    own, lineage, version = assess_versions(snapshot, versions, segment), snapshot.lineage, snapshot.version
    if version.class_names:  # its calibrator needs every class's score, which a stream's sums do not have
        return own
    ancestry = lineage.ancestry(version.number)
    same_scores = tuple(each for each in ancestry if lineage.summaries[each].scores_of == version.scores_of)
    if own.drift.alarmed or snapshot.is_pinned or not set(versions) < set(same_scores):
        return own
    served = assess_versions(snapshot, same_scores, segment)
    if not served.drift.alarmed or (deviation := served.drift.deviation) is None:
        return own
    parts = []
    for number in filter(snapshot.fits.get, same_scores):
        sides = Counts.by_side(_days(snapshot, (number,), segment), None)
        unflagged, flagged = labels_that_count(sides, served.maturity, snapshot.policy)
        parts.append((snapshot.fits[number].calibrator, unflagged + flagged))
    repaired = is_put_right(deviation, parts, version.calibrator, snapshot.policy.tolerance, segment.tag)
    return own if repaired else replace(served, outlasts_recalibration=True)


def assess_versions(
    snapshot: Snapshot, versions: Versions, segment: Segment | None = None
) -> ModelAssessment:
    """Assesses the pooled predictions of exactly these versions, in all traffic, a segment or a class."""
    days, ancestry = _days(snapshot, versions, segment), snapshot.lineage.ancestry(max(versions))
    pool = [] if versions == snapshot.own else _serving_periods(snapshot, versions, segment)
    is_retired = pool and not segment and snapshot.version.number not in versions
    predecessors = None
    if not set(ancestry) <= set(versions):
        first_day = int(days.starts.min(initial=snapshot.today))
        rollups = segment.days if segment else snapshot.days
        predecessors = rollups.series(ancestry, snapshot.horizon(ancestry), first_day)
    subject, segments = snapshot.subject_of(segment), len(snapshot.segments) if segment else None
    if subject.class_name is not None:
        segments = class_sharers(len(snapshot.version.class_names))
    found = assess(
        days,
        None if segment else snapshot.record(versions).hours,
        pool[-1].reference if is_retired else snapshot.reference_of(segment),
        snapshot.policy,
        snapshot.as_of,
        segments=segments,
        sharers=TOP_CLASS_SHARERS if subject.many else 1,
        maturity=snapshot.maturity_of(segment).in_whole_days(snapshot.as_of)
        if segment
        else snapshot.maturity,
        pool=pool,
        predecessors=predecessors,
        as_fitted=(lambda counts: counts) if segment else without_corrections(snapshot, versions),
        reweight=snapshot.fair_to_shadow if snapshot.lineage.shadows_other_scores() else None,
        held_out=snapshot.days.has_held_out,
    )
    tag = segment.tag if segment and subject.class_name is None else None
    return ModelAssessment(**vars(found), versions=versions, tag=tag, subject=subject)


def _days(snapshot: Snapshot, versions: Versions, segment: Segment | None) -> Series:
    """A segment's days cannot be cut at an hour, so a past verdict leaves out the one that it falls in."""
    return snapshot.record(versions, segment).days.between(None, snapshot.today if snapshot.is_past else None)


def _serving_periods(snapshot: Snapshot, versions: Versions, segment: Segment | None) -> list[ServingPeriod]:
    starts, served = snapshot.record(versions).starts, snapshot.lineage.served
    return [
        ServingPeriod(reference, *served[number])
        for number in versions
        if number in snapshot.fits and number in served and len(starts) and served[number][1] > starts[0]
        if (reference := snapshot.fits[number].reference_of(segment.class_index if segment else None))
    ]
