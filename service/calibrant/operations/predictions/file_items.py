"""A file's rows as the items that `/predict/batch` would be sent, and their scores."""

import math
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter, ValidationError

from calibrant.datafiles.amounts import read_amounts
from calibrant.datafiles.table import Table
from calibrant.datasets.class_scores import columns_in_order, read_class_scores
from calibrant.domain.arrays import Floats, Ints
from calibrant.domain.calibrator import segment_keys
from calibrant.domain.estimator import Scorer
from calibrant.domain.features import Row
from calibrant.domain.model import Model
from calibrant.domain.times import to_datetime
from calibrant.domain.version import Version
from calibrant.errors import InputWarning, InvalidInput
from calibrant.operations.predictions.predict import predicted_ids
from calibrant.operations.predictions.scores import first_unscorable
from calibrant.operations.registry.serving import Served, load_model
from calibrant.operations.remote import Store, call
from calibrant.schemas.base import CaseId
from calibrant.schemas.predictions import MAX_SEGMENT_TAGS, TagKey, TagValue
from calibrant.storage.database import Database
from calibrant.values.names import folded, name_key

_SHADOW_PREFIX = "shadow_score_"
_TAG_KEYS = TypeAdapter(list[TagKey])
_TAG_VALUE: TypeAdapter[str] = TypeAdapter(TagValue)


@dataclass(frozen=True)
class ItemColumns:
    """Where none is named, the file's `id`, `score` and `predicted_at` are used if it has them."""

    ids: Sequence[str] = ()
    score: str | None = None
    time: str | None = None
    segments: Sequence[str] = ()
    amount: str | None = None
    shadow_score: str | None = None
    scores: Sequence[str] = ()  # with many classes
    shadow_scores: Sequence[str] = ()

    def __post_init__(self) -> None:
        if len(self.segments) > MAX_SEGMENT_TAGS:
            raise InvalidInput(
                f"A prediction has at most {MAX_SEGMENT_TAGS} segments; drop a `segment_column`."
            )
        try:
            _TAG_KEYS.validate_python(self.segments)
        except ValidationError:
            raise InvalidInput(
                "The name of a `segment_column` must have 1 to 64 characters and no =.",
                value=list(self.segments),
            ) from None

    def expected(self, version: Version) -> list[str]:
        scores = self.scores or version.class_names or [self.score or "score"]
        inputs = version.estimator.schema.names if version.estimator else scores
        return [
            *(self.ids or ["id"]),
            *inputs,
            self.time or "predicted_at",
            *self.segments,
            *filter(None, [self.amount]),
        ]

    def ids_in(self, table: Table) -> Sequence[str]:
        """The columns that make up an id, if the table has any."""
        return self.ids or (["id"] if table.find_optional("id") else [])

    def amounts_in(self, table: Table, served: Served) -> str | None:
        """A column called `amount` may be a mere feature, so only a rule that needs one takes it unasked."""
        if served.version.rule.needs_amount:
            return self.amount or _amount_column(table)
        if served.shadow and served.shadow.version.rule.needs_amount:
            return self.amount or table.find_optional("amount")
        return self.amount

    def tags_in(self, table: Table, served: Served) -> dict[str, str]:
        """Returns each tag's column. A tag that a version corrects by is taken unasked."""
        columns = {name: name for name in self.segments}
        for key in segment_keys(*(each.version.calibrator for each in (served, served.shadow) if each)):
            if found := columns.get(key) or tag_column(table, key):
                columns[key] = found
            else:
                detail = f"The file has no column {key!r}, so its rows get no correction by that tag."
                warnings.warn(detail, InputWarning, stacklevel=1)
        if len(columns) > MAX_SEGMENT_TAGS:
            raise InvalidInput(
                f"A prediction has at most {MAX_SEGMENT_TAGS} segments, with the one that the version "
                "corrects by; drop a `segment_column`."
            )
        return columns

    def besides_inputs(self, table: Table, ids: list[str], served: Served) -> list[dict[str, Any]]:
        """Returns each row's id, time, tags, amount and shadow score."""
        items: list[dict[str, Any]] = [{"id": case_id} for case_id in ids]
        if time_column := self.time or table.find_optional("predicted_at"):
            for item, time in zip(items, table.times(time_column, past=True).tolist(), strict=True):
                item["predicted_at"] = to_datetime(time)
        for key, name in self.tags_in(table, served).items():
            for item, tag in zip(items, read_tags(table, name), strict=True):
                if tag is not None:
                    item.setdefault("segments", {})[key] = tag
        numbers = {}
        if column := self.amounts_in(table, served):
            numbers["amount"] = read_amounts(table, column, required=served.version.rule.needs_amount)
        if column := self.shadow_score or (table.find_optional("shadow_score") if served.shadow else None):
            numbers["shadow_score"] = table.scores(column)
        for field, values in numbers.items():
            for item, value in zip(items, values.tolist(), strict=True):
                item[field] = None if math.isnan(value) else value
        names = served.shadow.version.class_names if served.shadow else ()
        if names and (columns := _class_columns(table, names, self.shadow_scores, _SHADOW_PREFIX)):
            for item, row in zip(
                items, read_class_scores(table, columns, bounded=False).tolist(), strict=True
            ):
                item["shadow_scores"] = None if math.isnan(row[0]) else dict(zip(names, row, strict=True))
        return items

    def inputs(self, table: Table, version: Version) -> list[dict[str, Any]]:
        """Only the version's own features are taken, so a target or a name in the file is never stored."""
        if version.estimator is None and version.class_names:
            names = version.class_names
            return [
                {"scores": dict(zip(names, row, strict=True))}
                for row in self._scores(table, version).tolist()
            ]
        if self.scores:
            raise InvalidInput(
                f"Version {version.number} takes no `score_columns`, which are for many classes' scores."
            )
        if version.estimator is None:
            return [{"score": score} for score in read_scores(table, self.score or "score", version).tolist()]
        if self.score is not None:
            raise InvalidInput(f"Version {version.number} has an estimator, so takes no `score_column`.")
        frame = table.frame(version.estimator.schema)
        rows = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
        return [{"features": dict(zip(version.estimator.schema.names, row, strict=True))} for row in rows]

    def _scores(self, table: Table, version: Version) -> Floats:
        columns = _class_columns(table, version.class_names, self.scores, "score_", any_prefix=True)
        if self.score or not columns:
            raise InvalidInput(
                f"Version {version.number} needs a score for each class; name them with `score_columns`. "
                f"Its classes are {', '.join(map(repr, version.class_names))}."
            )
        return read_class_scores(table, columns, bounded=version.calibrator.bounded, required=True)


