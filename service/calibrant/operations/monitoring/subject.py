"""One model at one moment: its versions, its rollups and the maturity of its labels, each read once."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from calibrant.analysis.figures import LABELLED
from calibrant.analysis.health.lineage import (
    Activations,
    Lineage,
    Versions,
    activation_history,
    activations_at,
)
from calibrant.domain import times
from calibrant.domain.arrays import Floats, Ints
from calibrant.domain.model import Model
from calibrant.domain.reference import Reference
from calibrant.domain.selection import ALL_TRAFFIC, Selection
from calibrant.domain.tally import Feed, Series, Sum
from calibrant.domain.times import DAY, HOUR, floor_to, to_micros
from calibrant.errors import NotFound, refusal
from calibrant.schemas.base import MAX_MONITORED_SEGMENTS
from calibrant.schemas.windows import WindowQuery
from calibrant.stats.drift.assessment import HISTORY_DAYS
from calibrant.stats.drift.evidence import YEAR_DAYS
from calibrant.stats.drift.maturity import Maturity, find_maturity
from calibrant.storage import registry, rollups, segments, version_history
from calibrant.storage.database import Connection, Database
from calibrant.storage.feed import read_feed


@dataclass(frozen=True)
class Record:
    """The history that a verdict needs. A segment's unfinished day is among its `days`."""

    days: Series
    hours: Series

    @cached_property
    def starts(self) -> Ints:
        return np.concatenate([self.days.starts, self.hours.starts])

    @cached_property
    def totals(self) -> Floats:
        """For each of `starts`, the sums by decision and state."""
        return np.concatenate([self.days.sums.sum(axis=1), self.hours.sums.sum(axis=1)])

    def has_labels(self) -> bool:
        return bool(self.totals[:, :, LABELLED, Sum.COUNT].any())


class Subject:
    def __init__(self, connection: Connection, model: Model, query: WindowQuery, now: int) -> None:
        self.connection, self.model, self.policy = connection, model, model.policy
        self.stated_as_of = None if query.as_of is None else to_micros(query.as_of)
        self.now = now if self.stated_as_of is None else self.stated_as_of
        self.as_of = now if self.stated_as_of is None else floor_to(self.stated_as_of, HOUR)  # for verdicts
        self.today = floor_to(self.as_of, DAY)

        summaries = {each.number: each for each in registry.list_versions(connection, model.id)}
        self.served = version_history.days_served(connection, Selection(model.id, until=self.stated_as_of))
        self.lineage = Lineage(summaries, self._activations(summaries[model.active_version].created_at))
        self.is_pinned = query.version is not None
        self.version = registry.get_version(
            connection, model.id, query.version or self.lineage.activations[-1]
        )
        number = self.version.number
        self.own = (number,) if self.is_pinned else self.that_served(self.lineage.twins(number), number)

        self.tag = query.segment
        self.segment = ALL_TRAFFIC if self.tag is None else self._segment_number(self.tag)
        self._records: dict[Versions, Record] = {}

    @cached_property
    def segments(self) -> dict[str, int]:
        return segments.monitored(self.connection, self.model.id)

    @cached_property
    def feed(self) -> Feed:
        return read_feed(self.connection, self.model.id)

    @cached_property
    def maturity(self) -> Maturity:
        """A new version's labels take as long as its predecessors' did, unless they prove quicker."""
        ancestry = self.record(self.lineage.ancestry(self.version.number))
        inherited = self._maturity_in(ancestry)
        if inherited.stated and all(side.state == "fair" for side in inherited.sides):
            return inherited
        own = self.record(self.own)
        if own is ancestry or not own.has_labels():
            return inherited
        return inherited.or_quicker(self._maturity_in(own))

    @property
    def cutoff(self) -> int | None:
        """Predictions from here on are immature. None if every label counts at once."""
        return self.maturity.cutoff if self.maturity.cutoff < self.as_of else None

    @property
    def reference(self) -> Reference:
        return self.fits((self.version.number,))[self.version.number].reference

    def that_served(self, versions: Versions, always: int) -> Versions:
        return tuple(number for number in versions if number in self.served or number == always)

    def fits(self, versions: Versions) -> dict[int, version_history.Fit]:
        summaries = [self.lineage.summaries[number] for number in versions]
        return version_history.read_fits(self.connection, self.model.id, summaries)

    def select(self, versions: Versions) -> Selection:
        return Selection(self.model.id, versions, self.segment)

    def record(self, versions: Versions) -> Record:
        """Of all traffic."""
        served = tuple(sorted(self.served.keys() & versions))
        if served not in self._records:
            selection = Selection(self.model.id, served)
            self._records[served] = Record(
                self._read(selection.during(self._horizon(served), self.today), DAY),
                self._read(selection.during(self.today, self.as_of), HOUR),
            )
        return self._records[served]

    def segment_record(self, versions: Versions, segment: int) -> Record:
        """Not kept, since a hundred of these would fill the memory."""
        selection = Selection(self.model.id, versions, segment, self._horizon(versions), self.today + DAY)
        return Record(self._read(selection, DAY), rollups.series_of([]))

    def _maturity_in(self, record: Record) -> Maturity:
        return find_maturity(
            record.days, record.hours, self.reference, self.policy, self.as_of, feed=self.feed
        )

    def _horizon(self, versions: Versions) -> int:
        """Back from the newest prediction rather than from today, so that old history gets a verdict."""
        newest = max((self.served[number][1] for number in versions if number in self.served), default=0)
        return newest - max(HISTORY_DAYS * DAY, (YEAR_DAYS + 1) * DAY + (self.policy.label_maturity or 0))

    def _read(self, selection: Selection, span: int) -> Series:
        series = rollups.read_series(self.connection, selection, span)
        used = series.sums[..., Sum.COUNT].any(axis=(1, 2, 3))  # erasing cases leaves empty rollups behind
        return series if used.all() else Series(series.starts[used], series.sums[used], series.delays[used])

    def _activations(self, active_made_at: int) -> Versions:
        """As they stood at `as_of`."""
        model = self.model
        if self.stated_as_of is None:
            return model.activations
        trail = registry.read_audit_trail(self.connection, model.id)
        history = activation_history(Activations(model.created_at, model.activations[:1]), trail)
        if history[-1].versions != model.activations:  # a promotion since the model was read
            history.append(Activations(max(history[-1].since, active_made_at), model.activations))
        last_day = max((end for _, end in self.served.values()), default=0) - DAY
        lately = Selection(model.id, since=last_day - DAY, until=self.as_of)
        return activations_at(
            self.stated_as_of, history, version_history.versions_by_bucket(self.connection, lately, HOUR)
        )

    def _segment_number(self, tag: str) -> int:
        if "=" not in tag:
            raise refusal("segment", "segment must be key=value, such as region=eu.", value=tag)
        if tag not in self.segments:
            raise NotFound(
                f"That segment is not monitored: a model monitors its {MAX_MONITORED_SEGMENTS} busiest tags. "
                "GET /calibration/segments lists them.",
                code="segment_not_found",
                value=tag,
            )
        return self.segments[tag]


@contextmanager
def open_subject(database: Database, query: WindowQuery) -> Iterator[Subject]:
    with database.read() as connection:
        yield Subject(connection, registry.get_model(connection, query.model), query, times.now())
