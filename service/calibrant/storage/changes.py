"""What adding some cases, or taking them away, changes in the rollups."""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import compress
from operator import attrgetter
from typing import Any

import numpy as np

from calibrant.domain.arrays import Floats, Ints
from calibrant.domain.decision import Action
from calibrant.domain.selection import ALL_TRAFFIC, class_stream
from calibrant.domain.stakes import Stakes
from calibrant.domain.tally import Cases, State
from calibrant.domain.times import DAY, HOUR
from calibrant.storage import segments, vectors
from calibrant.storage.rollups import Bucket, Change, places_of, summed

# Cases, with a list for each column of their table. A column that is null in every case may be left out.
CaseColumns = dict[str, list[Any]]

UNKNOWN_CLASS = -1
_STAKES = ("amount", "review_threshold", "holdout_weight")
_SHADOW = (
    "shadow_version",
    "shadow_probability",
    "shadow_action",
    "shadow_top_class",
    "shadow_probabilities",
)
# The columns that the rollups depend on.
PREDICTED = (
    *("version", "predicted_at", "probability", "decision", "segment_ids", "top_class", "probabilities"),
    *_STAKES,
    *_SHADOW,
)
SETTLED = ("label", "treated", "first_labelled_at", "label_class")

_SUMMED_AT_ONCE = 20_000  # cases times classes, which bounds memory


def columns_of(cases: Sequence[object], names: Iterable[str]) -> CaseColumns:
    columns = ((name, list(map(attrgetter(name), cases))) for name in names)
    return {name: column for name, column in columns if column.count(None) < len(column)}


def change_in(columns: CaseColumns, signs: Sequence[int]) -> Change:
    """A sign of 1 adds its case, and -1 takes it away."""
    columns = _with_shadows(columns | {"sign": list(signs)})
    cases, labels = _as_cases(columns)
    factors = np.array(columns["sign"], np.int64)[:, None]
    streams = [] if labels is None else [*_of_classes(columns, cases, labels, factors)]
    return reduce(Change.followed_by, [*streams, _of_main_stream(columns, cases, factors)])


def _with_shadows(columns: CaseColumns) -> CaseColumns:
    """A case that a shadow version scored is counted again, with the shadow's probability and action."""
    scored = [each is not None for each in columns.get("shadow_probability", ())]
    if not any(scored):
        return columns
    again = {name: list(compress(column, scored)) for name, column in columns.items()}
    again["version"] = [-number for number in again["shadow_version"]]
    for name in {"probability", "top_class", "probabilities"} & columns.keys():
        again[name] = again[f"shadow_{name}"]
    doubled = {name: column + again[name] for name, column in columns.items()}
    if again["shadow_action"] != again["decision"] or not columns.keys().isdisjoint(_STAKES):
        doubled["action"] = _actions(columns).tolist() + again["shadow_action"]
    return doubled


def _floats(columns: CaseColumns, name: str) -> Floats:
    """A null is NaN."""
    return np.array(columns[name], np.float64) if name in columns else np.full(len(columns["sign"]), np.nan)


def _actions(columns: CaseColumns) -> Ints:
    decision = np.array(columns["decision"], np.int64)
    reviewed = _floats(columns, "probability") >= _floats(columns, "review_threshold")
    return np.where(reviewed & (decision == 0), Action.REVIEW, decision)


