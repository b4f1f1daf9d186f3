"""Every change to a case, each with its effect on the rollups and the feed in the same transaction."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from pydantic_core import from_json, to_json
from sqlalchemy import delete

from calibrant.domain.decision import Action
from calibrant.domain.outcome import Report, standing_of
from calibrant.domain.stakes import Stakes
from calibrant.domain.tally import Cases, State
from calibrant.domain.times import DAY
from calibrant.storage import bulk, feed, registry, rollups, segments, vectors
from calibrant.storage.database import Connection, Contended
from calibrant.storage.tables import cases
from calibrant.storage.tagged_cases import TaggedCase
from calibrant.values.labels import ClassNames

UNKNOWN_CLASS = -1


@dataclass(slots=True)
class NewPrediction:
    id: str
    version: int
    predicted_at: int
    probability: float
    decision: int
    score: float
    digest: int
    segments: str | None  # JSON
    features: str | None  # JSON
    tags: Sequence[str]
    segment_ids: str | None = None  # the ledger fills these in from the tags
    amount: float | None = None
    threshold: float | None = None  # None if it is the version's
    review_threshold: float | None = None
    holdout_weight: float | None = None
    shadow_version: int | None = None
    shadow_score: float | None = None
    shadow_probability: float | None = None
    shadow_action: int | None = None
    top_class: int | None = None
    scores: bytes | None = None
    probabilities: bytes | None = None
    shadow_top_class: int | None = None
    shadow_scores: bytes | None = None
    shadow_probabilities: bytes | None = None
    received_at: int | None = None  # None if it is `predicted_at`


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
    reports: str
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


class IdTaken(Exception):
    """Raised to roll back a hopeful insert that met an existing row."""


# A case for the rollups: 1 to add it or -1 to take it away, then its prediction and its outcome.
Entry = tuple[int, NewPrediction | Held, Settled | Held]

_PREDICTION_COLUMNS = tuple(field.name for field in fields(NewPrediction) if field.name != "tags")
_SEEN = ("id", "version", "predicted_at", "segment_ids", "reports", "digest")  # the rest follows from these
# An insert names only the groups of columns that are in use, since each one slows it.
_STAKE_COLUMNS = ("amount", "threshold", "review_threshold", "holdout_weight")
_SHADOW_COLUMNS = tuple(name for name in _PREDICTION_COLUMNS if name.startswith("shadow_"))
_CLASS_COLUMNS = ("top_class", "scores", "probabilities")
_OPTIONAL_COLUMNS = (*_STAKE_COLUMNS, *_SHADOW_COLUMNS, *_CLASS_COLUMNS, "received_at")
_PLAIN_COLUMNS = tuple(name for name in _PREDICTION_COLUMNS if name not in _OPTIONAL_COLUMNS)
_prediction_row, _seen_of = attrgetter(*_PREDICTION_COLUMNS), attrgetter(*_SEEN)
_STATE_OF_LABEL = {None: int(State.UNLABELLED), 0: int(State.NEGATIVE), 1: int(State.POSITIVE)}
_NO_OUTCOME = Settled(None, 0, None, None, "[]")


def history_from(reports: str | None) -> list[Report]:
    return [Report(*report) for report in from_json(reports)] if reports else []


def change_of(entries: Sequence[Entry]) -> rollups.Change:
    """A case that a shadow version scored is counted again, with the shadow's probability and action."""
    shadowed = [entry for entry in entries if entry[1].shadow_probability is not None]
    signs, predictions, outcomes = zip(*entries, *shadowed, strict=True)
    answered, shadows = predictions[: len(entries)], predictions[len(entries) :]
    predicted_at = np.array([each.predicted_at for each in predictions], np.int64)
    probability = np.array([e.probability for e in answered] + [e.shadow_probability for e in shadows])
    decision = np.array([each.decision for each in predictions], bool)
    if outcomes.count(_NO_OUTCOME) == len(outcomes):  # as for nearly every group of new predictions
        state, delay = np.zeros((2, len(outcomes)), np.int64)
    else:
        state = np.array([State.TREATED if e.treated else _STATE_OF_LABEL[e.label] for e in outcomes])
        delay = (np.array([each.first_labelled_at or 0 for each in outcomes], np.int64) - predicted_at) // DAY
    classes = None
    if answered[0].probabilities is not None:
        labels = np.array([UNKNOWN_CLASS if e.label_class is None else e.label_class for e in outcomes])
        top = [each.top_class for each in answered] + [each.shadow_top_class for each in shadows]
        is_labelled = (state == State.NEGATIVE) | (state == State.POSITIVE)
        state = np.where(is_labelled, State.NEGATIVE + (labels == top), state)
        packed = [each.probabilities for each in answered] + [each.shadow_probabilities for each in shadows]
        classes = vectors.unpack(packed), labels
    stakes = None
    if _have_stakes(answered) or any(each.shadow_action != each.decision for each in shadows):
        amount = np.array([each.amount for each in predictions], np.float64)
        weight = np.array([each.holdout_weight for each in predictions], np.float64)
        action = [_action_of(each) for each in answered] + [each.shadow_action for each in shadows]
        state[weight == 0] = State.TREATED
        stakes = Stakes(np.array(action, np.int64), amount, weight)
    return rollups.Change(
        Cases(predicted_at, probability, decision, state, delay, stakes),
        np.array(signs, np.int64),
        [each.version for each in answered] + [-each.shadow_version for each in shadows],
        [segments.split_numbers(each.segment_ids) if each.segment_ids else () for each in predictions],
        classes,
    )


