"""Scoring and storing every row of a file."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from calibrant.datafiles.parts import find_parts
from calibrant.datafiles.reading import ReadOptions, stream_table
from calibrant.datafiles.source import Part
from calibrant.datafiles.spool import RepeatedIds, Spool
from calibrant.datafiles.table import Table
from calibrant.datafiles.writing import Kind, check_destination, write_table
from calibrant.domain.features import Row
from calibrant.domain.identity import digest_of
from calibrant.domain.version import Version
from calibrant.errors import CalibrantError, Conflict, InvalidInput
from calibrant.operations.maintenance.segments import settle_segments
from calibrant.operations.monitoring.inputs import summarise_inputs
from calibrant.operations.outcomes.import_file import COMMIT_ROWS
from calibrant.operations.predictions.file_items import ItemColumns, score_rows, stored_ids
from calibrant.operations.predictions.inputs import read_input
from calibrant.operations.predictions.predict import (
    Answer,
    PinnedItems,
    answered_by_another_version,
    is_retry,
    predict,
)
from calibrant.operations.progress import Progress
from calibrant.operations.registry.serving import Served, load_served
from calibrant.schemas.base import Reply
from calibrant.schemas.predictions import PredictItem
from calibrant.storage import registry
from calibrant.storage.database import Database
from calibrant.storage.ledger import Ledger

_ANSWER_COLUMNS: dict[str, Kind] = {
    "id": "text",
    "probability": "number",
    "decision": "boolean",
    "threshold": "number",
    "version": "integer",
    "predicted_at": "time",
}
_ID_REMEDY = "An id names one prediction: add another `id_column`, such as a date."


class PredictCounts(Reply):
    model: str
    version: int
    rows: int = 0
    replayed: int = 0  # already stored, and answered as they were then
    flagged: int = 0  # without the held-out ones
    held_out: int = 0
    reviewed: int = 0
    unseen_categories: dict[str, int] = {}  # rows, by feature
    ids_derived: bool = False


class _Commit(NamedTuple):
    rows: list[int]
    items: list[dict[str, Any]]  # each a PredictItem's fields


def predict_file(
    database: Database,
    model_name: str | None,
    path: Path,
    columns: ItemColumns,
    options: ReadOptions,
    out: Path | None,
    progress: Progress,
    version: int | None = None,
) -> PredictCounts:
    """Checks the whole file, then stores it. Rows that are stored already keep their first answer."""
    if out is not None:
        check_destination(out)
        read = (part.path for part in find_parts(path) if part.path.exists())
        if path.resolve() in out.resolve().parents or (out.exists() and any(map(out.samefile, read))):
            raise InvalidInput("`out` must not be the file, or in the folder, being scored.", value=str(out))
    served = load_served(database, model_name, version)
    pinned = version is not None
    counts = PredictCounts(model=served.model.name, version=served.version.number)
    with Spool[_Commit]() as commits, RepeatedIds() as repeated:
        checker = _Checker(database, served, columns, repeated, pinned)
        fingerprint = cache(lambda part: _fingerprint(part or Part(path, path.name), options))
        for table in stream_table(path, options, columns.expected(served.version), COMMIT_ROWS):
            if id_columns := columns.ids_in(table):
                ids = stored_ids(database, served.model, table, id_columns)
            else:
                ids = [f"{fingerprint(part)}:{row}" for part, row in table.origins()]
                counts.ids_derived = True
            commits.add(checker.check(table, ids))
            progress("Checking", table.progress)
        if rows := repeated.conflicting_rows():
            detail = f"Rows {rows[0]} and {rows[1]} have the same id and different inputs. {_ID_REMEDY}"
            raise Conflict(detail, code="id_conflict")
        # One time for the file, or its last rows would count as the newest, however it was sorted.
        now = datetime.now(UTC)
        written = _answer_columns(served, checker.has_amounts)
        with write_table(out, written) if out else nullcontext() as write:
            for number, commit in enumerate(commits, 1):
                answers = _store(database, served, commit, now, pinned)
                _count(answers, counts)
                if write:
                    write([[answer.get(name) for name in written] for answer in answers])
                progress("Scoring", number / commits.chunks)
    settle_segments(database, served.model.id)
    summarise_inputs(database, served.model, served.version)
    return counts


def _fingerprint(part: Part, options: ReadOptions) -> str:
    """Starts the ids of rows that have none. Each file has its own, so a folder can grow between runs."""
    with part.path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update((options.sheet or "").casefold().encode())
    digest.update("".join(map(repr, part.partition)).encode())
    return digest.hexdigest()[:16]


def _answer_columns(served: Served, has_amounts: bool) -> dict[str, Kind]:
    columns = dict(_ANSWER_COLUMNS)
    if served.model.policy.holdout:
        columns["holdout"] = "boolean"
    if has_amounts:
        columns["expected_loss"] = "number"
    if served.version.rule.review_cost is not None:
        columns |= {"review": "boolean", "review_threshold": "number"}
    return columns


class _Checker:
    """Finds, before anything is stored, what would make `predict` refuse a row."""

    def __init__(
        self, database: Database, served: Served, columns: ItemColumns, ids: RepeatedIds, pinned: bool
    ) -> None:
        self._database, self._served, self._columns, self._ids = database, served, columns, ids
        self._pinned, self.has_amounts = pinned, False
        self._versions = {served.version.number: served.version}

    def check(self, table: Table, ids: list[str]) -> _Commit:
        database, model_id = self._database, self._served.model.id
        held = database.write(lambda connection: Ledger(connection, model_id).lock(ids))
        stored = {case_id: case for case_id, case in held.items() if case.version is not None}
        # A row that an earlier version answered is a repeat if that version reads it as the same.
        numbers = np.array(
            [stored[each].version if each in stored else self._served.version.number for each in ids]
        )
        if self._pinned and (others := np.flatnonzero(numbers != self._served.version.number)).size:
            detail = f"Row {table.rows[others[0]]}: {answered_by_another_version(numbers[others[0]])}"
            raise Conflict(detail, code="id_conflict", value=ids[others[0]])
        items = self._columns.besides_inputs(table, ids, self._served)
        rows = table.rows.tolist()
        values: list[Any] = [None] * len(ids)
        for number in set(numbers.tolist()):
            version, places = self._version(number), np.flatnonzero(numbers == number).tolist()
            inputs = self._columns.inputs(table.where(numbers == number), version)
            for place, given in zip(places, inputs, strict=True):
                items[place] |= given
                values[place] = _input_value(version, items[place], rows[place])
        digests = list(map(digest_of, values))
        amounts = [item.get("amount") for item in items]
        for case_id, row, digest, amount in zip(ids, rows, digests, amounts, strict=True):
            if case_id in stored and not is_retry(stored[case_id], digest, amount):
                detail = f"Row {row}: its id already names a prediction with another input. {_ID_REMEDY}"
                raise Conflict(detail, code="id_conflict", value=case_id)
        fresh = [place for place, case_id in enumerate(ids) if case_id not in stored]
        if self._served.scorer and fresh:
            # Only scoring shows which rows the estimator refuses, so each new row is scored twice.
            score_rows(self._served.scorer, [values[place] for place in fresh], table.rows[fresh])
        if any(amount is not None for amount in amounts):
            self.has_amounts = True
            digests = [
                each if amount is None else digest_of((each, amount))
                for each, amount in zip(digests, amounts, strict=True)
            ]
        self._ids.add(ids, table.rows, digests)
        return _Commit(rows, items)

    def _version(self, number: int) -> Version:
        if number not in self._versions:
            with self._database.read() as connection:
                self._versions[number] = registry.get_version(connection, self._served.model.id, number)
        return self._versions[number]


def _input_value(version: Version, given: dict[str, Any], row: int) -> Row | float:
    try:
        return read_input(version, PredictItem(**given)).value
    except InvalidInput as error:
        raise _in_row(error, row) from None


def _store(database: Database, served: Served, commit: _Commit, now: datetime, pinned: bool) -> list[Answer]:
    items = [PredictItem(**{"predicted_at": now} | each) for each in commit.items]
    try:
        answers = predict(database, served, PinnedItems(items) if pinned else items)
    except CalibrantError as error:
        raise _in_row(error, commit.rows[error.extra["item"]]) if "item" in error.extra else error from None
    database.let_others_write()
    return answers


def _in_row(error: CalibrantError, row: int) -> CalibrantError:
    return type(error)(f"Row {row}: {error.detail}", code=error.code, value=error.value)


def _count(answers: Sequence[Answer], counts: PredictCounts) -> None:
    warnings = [warning for answer in answers for warning in answer["warnings"]]
    unseen = Counter(warning["feature"] for warning in warnings if warning["code"] == "unseen_category")
    counts.rows += len(answers)
    counts.flagged += sum(answer["decision"] for answer in answers)
    counts.held_out += sum(answer.get("holdout", False) for answer in answers)
    counts.reviewed += sum(answer.get("review", False) for answer in answers)
    counts.replayed += sum(warning["code"] == "replayed" for warning in warnings)
    counts.unseen_categories = dict(unseen + Counter(counts.unseen_categories))
