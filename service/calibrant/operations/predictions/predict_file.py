"""Scoring and storing every row of a file."""

import hashlib
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from calibrant.datafiles.parts import find_parts
from calibrant.datafiles.reading import ReadOptions, stream_table
from calibrant.datafiles.source import Part
from calibrant.datafiles.spool import RepeatedIds, Spool
from calibrant.datafiles.table import Table
from calibrant.datafiles.writing import Kind, check_destination, write_table
from calibrant.domain.identity import digest_of, digests_of
from calibrant.domain.model import Model
from calibrant.domain.reference import Reference
from calibrant.domain.version import FitRows, Version
from calibrant.errors import CalibrantError, Conflict, InvalidInput
from calibrant.operations.maintenance.segments import settle_segments
from calibrant.operations.monitoring.inputs import summarise_inputs
from calibrant.operations.outcomes.import_file import COMMIT_ROWS
from calibrant.operations.predictions.answers import Answer
from calibrant.operations.predictions.file_items import ItemColumns, score_rows, stored_ids
from calibrant.operations.predictions.inputs import read_inputs
from calibrant.operations.predictions.items import Items
from calibrant.operations.predictions.predict import predict
from calibrant.operations.predictions.retries import REMOVED, answered_by_another_version, is_retry
from calibrant.operations.progress import Progress
from calibrant.operations.registry.serving import Loader, Served, load_model
from calibrant.operations.remote import Store, call, loader_for
from calibrant.schemas.base import MAX_ITEMS, CaseId, Reply, VersionNumber
from calibrant.schemas.predictions import PredictItem
from calibrant.storage import registry, removed_ids
from calibrant.storage.database import Database
from calibrant.storage.ledger import Held, Ledger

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


class _Plan(NamedTuple):
    """What it takes to read a file for a version."""

    model: Model
    version: Version
    shadow: Version | None
    now: datetime  # the server's, since the caller's clock may be wrong


_Commit = list[tuple[int, dict[str, Any]]]  # each row's number in the file, and its PredictItem's fields
_Items = Annotated[list[tuple[int, PredictItem]], Field(max_length=MAX_ITEMS)]


def predict_file(
    store: Store,
    model_name: str,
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
    load, pinned = loader_for(store), version is not None
    plan = call(store, read_file_plan, model_name, version, load)
    shadow = Served(plan.model, plan.shadow, None) if plan.shadow else None
    served = Served(plan.model, plan.version, None, shadow)
    planned_at = time.monotonic()
    name, number = plan.model.name, plan.version.number
    counts = PredictCounts(model=served.model.name, version=served.version.number)
    with Spool[_Commit]() as commits, RepeatedIds() as repeated:
        checker = _Checker(store, load, served, columns, repeated, pinned)
        fingerprint = cache(lambda part: _fingerprint(part or Part(path, path.name), options))
        for table in stream_table(path, options, columns.expected(served.version), COMMIT_ROWS):
            if id_columns := columns.ids_in(table):
                ids = stored_ids(store, served.model, table, id_columns)
            else:
                ids = [f"{fingerprint(part)}:{row}" for part, row in table.origins()]
                counts.ids_derived = True
            commits.add(checker.check(table, ids))
            progress("Checking", table.progress)
        if rows := repeated.conflicting_rows():
            detail = f"Rows {rows[0]} and {rows[1]} have the same id and different inputs. {_ID_REMEDY}"
            raise Conflict(detail, code="id_conflict")
        # One time for the file, or its last rows would count as the newest, however it was sorted.
        now = plan.now + timedelta(seconds=time.monotonic() - planned_at)
        written = _answer_columns(served, checker.has_amounts)
        with write_table(out, written) if out else nullcontext() as write:
            for done, commit in enumerate(commits, 1):
                items = [(row, PredictItem(**{"predicted_at": now} | each)) for row, each in commit]
                answers = call(store, store_file_items, name, number, items, pinned, load)
                _count(answers, counts)
                if write:
                    write([[_cell(answer, column) for column in written] for answer in answers])
                progress("Scoring", done / commits.chunks)
    call(store, settle_file, name, number, load)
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
    if names := served.version.class_names:
        columns = {"id": "text", "class": "text", **columns}
        columns |= {f"probability_{name}": "number" for name in names}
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
        self, store: Store, load: Loader, served: Served, columns: ItemColumns, ids: RepeatedIds, pinned: bool
    ) -> None:
        self._store, self._load, self._served, self._columns, self._ids = store, load, served, columns, ids
        self._pinned, self.has_amounts = pinned, False

    def check(self, table: Table, ids: list[str]) -> _Commit:
        name, own = self._served.model.name, self._served.version
        # A row that an earlier version answered is a repeat if that version reads it as the same.
        earlier, versions = call(self._store, read_earlier_versions, name, own.number, ids)
        numbers = np.array([earlier.get(each, own.number) for each in ids])
        if self._pinned and (others := np.flatnonzero(numbers != own.number)).size:
            detail = f"Row {table.rows[others[0]]}: {answered_by_another_version(numbers[others[0]])}"
            raise Conflict(detail, code="id_conflict", value=ids[others[0]])
        items = self._columns.besides_inputs(table, ids, self._served)
        for number in set(numbers.tolist()):
            inputs = self._columns.inputs(table.where(numbers == number), versions.get(number, own))
            for place, given in zip(np.flatnonzero(numbers == number).tolist(), inputs, strict=True):
                items[place] |= given
        commit = list(zip(table.rows.tolist(), items, strict=True))
        checked = [(row, PredictItem(**each)) for row, each in commit]
        digests = call(self._store, check_file_items, name, own.number, checked, self._load)
        self.has_amounts |= any(item.get("amount") is not None for item in items)
        self._ids.add(ids, table.rows, digests)
        return commit