def _class_columns(
    table: Table, names: Sequence[str], given: Sequence[str], prefix: str, *, any_prefix: bool = False
) -> list[str]:
    """Returns each class's column: one of those given, or else its name after the prefix. There may be none.

    With `any_prefix`, another will do if it is the only one that every class has.
    """
    if given:
        return columns_in_order(given, names)
    if all(columns := [table.find_optional(prefix + name) or "" for name in names]):
        return columns
    complete = set()
    for each in _prefixes_of(names[0], table) if any_prefix else ():
        with suppress(InvalidInput):  # a wrong guess can make one name fit several columns
            complete.add(tuple(table.header.find(each + name) for name in names))
    return list(complete.pop()) if len(complete) == 1 else []


def _prefixes_of(name: str, table: Table) -> set[str]:
    """Returns what comes before a class's name in the columns that may hold its score."""
    columns = table.header.names
    # The exact spelling counts too, since `name_key` cannot tell the class -1 from 1.
    found = {
        key(each).removesuffix(key(name))
        for key in (folded, name_key)
        for each in columns
        if key(each).endswith(key(name))
    }
    is_answer = {"class", "probability"} <= set(columns)  # whose probabilities are calibrated already
    taken = {name_key(_SHADOW_PREFIX), *["probability"] * is_answer}
    return {each for each in found if name_key(each) not in taken}


def find_predicted(database: Database, name: str, ids: list[CaseId]) -> set[str]:
    return predicted_ids(database, load_model(database, name), ids)


def stored_ids(store: Store, model: Model, table: Table, columns: Sequence[str]) -> list[str]:
    """A file's 123.0 is the id 123, unless a prediction is stored under that very text."""
    ids, written = table.ids(columns), table.ids_as_written(columns)
    if ids == written:
        return ids
    taken = call(store, find_predicted, model.name, written)
    return [text if text in taken else case_id for case_id, text in zip(ids, written, strict=True)]


def _amount_column(table: Table) -> str:
    if (found := table.find_optional("amount")) is None:
        raise InvalidInput("This version's costs depend on what is at stake: name that with `amount_column`.")
    return found


def tag_column(table: Table, key: str) -> str | None:
    """An export calls a tag's column `segments.KEY`, and may have a feature called KEY beside it."""
    return table.find_optional(f"segments.{key}") or table.find_optional(key)


def read_tags(table: Table, column: str) -> list[str | None]:
    return list(table.column(column).read_each(_read_tag))


def _read_tag(text: str) -> str:
    try:
        return _TAG_VALUE.validate_python(text)
    except ValidationError:
        raise ValueError("a segment must have at most 128 characters, and no control character") from None


def score_rows(scorer: Scorer, rows: list[Row], row_numbers: Ints) -> Floats:
    try:
        return scorer.score(rows)
    except InvalidInput:
        row = row_numbers[first_unscorable(scorer, rows)]
        raise InvalidInput(
            f"The estimator has no finite score for row {row}; check its values.", code="unscorable_features"
        ) from None


def read_scores(table: Table, column: str, version: Version) -> Floats:
    scores = table.scores(column, required=True)
    if version.calibrator.bounded:
        rule = f"must lie in [0, 1], as the scores did that version {version.number} was fitted on"
        table.column(column).refuse_any((scores < 0) | (scores > 1), rule)
    return scores