def _as_cases(columns: CaseColumns) -> tuple[Cases, Ints | None]:
    """With many classes, also returns the class of each label."""
    predicted_at = np.array(columns["predicted_at"], np.int64)
    state, delay = np.zeros((2, len(predicted_at)), np.int64)
    labels = np.full(len(state), UNKNOWN_CLASS) if "probabilities" in columns else None
    if "label" in columns:
        label = _floats(columns, "label")
        is_positive = label == 1
        if labels is not None:
            labels = np.nan_to_num(_floats(columns, "label_class"), nan=UNKNOWN_CLASS).astype(np.int64)
            is_positive = labels == columns["top_class"]
        state = np.where(np.isnan(label), State.UNLABELLED, State.NEGATIVE + is_positive)
    if "first_labelled_at" in columns:
        delay = (np.array([each or 0 for each in columns["first_labelled_at"]]) - predicted_at) // DAY
    if "treated" in columns:
        state[np.array(columns["treated"], bool)] = State.TREATED
    stakes = None
    if not columns.keys().isdisjoint((*_STAKES, "action")):
        action = np.array(columns["action"], np.int64) if "action" in columns else _actions(columns)
        stakes = Stakes(action, _floats(columns, "amount"), _floats(columns, "holdout_weight"))
        state[stakes.holdout_weight == 0] = State.TREATED
    decision = np.array(columns["decision"], bool)
    return Cases(predicted_at, _floats(columns, "probability"), decision, state, delay, stakes), labels


def _rows_by(*keys: Sequence[Any]) -> dict[tuple[Any, ...], Ints]:
    count = len(keys[0])
    if all(key.count(key[0]) == count for key in keys):  # as for nearly every group of new predictions
        return {tuple(key[0] for key in keys): np.arange(count)}
    groups: dict[tuple[Any, ...], list[int]] = {}
    for row, key in enumerate(zip(*keys, strict=True)):
        groups.setdefault(key, []).append(row)
    return {key: np.array(rows) for key, rows in groups.items()}


def _change(shares: list[tuple[Bucket, Ints]], slots: Ints, values: Ints) -> Change:
    """`slots` and `values` have a row for each case. Each share is a bucket, and some rows that it takes."""
    buckets = sorted({bucket for bucket, _ in shares})
    position_of = {bucket: position for position, bucket in enumerate(buckets)}
    taken = np.concatenate([rows for _, rows in shares])
    positions = np.array([position_of[each] for each, _ in shares]).repeat([len(rows) for _, rows in shares])
    places, added = places_of(positions[:, None], slots.take(taken, axis=0)), values.take(taken, axis=0)
    counts = added != 0  # with stakes, most are zeros
    return Change(buckets, *summed(places[counts], added[counts]))


def _of_main_stream(columns: CaseColumns, cases: Cases, factors: Ints) -> Change:
    hours, tagged = (cases.predicted_at // HOUR).tolist(), columns.get("segment_ids") or [None] * len(cases)
    shares = []
    for (hour, version, numbers), rows in _rows_by(hours, columns["version"], tagged).items():
        shares.append((Bucket(ALL_TRAFFIC, HOUR, hour * HOUR, version), rows))
        for segment in (ALL_TRAFFIC, *segments.split_numbers(numbers)):
            shares.append((Bucket(segment, DAY, hour // 24 * DAY, version), rows))
    slots, values = cases.all_summands()
    return _change(shares, slots, values * factors)


def _of_classes(columns: CaseColumns, cases: Cases, labels: Ints, factors: Ints) -> Iterator[Change]:
    """Starts with the last class, whose stream has the lowest number."""
    probabilities, count = vectors.unpack(columns["probabilities"]), len(cases)
    days = _rows_by((cases.predicted_at // DAY).tolist(), columns["version"])
    step = max(_SUMMED_AT_ONCE // count, 1)
    for end in range(probabilities.shape[1], 0, -step):
        indexes = range(max(end - step, 0), end)
        given = probabilities[:, indexes.start : end]
        absent = np.isnan(given)  # an older version may lack a class
        given[absent] = 0
        slots, values = cases.against_the_rest(given, labels, np.array(indexes)).all_summands()
        shares = [
            (Bucket(class_stream(index), DAY, day * DAY, version), rows + (index - indexes.start) * count)
            for (day, version), rows in days.items()
            for index in compress(indexes, (~absent[rows[0]]).tolist())
        ]
        yield _change(shares, slots, values * np.concatenate([factors] * len(indexes)))