def read_file_plan(database: Database, name: str, version: VersionNumber | None, load: Loader) -> _Plan:
    served = load(name, version or load_model(database, name).active_version)
    shadow = _outline(served.shadow.version) if served.shadow else None
    return _Plan(served.model, _outline(served.version), shadow, datetime.now(UTC))


def _outline(version: Version) -> Version:
    """A key that may only predict gets nothing that describes the fit rows."""
    spec = version.estimator and replace(version.estimator, probe_rows=[], probe_scores=[], profiles=())
    blank = Reference(base_rate=0.5, rows=0, weight=0, centre=0, spread=0)
    return replace(
        version, estimator=spec, evaluation={}, fit_rows=FitRows(), reference=blank, class_references=()
    )


def _stored(
    database: Database, model: Model, own: int, ids: list[str]
) -> tuple[dict[str, Held], dict[int, Version]]:
    """Returns the predictions with these ids, and the versions other than `own` that made them."""
    held = database.write(lambda connection: Ledger(connection, model.id).lock(ids))
    stored = {case_id: case for case_id, case in held.items() if case.version is not None}
    with database.read() as connection:
        numbers = {case.version or own for case in stored.values()} - {own}
        return stored, {each: registry.get_version(connection, model.id, each) for each in numbers}


def read_earlier_versions(
    database: Database, name: str, number: int, ids: Annotated[list[CaseId], Field(max_length=MAX_ITEMS)]
) -> tuple[dict[str, int], dict[int, Version]]:
    """Returns, by id, which version other than this one answered, and those versions."""
    stored, versions = _stored(database, load_model(database, name), number, ids)
    earlier = {case_id: case.version for case_id, case in stored.items() if case.version in versions}
    return earlier, {each: _outline(version) for each, version in versions.items()}


def check_file_items(database: Database, name: str, number: int, items: _Items, load: Loader) -> list[int]:
    """Stores nothing. Returns a digest of each item's input and amount."""
    served = load(name, number)
    ids = [item.id for _, item in items if item.id]
    stored, versions = _stored(database, served.model, number, ids)
    with database.read() as connection:
        removed = removed_ids.among(connection, served.model, ids)
    earlier = [stored.get(item.id or "") for _, item in items]
    readers = [(case and case.version) or number for case in earlier]
    values = _read_by(readers, versions | {number: served.version}, items)
    digests, fresh = [], []
    for (row, item), case, value, digest in zip(items, earlier, values, digests_of(values), strict=True):
        if item.id in removed:
            raise _in_row(Conflict(REMOVED, code="case_removed", value=item.id), row)
        if case is None:
            fresh.append((row, value))
        elif not is_retry(case, digest, item.amount):
            detail = f"Row {row}: its id already names a prediction with another input. {_ID_REMEDY}"
            raise Conflict(detail, code="id_conflict", value=item.id)
        digests.append(digest if item.amount is None else digest_of((digest, item.amount)))
    if served.scorer and fresh:
        # Only scoring shows which rows the estimator refuses, so each new row is scored twice.
        score_rows(served.scorer, [value for _, value in fresh], np.array([row for row, _ in fresh]))
    return digests


def _read_by(readers: list[int], versions: dict[int, Version], items: _Items) -> list[Any]:
    """Returns each item's input, as the version with its number in `readers` reads it."""
    values: dict[int, Any] = {}
    for number in dict.fromkeys(readers):
        places = [place for place, reader in enumerate(readers) if reader == number]
        try:
            inputs = read_inputs(versions[number], Items.of([items[place][1] for place in places]))
        except InvalidInput as error:
            raise _in_row(error, items[places[error.extra["item"]]][0]) from None
        values |= zip(places, inputs.values, strict=True)
    return [values[place] for place in range(len(items))]


def store_file_items(
    database: Database, name: str, number: int, items: _Items, pinned: bool, load: Loader
) -> list[Answer]:
    try:
        answers = predict(database, load(name, number), [item for _, item in items], pinned=pinned)
    except CalibrantError as error:
        raise _in_row(error, items[error.extra["item"]][0]) if "item" in error.extra else error from None
    database.let_others_write()
    return answers


def settle_file(database: Database, name: str, number: int, load: Loader) -> None:
    served = load(name, number)
    settle_segments(database, served.model.id)
    summarise_inputs(database, served.model, served.version)


def _cell(answer: Answer, column: str) -> object:
    """A server's answer has its time as text."""
    if column.startswith("probability_"):
        return answer["probabilities"].get(column.removeprefix("probability_"))
    value = answer.get(column)
    return datetime.fromisoformat(value) if column == "predicted_at" and isinstance(value, str) else value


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
