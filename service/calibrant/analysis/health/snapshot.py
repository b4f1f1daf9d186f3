"""One model at one moment, as plain values."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from calibrant.analysis.figures import LABELLED
from calibrant.analysis.health.lineage import Lineage, Versions
from calibrant.domain.arrays import Floats, Ints
from calibrant.domain.model import Model, Policy
from calibrant.domain.monitoring import Fit, Rollups
from calibrant.domain.reference import Reference
from calibrant.domain.selection import Selection
from calibrant.domain.tally import Feed, Series, State, Sum
from calibrant.domain.threshold import ThresholdRule
from calibrant.domain.times import DAY, floor_to
from calibrant.domain.version import Version
from calibrant.stats.drift.assessment import HISTORY_DAYS, labels_that_count
from calibrant.stats.drift.counts import Counts
from calibrant.stats.drift.evidence import YEAR_DAYS
from calibrant.stats.drift.maturity import Maturity, find_maturity, outside
from calibrant.stats.drift.selection import at_one_rate, labels_follow_score
from calibrant.values.subject import Subject


@dataclass(frozen=True)
class Record:
    """The pooled sums of some versions. A segment has no hours: its unfinished day is among its `days`."""

    days: Series
    hours: Series

    @cached_property
    def starts(self) -> Ints:
        return np.concatenate([self.days.starts, self.hours.starts])

    @cached_property
    def totals(self) -> Floats:
        """Returns the sums by decision and state, for each of `starts`."""
        return np.concatenate([self.days.sums.sum(axis=1), self.hours.sums.sum(axis=1)])

    @property
    def labelled_starts(self) -> Ints:
        starts: Ints = self.starts[self.totals[:, :, LABELLED, Sum.COUNT].any(axis=(1, 2))]
        return starts


class Segment(NamedTuple):
    """A stream that has only days: the cases with one tag, or all cases as one class against the rest."""

    tag: str  # or the class's name
    number: int
    days: Rollups
    within: str | None = None  # the tag of the cases to which a class is narrowed

    @property
    def case_tag(self) -> str | None:
        return self.tag if self.class_index is None else self.within

    @property
    def class_index(self) -> int | None:
        return Selection(0, segment=self.number).class_index


def history_length(policy: Policy) -> int:
    """Returns how far a verdict looks back from the newest prediction, however old that is."""
    return max(HISTORY_DAYS * DAY, (YEAR_DAYS + 1) * DAY + (policy.label_maturity or 0))


@dataclass(frozen=True)
class Snapshot:
    model: Model
    version: Version  # the one that was asked for, or else the active one
    is_pinned: bool  # the version was asked for, so no other is pooled with it
    lineage: Lineage
    fits: dict[int, Fit]  # by version; one that cannot be read is missing
    since: int  # no earlier day was read
    now: int
    as_of: int  # the moment of the verdict: `now`, but a whole hour if `is_past`
    is_past: bool  # the query stated `now`
    days: Rollups  # the finished days of all traffic
    hours: Rollups  # the hours of the unfinished day
    feed: Feed
    segments: dict[str, int]  # the number of each monitored tag
    segment: Segment | None = None  # the segment or class that was asked for
    _records: dict[Versions, Record] = field(default_factory=dict, init=False)

    @property
    def policy(self) -> Policy:
        return self.model.policy

    @property
    def reference(self) -> Reference:
        return self.fits[self.version.number].reference

    @property
    def today(self) -> int:
        return floor_to(self.as_of, DAY)

    @property
    def tag(self) -> str | None:
        return self.segment.case_tag if self.segment else None

    @property
    def class_name(self) -> str | None:
        return self.subject.class_name

    @property
    def subject(self) -> Subject:
        return self.subject_of(self.segment)

    @property
    def rule(self) -> ThresholdRule:
        """Returns the rule whose costs apply. The version's are of the top class, and none of one class."""
        return self.version.rule if self.class_name is None else ThresholdRule()

    def subject_of(self, segment: Segment | None) -> Subject:
        if segment and segment.class_index is not None:
            return Subject.of_class(segment.tag)
        return Subject(bool(self.model.class_names))

    def reference_of(self, segment: Segment | None) -> Reference:
        """A class has its own, and a segment has that of all traffic."""
        index = segment.class_index if segment else None
        return self.fits[self.version.number].reference_of(index) or self.reference

    def maturity_of(self, segment: Segment | None) -> Maturity:
        """A rare class that is reported late hardly shows in all traffic, so each class is asked too."""
        if segment is None or segment.class_index is None or self.maturity.stated or self._is_all_labelled:
            return self.maturity
        record = self.record(self._labelled_like, segment)
        return self.maturity.or_slower(self._maturity_in(record, self.reference_of(segment)))

    @cached_property
    def _labelled_like(self) -> Versions:
        """Returns the versions that show how labels arrive. A shadow has the active version's labels."""
        lineage = self.lineage
        return lineage.ancestry(lineage.activations[-1] if lineage.shadowing else self.version.number)

    @cached_property
    def _is_all_labelled(self) -> bool:
        """Whether every mature case has its label, so that no class can be missing any."""
        record = self.record(self._labelled_like)
        newest = max(side.cutoff for side in self.maturity.sides)
        return not record.totals[record.starts < newest][:, :, State.UNLABELLED].any()

    @cached_property
    def own(self) -> Versions:
        """Returns the versions whose predictions count as those of `version`."""
        number = self.version.number
        return (number,) if self.is_pinned else self.lineage.with_same_probabilities(number)

    @cached_property
    def maturity(self) -> Maturity:
        """A new version's labels take as long as its predecessors' did, unless they prove quicker."""
        number, own_versions, active = self.version.number, self.own, self.lineage.activations[-1]
        if self.lineage.shadowing and active in self.fits:  # a shadow has the active version's labels
            number, own_versions = active, self.lineage.with_same_probabilities(active)
        ancestry, reference = self.record(self.lineage.ancestry(number)), self.fits[number].reference
        inherited = self._maturity_in(ancestry, reference)
        if inherited.stated and all(side.state == "fair" for side in inherited.sides):
            return inherited
        own = self.record(own_versions)
        if own is ancestry or not len(own.labelled_starts):
            return inherited
        return inherited.or_quicker(self._maturity_in(own, reference))

    @cached_property
    def labels_follow_active_score(self) -> bool:
        """Whether a shadow's labels are unfair in a way that its own sums cannot be weighted for."""
        if (shadowing := self.lineage.shadowing) is None:
            return False
        answered, until = self.record(self.lineage.shadowed()), min(shadowing.until, self.maturity.cutoff)
        sides = labels_that_count(Counts.by_side(answered.days, answered.hours), self.maturity, self.policy)
        return any(labels_follow_score(side.between(shadowing.since, until)) for side in sides)

    def fair_to_shadow(self, sides: list[Counts]) -> list[Counts]:
        """Weights the labels of the days on which the version shadowed another model."""
        assert self.lineage.shadowing is not None
        starts, maturity = sides[0].starts, self.maturity
        shadowed = (starts >= self.lineage.shadowing.since) & (starts < self.lineage.shadowing.until)
        mature = (starts < maturity.cutoff) & outside(starts, maturity.incomplete)
        return at_one_rate(sides, shadowed, mature & (not self.labels_follow_active_score))

    def horizon(self, versions: Versions) -> int:
        """Returns the first day that a verdict on these versions reads."""
        return self.lineage.served_until(versions) - history_length(self.policy)

    def record(self, versions: Versions, segment: Segment | None = None) -> Record:
        """Pools the versions' sums. A segment's are not kept, since a hundred would fill the memory."""
        stored, since = self.lineage.stored_as(versions), self.horizon(tuple(map(abs, versions)))
        served = tuple(sorted(number for number in stored if abs(number) in self.lineage.served))
        if segment:
            days = segment.days.series(served, since, self.today + DAY)
            return Record(days, days.between(0, 0))
        if served not in self._records:
            days, hours = (each.series(served, since, self.as_of) for each in (self.days, self.hours))
            self._records[served] = Record(days, hours)
        return self._records[served]

    def _maturity_in(self, record: Record, reference: Reference) -> Maturity:
        sides = Counts.by_side(record.days, record.hours)
        return find_maturity(sides, record.days, reference, self.policy, self.as_of, self.feed)
