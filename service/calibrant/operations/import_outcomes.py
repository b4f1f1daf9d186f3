"""Outcomes from a file or a `text/csv` body."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from itertools import islice
from pathlib import Path

from pydantic_core import to_json

from calibrant.datafiles.reading import ReadOptions, stream_table, table_from_csv
from calibrant.datafiles.spool import Spool, scratch_file
from calibrant.datafiles.table import Table
from calibrant.domain.model import Classes, Model
from calibrant.operations.outcomes import Observation, record_outcomes
from calibrant.operations.progress import Progress
from calibrant.operations.serving import load_model
from calibrant.schemas.base import MAX_ITEMS
from calibrant.schemas.outcomes import OutcomeCounts
from calibrant.storage.database import Database

# Each commit holds SQLite's one write lock, so this bounds how long a running server waits for it.
COMMIT_ROWS = 2000
# Starts the idempotency keys of imports. They are what makes a second import change nothing, so never expire.
FILE_KEY_PREFIX = "file:"

Fields = tuple[str, bool | None, bool | None, int | None]  # an Observation's; plain tuples spool faster


@dataclass(frozen=True)
class OutcomeColumns:
    """Where none is named, the labels are in `label` and the times, if any, in `observed_at`."""

    ids: Sequence[str] = ("id",)
    label: str | None = None
    time: str | None = None

    def expected(self) -> list[str]:
        return [*self.ids, self.label or "label", self.time or "observed_at", "treated"]

    def labels_in(self, table: Table) -> str | None:
        """None for a file of treatment marks alone. Any further column may be labels under another name."""
        known = set(map(table.find_optional, self.expected()))
        if self.label is None and table.find_optional("treated") and known.issuperset(table.columns):
            return table.find_optional("label")
        return table.find(self.label or "label")

    def read(self, table: Table, classes: Classes) -> list[Fields | None]:
        """None for an open case: a row with no label that is not treated either."""
        ids, label_column = table.ids(self.ids), self.labels_in(table)
        time_column = self.time or table.find_unless_misspelt("observed_at")
        absent = [None] * len(table)
        labels = table.optional_labels(label_column, classes) if label_column else absent
        marks = table.flags("treated") if table.find_unless_misspelt("treated") else absent
        times = table.optional_times(time_column, past=True) if time_column else absent
        # Beside a blank label, treated = 0 is no news. In a file of marks alone, it lifts a mark.
        news = (True,) if label_column else (True, False)
        rows = zip(ids, labels, marks, times, strict=True)
        return [row if row[1] is not None or row[2] in news else None for row in rows]


class ImportCounts(OutcomeCounts):
    skipped: int = 0  # open cases, which are not in `received`
    already_imported: int = 0  # of `unchanged`: stored by an earlier run on the same data


def observations_from_csv(body: bytes, model: Model) -> list[Observation]:
    """As a file with the usual columns, except that an open case is refused: the reply cannot count it."""
    columns = OutcomeColumns()
    table = table_from_csv(body, columns.expected(), MAX_ITEMS)
    if table.find_optional("model"):
        for row, name in enumerate(table.text("model")):
            if name not in (None, model.name):
                rule = f"the request is for the model {model.name}; choose another with ?model="
                table.column("model").refuse(row, rule)
    rows = columns.read(table, model.classes)
    if None in rows:
        column = table.column(columns.labels_in(table) or "treated")
        column.refuse(rows.index(None), "a value is required; fill it in or remove the row")
    return [Observation(*row) for row in rows if row]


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
        for table in stream_table(path, options, columns.expected()):
            rows += len(table)
            yield from filter(None, columns.read(table, model.classes))
            progress("Checking", table.progress)

    with scratch_file() as file:
        commits: Spool[list[Fields]] = Spool(file)
        # Of what the file says, not of its bytes: saved again in another form, it is still the same file.
        content = blake2b(digest_size=16)
        observations = read()
        while commit := list(islice(observations, COMMIT_ROWS)):
            content.update(to_json(commit))
            commits.add(commit)
        counts, repeated = OutcomeCounts(), 0
        for number, commit in enumerate(commits, 1):
            key = f"{FILE_KEY_PREFIX}{content.hexdigest()}:{number}"
            recorded = record_outcomes(database, model, list(map(Observation._make, commit)), key)
            if recorded.replayed:
                repeated += len(commit)
            else:
                counts += recorded.counts
            database.let_others_write()
            progress("Storing", number / len(commits))
    counts += OutcomeCounts(received=repeated, unchanged=repeated)
    return ImportCounts(**dict(counts), skipped=rows - counts.received, already_imported=repeated)