def _action_of(case: NewPrediction | Held) -> int:
    if case.decision or case.review_threshold is None or case.probability < case.review_threshold:
        return case.decision
    return Action.REVIEW


def _have_stakes(predictions: Iterable[NewPrediction | Held]) -> bool:
    for each in predictions:  # a loop, since a generator would take three times as long
        if each.amount is not None or each.review_threshold is not None or each.holdout_weight is not None:
            return True
    return False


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
        rest = (int(treated), observed_at, first_labelled_at, to_json(list(map(tuple, history))).decode())
        if not isinstance(label, str):
            return Settled(None if label is None else int(label), *rest)
        index = self._classes.index(label)
        return Settled(0, *rest, UNKNOWN_CLASS if index is None else index)

    def lock(self, ids: Iterable[str]) -> dict[str, Held]:
        keys = [(case_id, self._model_id) for case_id in sorted(set(ids))]
        rows = bulk.select_locked(self._connection, cases, ("id", "model_id"), keys, Held._fields)
        return {case.id: case for case in map(Held._make, rows)}

    def add_fresh_predictions(self, predictions: Sequence[NewPrediction]) -> None:
        """Saves the look-up when, as usual, every id is new. Raises IdTaken if one is not."""
        self._number_segments(predictions)
        if not bulk.try_load(self._connection, cases, *self._insertion(predictions)):
            raise IdTaken
        self._count([(1, each, _NO_OUTCOME) for each in predictions], [])

    def add_predictions(self, predictions: Sequence[NewPrediction], held: dict[str, Held]) -> None:
        """Each prediction either has no row, or joins the pending outcome that `held` has for it."""
        self._number_segments(predictions)
        updates, feed_changes, outcomes = [], [], {}
        for each in predictions:
            if early := held.get(each.id):
                # The model may have gained the label's class while the outcome waited.
                outcomes[each.id] = outcome = self.settle(history_from(early.reports)).against(each.top_class)
                updates.append((early.seq, *_prediction_row(each), outcome.label, outcome.label_class))
                feed_changes += [(early.observed_at, False, -1), (early.observed_at, True, 1)]
        inserts = [each for each in predictions if each.id not in held]
        columns = (*_PREDICTION_COLUMNS, "label", "label_class")
        bulk.update_locked(self._connection, cases, ("seq",), columns, updates)
        bulk.insert_absent(self._connection, cases, *self._insertion(inserts))
        self._count([(1, each, outcomes.get(each.id, _NO_OUTCOME)) for each in predictions], feed_changes)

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

    def _number_segments(self, predictions: Sequence[NewPrediction]) -> None:
        if tags := dict.fromkeys(chain.from_iterable([each.tags for each in predictions])):
            numbers = segments.admit(self._connection, self._model_id, tags)
            for each in predictions:
                each.segment_ids = segments.join_numbers(numbers[tag] for tag in each.tags if tag in numbers)

    def _insertion(self, predictions: Sequence[NewPrediction]) -> tuple[bulk.Columns, bulk.Rows]:
        # PostgreSQL waits on another writer's uncommitted key, so all insert in one order. SQLite has one
        # writer, and keeping the caller's order puts cases that are labelled together on the same pages.
        if self._connection.dialect.name != "sqlite":
            predictions = sorted(predictions, key=attrgetter("id"))
        columns = _PLAIN_COLUMNS + _STAKE_COLUMNS * _have_stakes(predictions)
        columns += _SHADOW_COLUMNS * any(each.shadow_version for each in predictions)
        columns += _CLASS_COLUMNS * any(each.scores for each in predictions[:1])
        columns += ("received_at",) * any(each.received_at for each in predictions)
        rows = [(*row, self._model_id) for row in map(attrgetter(*columns), predictions)]
        return (*columns, "model_id"), rows

    def _count(self, entries: Sequence[Entry], feed_changes: Sequence[feed.FeedChange]) -> None:
        self._apply(change_of(entries) if entries else None, feed_changes)

    def _apply(self, change: rollups.Change | None, feed_changes: Sequence[feed.FeedChange]) -> None:
        if feed_changes:
            feed.apply(self._connection, self._model_id, feed_changes)
        if change is not None:
            rollups.apply(self._connection, self._model_id, change)
