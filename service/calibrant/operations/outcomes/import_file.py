"""Outcomes from a file or a `text/csv` body."""

from collections.abc import Iterator
from hashlib import blake2b
from itertools import islice
from pathlib import Path

import numpy as np
from pydantic_core import to_json

from calibrant.datafiles.reading import ReadOptions, stream_csv_body, stream_table
from calibrant.datafiles.spool import Spool
from calibrant.datafiles.table import Table
from calibrant.domain.model import Model
from calibrant.operations.outcomes.record import Observation, record_outcomes
from calibrant.operations.predictions.file_items import stored_ids
from calibrant.operations.predictions.predict import predicted_ids
from calibrant.operations.progress import Progress
from calibrant.operations.registry.serving import load_model
from calibrant.schemas.base import MAX_ITEMS
from calibrant.schemas.outcomes import OutcomeCounts
from calibrant.storage import cases
from calibrant.storage.database import Database
from calibrant.values.outcomes import OutcomeColumns

# Each commit holds SQLite's one write lock, so this bounds how long a running server waits for it.
COMMIT_ROWS = 2000
# Starts the idempotency keys of imports. They are what makes a second import change nothing, so never expire.
FILE_KEY_PREFIX = "file:"

Fields = tuple[str, bool | None, bool | None, int | None]  # an Observation's; plain tuples spool faster


class ImportCounts(OutcomeCounts):
    skipped: int = 0  # open cases, which are not in `received`
    already_imported: int = 0  # of `unchanged`: stored by an earlier run on the same data
    nothing_matched: bool = False  # the model has predictions, and no outcome names one of them


def _read_rows(
    database: Database, model: Model, table: Table, columns: OutcomeColumns
) -> list[Fields | None]:
    """None for an open case: a row with no label that is not treated either."""
    layout = columns.found_in(table.header)
    ids = stored_ids(database, model, table, layout.ids)
    absent = [None] * len(table)
    labels = table.optional_labels(layout.label, model.classes) if layout.label else absent
    marks = table.flags(layout.treated) if layout.treated else absent
    times = table.optional_times(layout.time, past=True) if layout.time else absent
    return [
        row if layout.is_report(row[1], row[2]) else None
        for row in zip(ids, labels, marks, times, strict=True)
    ]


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
    database: Database,
    model_name: str | None,
    path: Path,
    columns: OutcomeColumns,
    options: ReadOptions,
    progress: Progress,
) -> ImportCounts:
    """Checks the whole file, then stores it. A second run stores only what the first did not reach."""
    model = load_model(database, model_name)
    rows = 0

    def read() -> Iterator[Fields]:
        nonlocal rows
        for table in stream_table(path, options, columns.expected(), only_expected=True):
            rows += len(table)
            yield from filter(None, _read_rows(database, model, table, columns))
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
            key = f"{FILE_KEY_PREFIX}{content.hexdigest()}:{number}"
            recorded = record_outcomes(database, model, list(map(Observation._make, commit)), key)
            if recorded.replayed:
                repeated += len(commit)
            else:
                counts += recorded.counts
            # The counts cannot tell: a pending outcome that is sent again is `unchanged`.
            matched = matched or bool(predicted_ids(database, model, [fields[0] for fields in commit]))
            database.let_others_write()
            progress("Storing", number / commits.chunks)
    counts += OutcomeCounts(received=repeated, unchanged=repeated)
    with database.read() as connection:
        nothing_matched = counts.received > 0 and not matched and cases.has_predictions(connection, model.id)
    return ImportCounts(
        **dict(counts),
        skipped=rows - counts.received,
        already_imported=repeated,
        nothing_matched=nothing_matched,
    )
