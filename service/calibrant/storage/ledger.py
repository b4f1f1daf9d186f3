"""Every change to a stored case, each with its effect on the rollups and the feed in the same transaction."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from pydantic_core import from_json, to_json
from sqlalchemy import delete

from calibrant.domain.outcome import Report, standing_of
from calibrant.storage import bulk, feed, registry, rollups, segments
from calibrant.storage.changes import PREDICTED, SETTLED, UNKNOWN_CLASS, change_in, columns_of
from calibrant.storage.database import Connection, Contended
from calibrant.storage.tables import cases
from calibrant.storage.tagged_cases import TaggedCase
from calibrant.values.labels import ClassNames


class Held(NamedTuple):
    """A locked row. Its version is None while an outcome waits for its prediction."""

    seq: int
    id: str
    version: int | None
    predicted_at: int
    probability: float
    decision: int
    segment_ids: str | None
    label: int | None
    treated: int | None
    observed_at: int | None
    first_labelled_at: int | None
    reports: str | None
    digest: int | None
    amount: float | None
    threshold: float | None
    review_threshold: float | None
    holdout_weight: float | None
    shadow_version: int | None
    shadow_probability: float | None
    shadow_action: int | None
    top_class: int | None
    label_class: int | None
    probabilities: bytes | None
    shadow_top_class: int | None
    shadow_probabilities: bytes | None


class Settled(NamedTuple):
    """A case's reports and what they add up to, as its row stores them."""

    label: int | None
    treated: int
    observed_at: int | None
    first_labelled_at: int | None
    reports: str | None
    label_class: int | None = None

    def against(self, top_class: int | None) -> "Settled":
        """With many classes, the label says whether the top class was right."""
        return self if self.label_class is None else self._replace(label=int(self.label_class == top_class))


class OutcomePlan(NamedTuple):
    inserts: bulk.Rows
    updates: bulk.Rows
    seen: bulk.Columns  # those of an update that must not have changed
    change: rollups.Change | None
    feed_changes: Sequence[feed.FeedChange]


# A case for the rollups: 1 to add it or -1 to take it away, then its prediction and its outcome.
Entry = tuple[int, Held, Settled | Held]

_SEEN = ("id", "version", "predicted_at", "segment_ids", "reports", "digest")  # the rest follows from these
_seen_of = attrgetter(*_SEEN)


def history_from(reports: str | None) -> list[Report]:
    return [Report(*report) for report in from_json(reports)] if reports else []


def change_of(entries: Sequence[Entry]) -> rollups.Change:
    signs, predictions, outcomes = zip(*entries, strict=True)
    return change_in(columns_of(predictions, PREDICTED) | columns_of(outcomes, SETTLED), signs)


class Ledger:
    """One model's cases within one write transaction."""

    def __init__(self, connection: Connection, model_id: int) -> None:
        self._connection, self._model_id = connection, model_id

    @cached_property
    def _classes(self) -> ClassNames:
        """They are read after the cases, so they include those of every version that has scored one."""
        return ClassNames(registry.class_names(self._connection, self._model_id))

    def knows(self, class_name: str) -> bool:
        return self._classes.index(class_name) is not None

    def settle(self, history: list[Report]) -> Settled:
        """With many classes, pass the result through `against`."""
        label, treated, observed_at, first_labelled_at = standing_of(history)
        reports = to_json([each[: 4 + each.is_repeat] for each in history]).decode() if history else None
        rest = (int(treated), observed_at, first_labelled_at, reports)
        if not isinstance(label, str):
            return Settled(None if label is None else int(label), *rest)
        index = self._classes.index(label)
        return Settled(0, *rest, UNKNOWN_CLASS if index is None else index)

    def lock(self, ids: Iterable[str]) -> dict[str, Held]:
        keys = [(case_id, self._model_id) for case_id in sorted(set(ids))]
        rows = bulk.select_locked(self._connection, cases, ("id", "model_id"), keys, Held._fields)
        return {case.id: case for case in map(Held._make, rows)}

    def set_outcomes(self, plan: OutcomePlan) -> None:
        """Raises Contended if a row has changed since the plan read it."""
        if not bulk.try_update(self._connection, cases, ("seq",), plan.seen, Settled._fields, plan.updates):
            raise Contended
        bulk.insert_absent(self._connection, cases, ("id", "model_id", *Settled._fields), plan.inserts)
        self._apply(plan.change, plan.feed_changes)

    def plan_outcomes(self, outcomes: dict[str, Settled], held: dict[str, Held]) -> OutcomePlan:
        """On SQLite a read transaction will do, since the plan notes what it saw."""
        guarded = self._connection.dialect.name == "sqlite"
        inserts, updates, feed_changes = [], [], []
        entries: list[Entry] = []
        for case_id, settled in outcomes.items():
            old = held.get(case_id)
            new = settled.against(old.top_class) if old else settled
            if old is None:
                inserts.append((case_id, self._model_id, *new))
                feed_changes.append((new.observed_at, False, 1))
                continue
            updates.append((old.seq, *(_seen_of(old) if guarded else ()), *new))
            matched = old.version is not None
            feed_changes += [(old.observed_at, matched, -1), (new.observed_at, matched, 1)]
            if matched:
                entries += [(-1, old, old), (1, old, new)]
        inserts.sort()
        change = change_of(entries) if entries else None
        return OutcomePlan(inserts, updates, _SEEN if guarded else (), change, feed_changes)

    def erase(self, case: Held) -> None:
        self._connection.execute(delete(cases).where(cases.c.seq == case.seq))
        matched = case.version is not None
        self._count([(-1, case, case)] if matched else [], [(case.observed_at, matched, -1)])

    def renumber_segments(self, page: Sequence[TaggedCase]) -> None:
        """Makes these cases count for the tags that have a place now, and for no others."""
        numbers = segments.placed(self._connection, self._model_id)
        wanted = {}
        for case in page:
            joined = segments.join_numbers(numbers[tag] for tag in case.tags if tag in numbers)
            if joined != case.segment_ids:
                wanted[case.id] = joined
        updates = []
        entries: list[Entry] = []
        for old in self.lock(wanted).values():
            new = old._replace(segment_ids=wanted[old.id])
            updates.append((old.seq, new.segment_ids))
            entries += [(-1, old, old), (1, new, new)]
        bulk.update_locked(self._connection, cases, ("seq",), ("segment_ids",), updates)
        self._count(entries, [])

    def _count(self, entries: Sequence[Entry], feed_changes: Sequence[feed.FeedChange]) -> None:
        self._apply(change_of(entries) if entries else None, feed_changes)

    def _apply(self, change: rollups.Change | None, feed_changes: Sequence[feed.FeedChange]) -> None:
        if feed_changes:
            feed.apply(self._connection, self._model_id, feed_changes)
        if change is not None:
            rollups.apply(self._connection, self._model_id, change)
