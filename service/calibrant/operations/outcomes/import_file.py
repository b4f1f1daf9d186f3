"""Outcomes from a file or a `text/csv` body."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from hashlib import blake2b
from itertools import islice
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field
from pydantic_core import to_json

from calibrant.datafiles.reading import ReadOptions, stream_csv_body, stream_table
from calibrant.datafiles.spool import Spool
from calibrant.datafiles.table import Table
from calibrant.domain import times
from calibrant.domain.model import Model
from calibrant.domain.outcome import Label
from calibrant.errors import InvalidInput
from calibrant.operations.outcomes.record import Observation, Recorded, record_outcomes
from calibrant.operations.predictions.file_items import stored_ids
from calibrant.operations.predictions.predict import predicted_ids
from calibrant.operations.progress import Progress
from calibrant.operations.registry.serving import load_model
from calibrant.operations.remote import Store, call
from calibrant.schemas.base import MAX_CLOCK_LEAD, MAX_ITEMS, CaseId
from calibrant.schemas.outcomes import OutcomeCounts
from calibrant.storage import cases, registry
from calibrant.storage.database import Database
from calibrant.values.labels import ClassNames
from calibrant.values.names import GAP_WORDS, folded
from calibrant.values.outcomes import OutcomeColumns

# Each commit holds SQLite's one write lock, so this bounds how long a running server waits for it.
COMMIT_ROWS = 2000
# Starts the idempotency keys of imports. They are what makes a second import change nothing, so never expire.
FILE_KEY_PREFIX = "file:"


def _check_fields(fields: tuple[str, Label | None, bool | None, int | None]) -> object:
    _, label, treated, time = fields
    if label is None and treated is None:
        raise ValueError("needs a label or a treatment mark")
    if time is not None and not -(2**55) < time <= times.to_micros(datetime.now(UTC) + MAX_CLOCK_LEAD):
        raise ValueError("has a time that is out of range or in the future; check the clock")
    return fields


# An Observation's; plain tuples spool faster. The checks are for those that a caller sends.
Fields = Annotated[tuple[CaseId, Label | None, bool | None, int | None], AfterValidator(_check_fields)]


class ImportCounts(OutcomeCounts):
    skipped: int = 0  # open cases, which are not in `received`
    already_imported: int = 0  # of `unchanged`: stored by an earlier run on the same data
    nothing_matched: bool = False  # the model has predictions, and no outcome names one of them


def _read_rows(store: Store, model: Model, table: Table, columns: OutcomeColumns) -> list[Fields | None]:
    """None for an open case: a row with no label that is not treated either."""
    layout = columns.found_in(table.header)
    ids = stored_ids(store, model, table, layout.ids)
    absent = [None] * len(table)
    labels = _read_labels(table, layout.label, model) if layout.label else absent
    marks = table.flags(layout.treated) if layout.treated else absent
    observed = table.optional_times(layout.time, past=True) if layout.time else absent
    return [
        row if layout.is_report(row[1], row[2]) else None
        for row in zip(ids, labels, marks, observed, strict=True)
    ]


def _read_labels(table: Table, column: str, model: Model) -> Sequence[Label | None]:
    if not model.class_names:
        return table.optional_labels(column, model.classes)
    classes = ClassNames(model.class_names)

    def read(text: str) -> str | None:
        """`NA` is a gap unless the model has a class of that name."""
        if classes.index(text) is None and folded(text) in GAP_WORDS:
            return None
        if (label := classes.read(text)) is None:
            raise ValueError(f"must be {classes.accepted()}")
        return label

    return table.column(column).read_each(read)


def observations_from_csv(
    database: Database, model: Model, body: bytes, charset: str | None
) -> list[Observation]:
    """As a file with the usual columns, except that an open case is refused: the reply cannot count it."""
    columns, observations = OutcomeColumns(), []
    for table in stream_csv_body(body, columns.expected(), MAX_ITEMS, charset):
        if table.find_optional("model"):
            others = np.array([name not in (None, model.name) for name in table.text("model")], np.bool_)
            rule = f"the request is for the model {model.name}; choose another with ?model="
            table.column("model").refuse_any(others, rule)
        rows = _read_rows(database, model, table, columns)
        if None in rows:
            column = table.column(columns.found_in(table.header).label or "treated")
            column.refuse(rows.index(None), "a value is required; fill it in or remove the row")
        observations += [Observation(*row) for row in rows if row]
    return observations


def import_outcomes(
    store: Store,
    model_name: str,
    path: Path,
    columns: OutcomeColumns,
    options: ReadOptions,
    progress: Progress,
) -> ImportCounts:
    """Checks the whole file, then stores it. A second run stores only what the first did not reach."""
    model = call(store, load_model, model_name)
    rows = 0

    def read() -> Iterator[Fields]:
        nonlocal rows
        for table in stream_table(path, options, columns.expected(), only_expected=True):
            rows += len(table)
            yield from filter(None, _read_rows(store, model, table, columns))
            progress("Checking", table.progress)

    with Spool[list[Fields]]() as commits:
        # Of what the file says, not of its bytes: saved again in another form, it is still the same file.
        content = blake2b(digest_size=16)
        observations = read()
        while commit := list(islice(observations, COMMIT_ROWS)):
            content.update(to_json(commit))
            commits.add(commit)
        counts, repeated, matched = OutcomeCounts(), 0, False
        for number, commit in enumerate(commits, 1):
            key = f"{content.hexdigest()}:{number}"
            recorded, matches = call(store, store_file_outcomes, model.name, commit, key)
            if recorded.replayed:
                repeated += len(commit)
            else:
                counts += recorded.counts
            matched = matched or matches
            progress("Storing", number / commits.chunks)
    counts += OutcomeCounts(received=repeated, unchanged=repeated)
    nothing_matched = counts.received > 0 and not matched and call(store, has_predictions, model.name)
    return ImportCounts(
        **dict(counts),
        skipped=rows - counts.received,
        already_imported=repeated,
        nothing_matched=nothing_matched,
    )


def store_file_outcomes(
    database: Database,
    name: str,
    commit: Annotated[list[Fields], Field(max_length=MAX_ITEMS)],
    key: Annotated[str, Field(pattern=r"^[0-9a-f]{32}:[0-9]{1,12}$")],
) -> tuple[Recorded, bool]:
    """Also says whether any id names a prediction. The counts cannot: sent again, it is `unchanged`."""
    model = load_model(database, name)
    classes = model.label_reader
    for label in {fields[1] for fields in commit} - {None}:
        if classes.read(str(label)) != label if model.class_names else isinstance(label, str):
            raise InvalidInput(f"A label must be {classes.accepted()}.", value=label)
    recorded = record_outcomes(database, model, list(map(Observation._make, commit)), FILE_KEY_PREFIX + key)
    matched = bool(
        recorded.counts.too_late or predicted_ids(database, model, [fields[0] for fields in commit])
    )
    database.let_others_write()
    return recorded, matched


def has_predictions(database: Database, name: str) -> bool:
    with database.read() as connection:
        return cases.has_predictions(connection, registry.get_model(connection, name).id)
